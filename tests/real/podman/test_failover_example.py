import pytest

from tests.real.failover import run_the_example
from tests.real.podman.bed import SSHD

pytestmark = pytest.mark.real


def test_the_failover_suite_passes_and_leaves_nothing(project, bed, name):
    run_the_example(project, name, provider="podman", base=SSHD, user="root")
    assert name not in bed.podman("ps", "--all", "--format", "{{.Names}}")
