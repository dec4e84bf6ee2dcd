import pytest

from tests.real.frameworks import Framework, site  # noqa: F401 (a fixture)
from tests.real.podman.conftest import bed  # noqa: F401 (a fixture)


@pytest.fixture
def molecule(project, site, tmp_path):  # noqa: F811
    made = Framework("molecule", project, site, ANSIBLE_HOME=str(tmp_path / "ansible"))
    yield made
    made.end()
