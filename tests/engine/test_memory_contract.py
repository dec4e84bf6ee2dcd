"""The cloud that the engine is tested on keeps the promises of a real provider."""

import pytest

from encamp.testing import ProviderContract
from encamp.testing._cloud import MemoryCloud, Weather
from encamp.testing._memory import provider_for


class TestMemory(ProviderContract):
    file = """
providers: {memory: {}}
defaults: {ready: none}
ttl: 1h
networks: {net: {cidr: 10.0.0.0/24}}
volumes: {data: {size: 1GiB}}
machines: {box: {networks: [net], volumes: [data]}}
"""

    @pytest.fixture(params=["twin", "replay"])
    def contract_provider(self, request):
        provider = provider_for(
            {"relabels": request.param == "replay"}, main=MemoryCloud(weather=Weather(repeats=request.param))
        )
        provider.grace, provider.pace = 0.05, (0.01, 0.05)  # the contract runs on real time
        return provider
