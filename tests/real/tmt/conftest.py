import pytest

from tests.real.frameworks import Framework, site  # noqa: F401 (a fixture)
from tests.real.podman.conftest import bed  # noqa: F401 (a fixture)


@pytest.fixture
def tmt(project, site, tmp_path):  # noqa: F811
    made = Framework("tmt", project, site, TMT_WORKDIR_ROOT=str(tmp_path), TMT_CONFIG_DIR=str(tmp_path / "config"))
    yield made
    made.end()
