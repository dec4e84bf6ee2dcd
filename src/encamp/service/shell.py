"""Shells, commands and copies on an environment's machines."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from encamp.errors import OperationError
from encamp.model import Host, Route


def route_of(host: Host) -> Route:
    if host.withheld:
        raise OperationError(f"you cannot log in to {host.name}: {host.withheld}")
    if host.route is None:
        raise OperationError(f"{host.name} has no address yet; `encamp status` says why, and `encamp up` mends it")
    return host.route


def shell_line(command: str | Sequence[str]) -> str:
    """One string is a line for the remote shell. Several words are arguments, and reach it as they are."""
    if isinstance(command, str):
        return command
    return command[0] if len(command) == 1 else shlex.join(command)
