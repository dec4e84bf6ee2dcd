"""Encamp gives you the machines you declare, for as long as you booked them, and leaves nothing behind.

    with encamp.up("encamp.yaml") as env:
        print(env.machines["server"].run("id").stdout)

Public: the names here, `encamp.aio`, `encamp.provider` and `encamp.testing`. All else may change.
"""

from __future__ import annotations

__version__ = "0.1.0"

# Names load on first use, so that `encamp --help` and the pytest plugin start quickly.
_HOMES = {
    "encamp.api": ("Environment", "Machine", "attach", "up"),
    "encamp.service.report": ("MachineStatus", "ResourceStatus", "Status"),
    "encamp.errors": (
        *("BusyError", "CommandError", "EncampError", "InputError"),
        *("NoCapacityError", "NotFoundError", "OperationError", "Problem"),
    ),
    "encamp.model": ("Event",),
    "encamp.ssh.remote": ("Result",),
}

__all__ = [
    "BusyError",
    "CommandError",
    "EncampError",
    "Environment",
    "Event",
    "InputError",
    "Machine",
    "MachineStatus",
    "NoCapacityError",
    "NotFoundError",
    "OperationError",
    "Problem",
    "ResourceStatus",
    "Result",
    "Status",
    "aio",
    "attach",
    "up",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from encamp import aio
    from encamp.api import Environment, Machine, attach, up
    from encamp.errors import (
        BusyError,
        CommandError,
        EncampError,
        InputError,
        NoCapacityError,
        NotFoundError,
        OperationError,
        Problem,
    )
    from encamp.model import Event
    from encamp.service.report import MachineStatus, ResourceStatus, Status
    from encamp.ssh.remote import Result
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name == "aio":
            return import_module("encamp.aio")
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'encamp' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
