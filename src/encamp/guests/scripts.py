"""Runs this folder's shell scripts in a guest, as root."""

from __future__ import annotations

import shlex
from importlib import resources

from encamp.engine.context import Context
from encamp.errors import PermanentError
from encamp.model import Route
from encamp.records import Record
from encamp.service.access import Access
from encamp.service.workspace import Workspace
from encamp.ssh import causes, remote

# A login shell's PATH may lack these, and sudo may keep it.
_PATH = "PATH=$PATH:/usr/sbin:/sbin"


def as_root(route: Route, line: str) -> str:
    if route.bridge:  # its user is the image's
        return f'if [ "$(id -u)" = 0 ]; then {line}; else sudo -n {line}; fi'
    return line if route.user == "root" else f"sudo -n {line}"


def route_to(context: Context, machine: Record) -> Route:
    route = Access(context.records, Workspace(context.journal.store.home, context.environment)).route(machine)
    if route is None:
        raise PermanentError("it has no address")
    return route


async def run(context: Context, machine: Record, script: str, *arguments: str) -> str:
    """Returns what the script printed, or raises PermanentError with its last words."""
    route = route_to(context, machine)
    text = resources.files(__package__).joinpath(script).read_text("utf-8")
    # The braces keep the script's commands from reading the rest of it as their input.
    whole = f"set -eu -- {shlex.join(arguments)}\n{_PATH}\n{{\n{text}\n}} </dev/null\n"
    result = await remote.run(route, as_root(route, "sh -s"), stdin=whole.encode())
    if not result.ok:
        raise PermanentError(causes.last_line(result.stderr) or f"{script} exited with {result.status}")
    return result.stdout.strip()
