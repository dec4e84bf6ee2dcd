"""Gives a sandboxed run a way in to its machines, and none of the server's own credentials."""

from __future__ import annotations

import asyncio
import dataclasses
import json
import os
import shlex
import socket
import sys
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from encamp.errors import PermanentError
from encamp.model import Host, Route
from encamp.playbooks.folders import write_private
from encamp.ssh import bridge

_LONGEST_LINE = 2**17  # the most that one argument can hold
_MOST_AT_ONCE = 64

# Ansible calls this as it calls ssh. It hands its command and its three streams to the server, outside.
_CALLER = """\
import json, os, socket, sys
os.chdir(os.path.dirname(sys.argv[0]))
relay = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
relay.connect("relay")
socket.send_fds(relay, [json.dumps([sys.argv[1], sys.argv[-1]]).encode()], [0, 1, 2])
sys.exit(int(relay.recv(8) or 255))
"""


class _NotOursError(Exception):
    pass


@asynccontextmanager
async def lent(hosts: Sequence[Host], needed: Collection[str], own: Path, folder: Path) -> AsyncIterator[list[Host]]:
    """The hosts with routes that work from `folder`. Only keys that lie in `own` are the environment's to have."""
    bridges: dict[str, Route] = {}

    def inside(route: Route) -> Route:
        if route.bridge:
            name = f"exec-{len(bridges)}"
            bridges[name] = route
            caller = write_private(folder / "access" / "call.py", _CALLER)
            words = shlex.join([sys.executable, "-I", "-S", caller, name])
            script = write_private(folder / "access" / name, f'#!/bin/sh\nexec {words} "$@"\n', 0o700)
            return dataclasses.replace(route, bridge=(), bridge_script=script)
        key = None
        if route.key:
            if not Path(route.key).resolve().is_relative_to(own.resolve()):
                raise _NotOursError
            key = write_private(folder / "access" / Path(route.key).name, Path(route.key).read_bytes())
        options = dict(route.options)
        if str(own / "known_hosts") in options.get("UserKnownHostsFile", ""):
            options["UserKnownHostsFile"] = "~/.ssh/known_hosts"
        return dataclasses.replace(route, key=key, options=options, jump=route.jump and inside(route.jump))

    def lend(host: Host) -> Host:
        try:
            return dataclasses.replace(host, route=host.route and inside(host.route))
        except _NotOursError:
            if host.name in needed:
                raise PermanentError(
                    f"{host.name} is reached with a key of the server's, which playbooks are never given; "
                    "let it use the environment's own key"
                ) from None
            return dataclasses.replace(host, route=None)

    with suppress(FileNotFoundError):
        write_private(folder / "home" / ".ssh" / "known_hosts", (own / "known_hosts").read_bytes())
    reachable = [lend(host) for host in hosts]
    if not bridges:
        yield reachable
        return
    with _listener(folder / "access") as listener:
        relay = asyncio.create_task(_relay(listener, bridges))
        try:
            yield reachable
        finally:
            relay.cancel()
            await asyncio.wait([relay])


def _listener(folder: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        listener.bind(f"/proc/self/fd/{descriptor}/relay")  # the folder's own path may be too long for a socket
    finally:
        os.close(descriptor)
    listener.listen(128)
    listener.setblocking(False)
    return listener


async def _relay(listener: socket.socket, bridges: dict[str, Route]) -> None:
    room = asyncio.Semaphore(_MOST_AT_ONCE)
    async with asyncio.TaskGroup() as calls:
        while await room.acquire():
            caller, _ = await asyncio.get_running_loop().sock_accept(listener)
            calls.create_task(_answer(caller, bridges)).add_done_callback(lambda _: room.release())


async def _answer(caller: socket.socket, bridges: dict[str, Route]) -> None:
    """Runs one command on one of the run's machines, through the provider's program."""
    with caller, suppress(OSError, ValueError, LookupError, TypeError):  # the caller then sees a lost connection
        await _readable(caller)
        with ExitStack() as streams:
            message, descriptors, _, _ = socket.recv_fds(caller, 2 * _LONGEST_LINE, 3, socket.MSG_CMSG_CLOEXEC)
            for descriptor in descriptors:
                streams.callback(os.close, descriptor)
            (name, line), (stdin, stdout, stderr) = json.loads(message), descriptors
            process = await asyncio.create_subprocess_exec(
                *bridge.command(bridges[name], str(line)), stdin=stdin, stdout=stdout, stderr=stderr
            )
        endings = [asyncio.ensure_future(each) for each in (process.wait(), _readable(caller))]
        try:
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        finally:
            endings[1].cancel()
            if process.returncode is None:
                process.kill()
            await asyncio.wait(endings)
        caller.send(str(process.returncode).encode())


async def _readable(connection: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(connection)
