import os
import secrets
import textwrap

import pytest

from tests.real.libvirt.bed import write_stub


@pytest.fixture(autouse=True)
def on_the_bed():
    socket = os.environ.get("TESTBED_LIBVIRT_SOCKET")
    assert socket, "run these with `BEDS=libvirt make test-real`"
    assert os.environ.get("TESTBED_NETNS"), "run these under testbed/isolate"
    assert os.environ["LIBVIRT_DEFAULT_URI"].endswith(socket), "these tests use no libvirt but the bed's"


@pytest.fixture(scope="session")
def stub(tmp_path_factory):
    return write_stub(tmp_path_factory.mktemp("image") / "stub.qcow2")


@pytest.fixture
def name():
    """The bed is shared, so each test has a name of its own."""
    return f"t{secrets.token_hex(4)}"


@pytest.fixture
def declare(project, name, stub):
    """Writes encamp.yaml, with two lines before the given ones. Its machines run no system, and take no login."""
    head = f"name: {name}\ndefaults: {{provider: libvirt, image: {stub}, memory: 64MiB, ready: none}}\n"
    return lambda text: project.write(head + textwrap.dedent(text).lstrip("\n"))
