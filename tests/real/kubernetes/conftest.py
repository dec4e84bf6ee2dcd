import json
import os
import secrets
import textwrap
from pathlib import Path

import pytest

import tests.support
from tests.real.kubernetes.bed import IMAGE, SCRIPT, Bed, Front


@pytest.fixture(autouse=True)
def bed(tmp_path_factory):
    """A namespace of the test's own. Being autouse, it outlives the project that uses it."""
    assert os.environ.get("TESTBED_NETNS"), "run these under testbed/isolate"
    assert os.environ.get("TESTBED_KUBECTL"), "run these with `BEDS=kubernetes make test-real`"
    assert Path(os.environ["TESTBED_KUBECTL"]).is_relative_to(Path(os.environ["KUBECONFIG"]).parent), (
        "these tests use no cluster but the bed's"
    )
    made = Bed(f"t{secrets.token_hex(4)}", str(tmp_path_factory.getbasetemp() / "kubectl"))
    made.kubectl("create", "namespace", made.namespace)
    yield made
    made.kubectl("delete", "namespace", made.namespace, "--wait=false")


@pytest.fixture
def declare(project, bed):
    """Writes encamp.yaml, with three lines before the given ones. Keywords are the provider's options."""

    def write(text, **options):
        provider = json.dumps({"type": "kubernetes", "namespace": bed.namespace, **options})
        head = (
            f"name: {bed.namespace}\nproviders: {{k8s: {provider}}}\ndefaults: {{image: {IMAGE}, connection: exec}}\n"
        )
        project.write(head + textwrap.dedent(text).lstrip("\n"))

    return write


@pytest.fixture
def inside(tmp_path, monkeypatch):
    """Encamp runs in the cluster's network, where the addresses of pods and nodes can be reached."""
    wrapper = tmp_path / "encamp-inside"
    wrapper.write_text(f'#!/bin/sh\nexec "{SCRIPT}" net "{tests.support.ENCAMP}" "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setattr(tests.support, "ENCAMP", str(wrapper))


@pytest.fixture
def front(tmp_path):
    """Name it before `project`, whose clean-up goes through it."""
    made = Front(tmp_path)
    yield made
    made.shutdown()
    made.server_close()
