"""The real Molecule, on Podman."""

import os
import pty
import re
import shutil

import pytest

from tests.real.frameworks import environments
from tests.real.podman.bed import SSHD
from tests.support import ROOT

pytestmark = pytest.mark.real

# Each of these steps starts programs, and neither has anything to do here.
QUICK = "prerun: false\ndependency: {name: galaxy, enabled: false}\n"
MARK = """
- hosts: all
  gather_facts: false
  tasks: [{raw: "echo {{ playbook_dir }} >>/WHAT"}]
"""


def scenario(project, platforms=f"[{{name: one, provider: podman, image: {SSHD}}}]", options="{}", more=""):
    driver = f"driver: {{name: molecule-encamp, options: {options}}}\n"
    project.write(f"{QUICK}{driver}platforms: {platforms}\n{more}", "molecule/default/molecule.yml")
    project.write(MARK.replace("WHAT", "converged"), "molecule/default/converge.yml")


def test_workers_run_side_by_side_on_machines_with_a_files_network(project, molecule, bed):
    project.write(f"""
        providers: {{box: {{type: podman, defaults: {{image: {SSHD}}}}}}}
        networks: {{backend: {{}}, unused: {{provider: nowhere}}}}
        machines: {{not-for-molecule: {{networks: unused}}}}
    """)
    platforms = """
      - {name: db, networks: [{name: backend}], groups: [servers]}
      - {name: web, networks: [{name: backend}], groups: [clients], vars: {peer: "$${machines.db.addresses.backend}"}}
    """
    sequence = "\nshared_state: true\nscenario: {test_sequence: [destroy, create, converge, destroy]}"
    scenario(project, platforms, "{file: ../../../encamp.yaml}", sequence)
    check = """
        - hosts: clients
          gather_facts: false
          tasks:
            - wait_for: {host: "{{ peer }}", port: 22, search_regex: OpenSSH, timeout: 20}
            - debug: {msg: "{{ encamp_id }} is one of {{ groups.all | length }}"}
    """
    project.write(check, "molecule/default/converge.yml")
    project.write("{namespace: some, name: body, version: 1.0.0}", "galaxy.yml")  # only a collection has workers
    for name in ("default", "second"):
        shutil.copytree(project.folder / "molecule/default", project.folder / "extensions/molecule" / name)
    shutil.rmtree(project.folder / "molecule")

    first, second = re.findall(r"(\w+) is one of 2", molecule("-v", "test", "--all", "--workers", "2"))

    assert first == second
    assert first not in bed.podman("ps", "--all", "--quiet", "--no-trunc")
    assert environments(project) == {}


def test_two_checkouts_of_one_name_keep_their_own_machines(project, molecule, bed, tmp_path):
    scenario(project)
    project.write(MARK.replace("WHAT", "prepared"), "molecule/default/prepare.yml")
    other = shutil.copytree(project.folder, tmp_path / "elsewhere" / project.folder.name)

    said = [molecule.finish(run) for run in [molecule.start("converge"), molecule.start("converge", cwd=other)]]

    assert "another checkout" in "".join(said)
    up = environments(project)
    assert all(each["expires"] for each in up.values())
    marks = {project.run("ssh", "-e", name, "--", "cat /prepared /converged").stdout: name for name in up}
    theirs, ours = (marks[f"{folder}/molecule/default\n" * 2] for folder in (other, project.folder))

    molecule("destroy", cwd=other)
    assert bed.everything(theirs) == []
    assert list(environments(project)) == [ours]
    assert re.search(r"one\s+molecule-encamp\s+ansible\s+default\s+true", molecule("list", "--format", "plain"))


def test_a_login_creates_and_machines_that_have_gone_are_made_again(project, molecule):
    scenario(project)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"echo in-$(hostname); exit\n")
    assert "in-one" in molecule("login", stdin=terminal)
    os.close(keyboard)
    os.close(terminal)

    (name,) = environments(project)
    project.run("down", "-e", name)  # as `gc` does after the ttl
    molecule("converge")
    assert "molecule/default" in project.run("ssh", "-e", name, "--", "cat /converged").stdout


def test_a_slip_in_a_platform_is_named(project, molecule):
    scenario(project, f"[{{name: one, provider: podman, imge: {SSHD}}}]")
    said = molecule("create", status=2)
    assert "molecule/default/molecule.yml: platform one.imge: unknown key 'imge'; did you mean 'image'?" in said
    assert environments(project) == {}


def test_the_manuals_scenario_with_no_driver(project, molecule):
    page = (ROOT / "docs/coming-from/molecule.md").read_text()
    for name, text in re.findall(r"```yaml\n# (\S+)\n(.*?)```", page, re.DOTALL):
        quick = QUICK if name == "molecule.yml" else ""
        project.write(quick + text.replace("localhost/sshd", SSHD), f"molecule/default/{name}")
    project.write(MARK.replace("WHAT", "converged"), "molecule/default/converge.yml")

    assert re.search(r"web-2 +: ok=1", molecule("test"))
    assert environments(project) == {}
