import os

import pytest

from tests.real.failover import run_the_example
from tests.real.libvirt.bed import everything

pytestmark = [pytest.mark.real, pytest.mark.cloud_guest, pytest.mark.timeout(1800)]


def test_the_failover_suite_passes_and_leaves_nothing(project, name):
    run_the_example(project, name, base=os.environ["TESTBED_TINY_IMAGE"])
    assert everything(name) == []
