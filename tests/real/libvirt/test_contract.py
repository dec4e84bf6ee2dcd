import pytest

from encamp.testing import ProviderContract

pytestmark = pytest.mark.real


class TestLibvirt(ProviderContract):
    @pytest.fixture
    def contract_file(self, stub):
        return f"""
            providers: {{vm: {{type: libvirt}}}}
            networks: {{backend: {{}}}}
            volumes: {{data: {{size: 8MiB}}}}
            machines:
              db: {{image: {stub}, memory: 64MiB, ready: none, networks: [backend], volumes: [data]}}
        """
