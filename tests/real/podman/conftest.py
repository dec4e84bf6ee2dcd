import os
import secrets
import textwrap
from pathlib import Path

import pytest

from tests.real.podman.bed import SSHD, Bed


def _bed(variable):
    path = os.environ.get(variable)
    assert path, f"${variable} is not set: run these with `BEDS=podman make test-real`"
    assert Path(path).exists(), f"nothing is at {path}: start its test bed"
    return Bed(path)


@pytest.fixture(autouse=True)
def bed():
    assert os.environ.get("TESTBED_NETNS"), "run these under testbed/isolate"
    made = _bed("TESTBED_PODMAN_SOCKET")
    assert os.environ.get("CONTAINER_HOST") == f"unix://{made.socket}", "these tests use no Podman but the bed's"
    return made


@pytest.fixture
def rootless(project):
    made = _bed("TESTBED_ROOTLESS_SOCKET")
    project.environ["CONTAINER_HOST"] = f"unix://{made.socket}"
    return made


@pytest.fixture
def name():
    """The bed is shared, so each test has a name of its own."""
    return f"t{secrets.token_hex(4)}"


@pytest.fixture
def declare(project, name):
    """Writes encamp.yaml, with two lines before the given ones."""
    head = f"name: {name}\ndefaults: {{provider: podman, image: {SSHD}}}\n"
    return lambda text: project.write(head + textwrap.dedent(text).lstrip("\n"))
