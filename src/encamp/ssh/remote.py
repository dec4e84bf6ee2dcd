"""Runs commands and copies files through the OpenSSH client."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

from encamp.errors import OperationError, PermanentError
from encamp.model import Route
from encamp.ssh import bridge, connections, openssh

NO_CONNECTION = 255  # what ssh exits with when it, and not the command, has failed

_SECONDS_TO_END = 5

Sink = Callable[[bytes], None]


@dataclass(frozen=True)
class Result:
    """How a command on a machine ended."""

    status: int
    stdout: str
    stderr: str

    @property
    def ok(self) -> bool:
        return self.status == 0


async def run(
    route: Route,
    command: str,
    *,
    stdin: bytes | None = None,
    sinks: tuple[Sink, Sink] | None = None,
    connect_seconds: int = 30,
) -> Result:
    """Runs a shell line on a machine. With `sinks`, stdout and stderr go to them, and not into the result."""
    result = await execute([*prefix(route, connect_seconds), command], stdin, sinks)
    return (
        replace(result, stderr=connections.NOISE.sub("", result.stderr))
        if "ControlPersist" in route.options
        else result
    )


def prefix(route: Route, connect_seconds: int = 30) -> list[str]:
    """The words that run a shell line on a machine, when that is added as one more."""
    if _takes_commands(route).bridge:
        return bridge.command(route, "true")[:-1]
    return openssh.command(route, "-T", BatchMode="yes", ConnectTimeout=str(connect_seconds), ServerAliveInterval="30")


async def copy(route: Route, sources: list[str], target: str, *, upload: bool) -> Result:
    if not _takes_commands(route).bridge:
        return await execute(openssh.copy_command(route, sources, target, upload=upload))
    if upload:
        line, packed = bridge.upload(sources, target)
        return await run(route, line, stdin=packed)
    for source in sources:
        out, err = bytearray(), bytearray()
        result = await run(route, bridge.download(source), sinks=(out.extend, err.extend))
        if not result.ok:
            return Result(result.status, "", err.decode(errors="replace"))
        bridge.unpack(bytes(out), source, target)
    return Result(0, "", "")


def interactive(route: Route, line: str | None, *, terminal: bool) -> list[str]:
    """The program that gives the user a shell, or runs `line`, on the user's own input and output."""
    if _takes_commands(route).bridge:
        return bridge.command(route, line, terminal=terminal)
    return [*openssh.command(route, *(["-t"] if line and terminal else [])), *([line] if line else [])]


def _takes_commands(route: Route) -> Route:
    if route.connection == "winrm":
        raise OperationError(f"{route.address} connects by WinRM; use a playbook, or `encamp password` and a client")
    return route


async def execute(
    words: list[str], stdin: bytes | None = None, sinks: tuple[Sink, Sink] | None = None, **where: Any
) -> Result:
    """Runs a program on this computer. If that is cancelled, the program ends with all that it has started."""
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *map(as_argument, words), stdin=pipe, stdout=pipe, stderr=pipe, **where
        )
    except FileNotFoundError:
        raise missing_client(words[0]) from None
    out, err = bytearray(), bytearray()
    to_out, to_err = sinks or (out.extend, err.extend)
    work = (_feed(process.stdin, stdin), _drain(process.stdout, to_out), _drain(process.stderr, to_err))
    pumps = [asyncio.ensure_future(each) for each in work]
    try:
        await asyncio.gather(*pumps)
        return Result(await process.wait(), out.decode(errors="replace"), err.decode(errors="replace"))
    except BaseException:
        from encamp.processes import kill_tree

        # Its jump connections too: they share its pipes, and the wait ends only once those are empty and closed.
        if process.returncode is None:
            kill_tree(process.pid)
        for pump in pumps:
            pump.cancel()
        await asyncio.gather(*pumps, return_exceptions=True)
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_END):
                await process.communicate()
        raise


def as_argument(word: str) -> bytes:
    """What the user typed goes on as it came, and text that the locale cannot spell goes as UTF-8."""
    try:
        return os.fsencode(word)
    except UnicodeEncodeError:
        return word.encode(errors="surrogateescape")


def missing_client(program: str) -> PermanentError:
    return PermanentError(f"there is no `{program}` program on PATH; install it (ssh comes with the OpenSSH client)")


async def _feed(writer: asyncio.StreamWriter | None, data: bytes | None) -> None:
    assert writer
    with closing(writer), suppress(ConnectionError):  # the command need not read it all
        writer.write(data or b"")
        await writer.drain()


async def _drain(reader: asyncio.StreamReader | None, sink: Sink) -> None:
    assert reader
    while chunk := await reader.read(2**16):
        sink(chunk)
