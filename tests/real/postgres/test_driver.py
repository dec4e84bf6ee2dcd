"""The resource driver's quick tests again, with their state in PostgreSQL."""

import pytest

from tests.driver import test_protocol
from tests.driver.support import listening

pytestmark = pytest.mark.real
steps = test_protocol.steps
globals().update({name: test for name, test in vars(test_protocol).items() if name.startswith("test_")})


@pytest.fixture(autouse=True)
def database(url, tmp_path, monkeypatch):
    monkeypatch.setenv("ENCAMP_DATABASE", url)
    monkeypatch.setenv("ENCAMP_KEY_FILE", str(tmp_path / "key"))
    yield
    assert not (tmp_path / "state.db").exists()


@pytest.fixture
def caller(tmp_path, database):
    with listening(tmp_path) as made:
        yield made
