"""The real Molecule and tmt, on virtual machines."""

import os
import re

import pytest

from tests.real.frameworks import environments, site  # noqa: F401
from tests.real.libvirt.bed import everything
from tests.real.libvirt.conftest import on_the_bed  # noqa: F401
from tests.real.molecule.conftest import molecule  # noqa: F401
from tests.real.tmt.conftest import tmt  # noqa: F401
from tests.real.tmt.plans import REBOOTING, WITH_RSYNC, write_plan

# ruff: noqa: F811 (fixtures of other files)
pytestmark = [pytest.mark.real, pytest.mark.cloud_guest, pytest.mark.timeout(900)]


def test_molecule(project, molecule):
    guest = f"{{name: one, provider: libvirt, image: {os.environ['TESTBED_TINY_IMAGE']}, user: debian, memory: 256MiB}}"
    project.write(f"driver: {{name: molecule-encamp}}\nplatforms: [{guest}]", "molecule/default/molecule.yml")
    converge = "[{hosts: all, gather_facts: false, become: true, tasks: [{file: {path: /made, state: directory}}]}]"
    project.write(converge, "molecule/default/converge.yml")

    assert re.search(r"one +: ok=1 +changed=1", molecule("test"))
    assert everything("molecule-default") == []


def test_tmt(project, tmt, tmp_path):
    guest = {"how": "encamp", "provider": "libvirt", "image": os.environ["TESTBED_TINY_IMAGE"], "user": "debian"}
    write_plan(project, {**guest, "machine": WITH_RSYNC, "hardware": {"memory": ">= 256 MiB"}}, REBOOTING)

    assert "1 test passed" in tmt("run", "discover", "provision", "execute", "report")
    (name,) = environments(project)
    tmt("run", "--last", "reboot", "--hard")
    tmt("run", "--last", "cleanup")

    assert everything(name) == []
    (console,) = tmp_path.glob("run-*/plan/provision/*/logs/console.txt")
    assert console.read_text()
