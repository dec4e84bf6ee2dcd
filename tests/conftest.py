import os

import pytest

from tests.support import Project

for inherited in [name for name in os.environ if name.startswith("ENCAMP_") and name != "ENCAMP_DEBUG"]:
    del os.environ[inherited]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path)
    yield made
    made.clean_up()
