from tests.api.lab import lab  # noqa: F401
