"""Past one machine: Temporal holds the timers and hands out the work, and the database holds the truth."""

from importlib.util import find_spec

from encamp.errors import InputError


def require_temporal() -> None:
    if find_spec("temporalio") is None:
        raise InputError("--temporal needs the Python module temporalio; run `pip install 'encamp[temporal]'`")
