"""Keeps a connection to a machine open between commands, since a login costs far more than a short command."""

from __future__ import annotations

import dataclasses
import os
import re
import stat
import subprocess
from contextlib import suppress
from pathlib import Path

from encamp.model import Route
from encamp.text import digest

# What ssh says when it cannot use the open connection, and logs in anew.
NOISE = re.compile(r"^(mux_client_\w+: |ControlSocket .* already exists|Control socket connect).*\n", re.MULTILINE)
_SECONDS_TO_ASK = 5


def _folder() -> Path:
    """Returns the folder of the sockets. The state folder's path may be too long for one."""
    return Path("/tmp", f"encamp-{os.getuid()}")


def shared(route: Route, environment_id: str) -> Route:
    """The route, with a connection that later commands use too. That is left to a file that has options for it."""
    if route.connection != "ssh" or any(name.lower().startswith("control") for name in route.options):
        return route
    if route.personal and not route.key:  # the user's own open connection may be the only way in
        return route
    with suppress(OSError):
        _folder().mkdir(0o700, exist_ok=True)
        found = _folder().lstat()
        if found.st_uid == os.getuid() and stat.S_ISDIR(found.st_mode) and not found.st_mode & 0o077:
            socket = _folder() / f"{environment_id}-{digest(repr(route))[:16]}"
            sharing = {"ControlMaster": "auto", "ControlPath": str(socket), "ControlPersist": "30"}
            return dataclasses.replace(route, options={**route.options, **sharing})
    return route


def hang_up(environment_id: str) -> None:
    """Has the next command log in anew, as a machine that has lost its power never says that a connection is dead.

    Commands that are running go on.
    """
    with suppress(OSError):
        for socket in _folder().glob(f"{environment_id}-*"):
            words = ["ssh", "-F", "/dev/null", "-S", str(socket), "-O", "stop", "machine"]
            with suppress(subprocess.TimeoutExpired):
                subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS_TO_ASK)
            socket.unlink(missing_ok=True)
