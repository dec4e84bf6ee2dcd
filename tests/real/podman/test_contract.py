import pytest

from encamp.testing import ProviderContract

pytestmark = pytest.mark.real


class TestPodman(ProviderContract):
    file = """
        providers: {box: {type: podman, socket: "${env.TESTBED_PODMAN_SOCKET}"}}
        networks: {backend: {}}
        volumes: {data: {}}
        machines:
          web: {image: "${env.TESTBED_SSHD_IMAGE}", networks: [backend], volumes: [data, {size: 1GiB}]}
          plain: {image: "${env.TESTBED_SSHD_IMAGE}"}
    """
