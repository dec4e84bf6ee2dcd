"""Past one machine: Temporal holds the timers and hands out the work, and the database holds the truth."""

from importlib.util import find_spec

from encamp.errors import InputError


def require_temporal() -> None:
    for module in ("temporalio", "fastapi"):
        if find_spec(module) is None:
            raise InputError(
                f"--temporal needs the Python module {module}; run `pip install 'encamp[server,temporal]'`"
            )
