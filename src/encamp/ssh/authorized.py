"""Edits the `authorized_keys` of the account that a route logs in to."""

from __future__ import annotations

import asyncio
import shlex
from collections.abc import Iterable

from encamp.errors import PermanentError
from encamp.model import Route
from encamp.ssh import remote

_SECONDS = 60.0
_BYTES_OF_COMPLAINT = 300

# Replaces the lines that carry the tag in $1 by its input. On one line, for the sake of login shells such as csh.
_SET_KEYS = "; ".join(
    (
        "set -e",
        "umask 077",
        'mkdir -p "$HOME/.ssh"',
        'cd "$HOME/.ssh"',
        # Hosts may share one home folder.
        "exec 9>>.encamp.lock",
        "if command -v flock >/dev/null; then flock 9; fi",
        "touch authorized_keys",
        # Into a copy that is then moved, so that no moment leaves our own key out.
        'grep -vF "$1" authorized_keys >.encamp.new || [ $? = 1 ]',
        "cat >>.encamp.new",
        "mv -f .encamp.new authorized_keys",
    )
)


def tag_of(store_id: str, machine_id: str) -> str:
    return f"encamp:{store_id}:{machine_id}:"


async def set_keys(route: Route, tag: str, public_keys: Iterable[str]) -> None:
    """Makes these the only keys there that carry the tag. Safe to repeat. Raises PermanentError."""
    lines = "".join(f"{key.strip()} {tag}\n" for key in public_keys)
    await _run(route, shlex.join(["sh", "-c", _SET_KEYS, "sh", tag]), lines.encode())


async def try_login(route: Route) -> None:
    """Raises PermanentError unless the route logs in."""
    await _run(route, "true", b"")


async def _run(route: Route, command: str, stdin: bytes) -> None:
    complaint = bytearray()

    def keep_end(data: bytes) -> None:  # the machine decides how much it says
        complaint[:] = (complaint + data)[-_BYTES_OF_COMPLAINT:]

    try:
        async with asyncio.timeout(_SECONDS):
            result = await remote.run(route, command, stdin=stdin, sinks=(lambda _: None, keep_end), connect_seconds=10)
    except TimeoutError:
        raise PermanentError("it did not answer within a minute") from None
    if not result.ok:
        raise PermanentError(complaint.decode(errors="replace").strip() or f"exit {result.status}")
