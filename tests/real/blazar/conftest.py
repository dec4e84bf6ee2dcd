import os
import subprocess

import pytest

from tests.cli.conftest import project  # noqa: F401


@pytest.fixture
def serve(project):  # noqa: F811
    """Starts `encamp serve`, and gives its /v1 and at its first start an administrator's token."""
    assert os.environ.get("TESTBED_NETNS"), "run these under testbed/isolate"
    started = []

    def start(config="{}", first=True):
        with (project.folder / "log").open("a") as log:
            words = ("serve", "--listen", "127.0.0.1:0", "--config", project.write(config, "server.yaml"))
            started.append(project.start(*words, stdout=subprocess.PIPE, stderr=log))
        said = {}
        for line in started[-1].stdout:
            said.update([line.strip().partition("=")[::2]])
            if ("ENCAMP_TOKEN" if first else "ENCAMP_URL") in said:
                return f"{said['ENCAMP_URL']}/v1", said.get("ENCAMP_TOKEN")
        raise AssertionError((project.folder / "log").read_text())

    start.started = started
    yield start
    for server in started:
        server.terminate()
        server.communicate()
