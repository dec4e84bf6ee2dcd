import pytest

from encamp.testing import ProviderContract
from tests.real.kubernetes.bed import IMAGE

pytestmark = pytest.mark.real


class TestKubernetes(ProviderContract):
    @pytest.fixture
    def contract_file(self, bed):
        return f"""
            providers: {{k8s: {{type: kubernetes, namespace: {bed.namespace}}}}}
            networks: {{backend: {{cidr: 10.10.0.0/24}}}}
            volumes: {{data: {{kubernetes: {{host_path: /srv/{bed.namespace}}}}}}}
            machines:
              web: {{image: {IMAGE}, connection: exec, volumes: [data], ports: [80]}}
        """
