import os
import signal
from unittest import mock

import pytest

from encamp.providers.local import folder, machine
from tests.support import Project

for inherited in [name for name in os.environ if name.startswith("ENCAMP_") and name != "ENCAMP_DEBUG"]:
    del os.environ[inherited]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

# `nohup` and a shell's `&` ignore these. The commands that tests interrupt would inherit that, but not a handler.
for number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """More than there are cores, as a third of the time is spent waiting."""
    return min((os.cpu_count() or 1) + 1, 12)


@pytest.fixture(scope="session", autouse=True)
def only_our_local_machines(tmp_path_factory):
    """`gc` sees all of this user's local machines. On a clock that a test has put forward, it would remove them."""
    ours = tmp_path_factory.getbasetemp()

    def scan(root):
        return {path: each for path, each in folder.scan(root).items() if path.parent == root or ours in path.parents}

    with mock.patch.object(machine, "scan", scan):
        yield


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path)
    yield made
    made.clean_up()
