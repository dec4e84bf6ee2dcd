import pytest

from tests.real.mrack import peer


@pytest.fixture(autouse=True)
def _keyed_and_cleared(project):
    peer.program("mrack")
    peer.add_key(project)
    yield
    if (project.folder / "theirs.json").exists():
        project.run("mrack", "-d", "theirs.json", "destroy")
