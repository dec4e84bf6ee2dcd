import pytest

from encamp.testing import ProviderContract
from tests.real.aws.bed import QuickAws, file_for

pytestmark = pytest.mark.real


class TestAws(ProviderContract):
    provider = QuickAws

    @pytest.fixture
    def contract_file(self, account):
        account.behave(lag=0.1, transition=0.1, page=1)
        yield file_for("""
            networks: {backend: {cidr: 10.10.0.0/24}}
            volumes: {data: {size: 1GiB}}
            security_groups: {web: {allow: [22]}}
            machines:
              web: {networks: [backend], volumes: [data], security_groups: [web], public_ip: true}
        """)
        account.behave(page=1000)
        assert account.everything() == []
