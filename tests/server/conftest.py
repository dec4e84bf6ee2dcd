from contextlib import ExitStack

import pytest

from tests.server.rig import Server


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Starts a server with the given settings, apart from the user's own configuration."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(Server(tmp_path / "server", **settings))


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def alice(server):
    return server.caller("alice")
