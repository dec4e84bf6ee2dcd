"""The tests of the commands and of the Python API, as they stand, run again with ENCAMP_URL set."""

import pytest

from tests.api import lab as labs
from tests.api import test_api, test_pytest_plugin, test_working
from tests.cli import test_everyday, test_naming
from tests.server import conftest as rig

pytestmark = pytest.mark.real
serve, local_project = rig.serve, rig.local_project

# These hold what a server does otherwise on purpose. The tests beside this file hold what it does in their place.
NOT_ON_A_SERVER = {
    "test_doctor_fails_only_for_a_provider_that_the_file_declares_or_uses",  # only the operator declares providers
    "test_gc_lists_what_has_expired_and_removes_it_only_when_told",  # the server does not wait to be told
}

for suite in (test_everyday, test_naming, test_api, test_working):
    globals().update({name: test for name, test in vars(suite).items() if name.startswith("test_")})
for name in NOT_ON_A_SERVER:
    del globals()[name]

local_lab = labs.lab


def through_a_server(place, serve, monkeypatch):
    server = serve(providers={}, allow=["local", "static"])
    variables = {"ENCAMP_URL": server.url, "ENCAMP_TOKEN": server.caller("alice").token}
    place.environ.update(variables)
    place.folders = lambda: sorted(server.home.glob("local/*"))
    client_home = place.home
    if hasattr(place, "leftovers"):
        place.home = server.home
        place.leftovers = lambda: [*labs.Lab.leftovers(place), *client_home.glob("remote/*/environments/*")]
    with monkeypatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        yield place
        caller = server.caller("alice")
        for environment in caller.get("environments")["items"]:
            caller.do(environment["name"], "down", purge=True)
    assert not (client_home / "state.db").exists(), "something went past the server"
    place.home = client_home


@pytest.fixture
def project(local_project, serve, monkeypatch):
    yield from through_a_server(local_project, serve, monkeypatch)


@pytest.fixture
def lab(local_lab, serve, monkeypatch):
    yield from through_a_server(local_lab, serve, monkeypatch)


def test_the_pytest_plugin(lab):
    test_pytest_plugin.test_it_is_up_once_and_down_however_the_run_ends_with_no_warning(lab, "assert False", 1)
