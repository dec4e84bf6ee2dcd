import pytest

from tests.real.aws.bed import Account, Camp


@pytest.fixture(autouse=True)
def account(monkeypatch, tmp_path):
    """An account of the test's own. Being autouse, it is set before `project` copies the environment."""
    made = Account()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", made.number)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return made


@pytest.fixture
def camp(tmp_path):
    made = Camp(tmp_path)
    yield made
    made.close()
