import pytest

from tests.real.postgres.bed import new_database


@pytest.fixture
def url():
    with new_database() as made:
        yield made
