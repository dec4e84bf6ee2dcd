import os

import pytest

from tests.real.driver.peers import Ignition, serve
from tests.support import Project


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    assert os.environ.get("TESTBED_NETNS"), "run these under testbed/isolate"
    assert os.environ.get("TESTBED_IGNITION"), "run these with `BEDS=driver make test-real`"
    with serve(Project(tmp_path_factory.mktemp("server")), os.environ["KAFKA_BOOTSTRAP_SERVERS"]) as made:
        yield made


@pytest.fixture
def ignition(server, tmp_path):
    return Ignition(server.port, tmp_path)
