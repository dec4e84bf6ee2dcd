import asyncio

import pytest

from tests.providers.support import Canned
from tests.spec.conftest import folder  # noqa: F401 (a fixture)


@pytest.fixture
def canned():
    server = Canned()
    yield server
    server.close()


@pytest.fixture
def run():
    """Runs coroutines on one event loop, as a provider's connections belong to one."""
    with asyncio.Runner() as runner:
        yield runner.run
