from contextlib import ExitStack

import pytest

from encamp.playbooks import sandbox
from tests.cli import conftest as commands
from tests.server.rig import Server


@pytest.fixture
def serve(tmp_path, monkeypatch, request):
    """Starts a server with the given settings, apart from the user's own configuration."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    if not request.node.get_closest_marker("real"):  # these run no playbook, so they need no bubblewrap
        monkeypatch.setattr(sandbox, "require", lambda: "")
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(Server(tmp_path / "server", **settings))


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def alice(server):
    return server.caller("alice")


local_project = commands.project


@pytest.fixture
def cli(local_project, monkeypatch):
    """The command line in this process. `use` points it at a server."""

    def use(caller):
        for name, value in (("ENCAMP_URL", caller.url), ("ENCAMP_TOKEN", caller.token)):
            monkeypatch.setenv(name, value)
            local_project.environ[name] = value

    local_project.use = use
    return local_project
