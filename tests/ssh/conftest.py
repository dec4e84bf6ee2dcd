from contextlib import closing

import pytest

from tests.api.lab import lab  # noqa: F401
from tests.ssh.servers import Servers, new_key


@pytest.fixture
def servers():
    with closing(Servers()) as made:
        yield made


@pytest.fixture
def key(tmp_path):
    return new_key(tmp_path / "my 100% key")
