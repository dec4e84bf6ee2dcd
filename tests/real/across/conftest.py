import os
import secrets
from pathlib import Path

import pytest

from tests.real.aws.bed import Account


@pytest.fixture(autouse=True)
def account(monkeypatch):
    """Being autouse, it is set before `project` copies the environment."""
    how = "run these with `BEDS=across make test-real`; they use no cloud but the beds"
    assert os.environ.get("OS_CLOUD") == "testbed", how
    assert os.environ.get("CONTAINER_HOST") == f"unix://{os.environ.get('TESTBED_PODMAN_SOCKET')}", how
    assert Path(os.environ.get("TESTBED_KUBECTL", "")).is_relative_to(Path(os.environ["KUBECONFIG"]).parent), how
    made = Account()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", made.number)
    return made


@pytest.fixture
def name():
    """The beds are shared, so each test has a name of its own."""
    return f"t{secrets.token_hex(4)}"
