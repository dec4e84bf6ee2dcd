import pytest

from encamp.testing import ProviderContract

pytestmark = pytest.mark.real


class TestOpenStack(ProviderContract):
    """In the bed's own project. The kinds that these leave out are held to the same by test_crashes.py."""

    file = """
        providers: {lab: {type: openstack, listing_lag: 5s}}
        networks: {backend: {}}
        volumes: {data: {size: 1GiB}}
        security_groups: {web: {allow: [22]}}
        machines:
          web:
            image: blank
            size: small
            ssh: {key: "${env.TESTBED_SSH_KEY}"}
            networks: [backend]
            volumes: [data]
            security_groups: [web]
            public_ip: true
    """
