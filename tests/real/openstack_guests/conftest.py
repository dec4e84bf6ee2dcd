import os

import pytest

from tests.real.openstack.bed import Lab


@pytest.fixture
def lab(tmp_path):
    """A new project, in which Encamp is an ordinary member."""
    assert os.environ.get("TESTBED_NETNS") == "openstack-guests", (
        "run these with `BEDS=openstack_guests make test-real`"
    )
    made = Lab(tmp_path)
    yield made
    made.clean_up()
