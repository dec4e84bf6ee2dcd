import pytest

from encamp.testing import ProviderContract
from tests.real.helm.support import CHART

pytestmark = pytest.mark.real


@pytest.mark.parametrize("major", [pytest.param(3, marks=pytest.mark.cloud_guest), 4], indirect=True)
class TestReleases(ProviderContract):
    @pytest.fixture
    def contract_file(self, bed):
        return f"""
            providers: {{k8s: {{type: kubernetes, namespace: {bed.namespace}}}}}
            releases: {{web: {{chart: {CHART}}}}}
        """
