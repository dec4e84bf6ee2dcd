import os
import subprocess

import pytest

from tests.cli.conftest import project  # noqa: F401


@pytest.fixture
def serve(project):  # noqa: F811
    """Starts `encamp serve`, and gives its /v1 and an administrator's token."""
    assert os.environ.get("TESTBED_NETNS"), "run these under testbed/isolate"
    started = []

    def start(config="{}"):
        with (project.folder / "log").open("w") as log:
            words = ("serve", "--listen", "127.0.0.1:0", "--config", project.write(config, "server.yaml"))
            started.append(project.start(*words, stdout=subprocess.PIPE, stderr=log))
        said = {}
        for line in started[-1].stdout:
            said.update([line.strip().partition("=")[::2]])
            if "ENCAMP_TOKEN" in said:
                return f"{said['ENCAMP_URL']}/v1", said["ENCAMP_TOKEN"]
        raise AssertionError((project.folder / "log").read_text())

    yield start
    for server in started:
        server.terminate()
        server.communicate()
