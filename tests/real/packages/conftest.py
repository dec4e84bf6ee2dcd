from tests.api.lab import lab  # noqa: F401
from tests.real.podman.conftest import bed, declare, name  # noqa: F401
