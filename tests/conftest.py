import os

import pytest

from tests.support import Project

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path)
    yield made
    made.clean_up()
