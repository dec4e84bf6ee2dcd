"""Runs a command on a machine through the server, whose credentials it takes. It stands in for the provider's program.

Arguments: URL PATH [--tty] -- COMMAND...

It exits as the command did, or with 255 when it could not run it. Ansible starts it for each task: keep it light.
"""

from __future__ import annotations

import asyncio
import json
import os
import re
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import AsyncIterator
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

from wsproto import ConnectionType, WSConnection, events
from wsproto.utilities import ProtocolError

from encamp.threads import aside, detach

_NO_CONNECTION = 255
_PIECE = 2**16
_SECONDS_TO_CONNECT = 15.0
_SECONDS_OF_SILENCE = 120.0  # a server gives signs of life, and may first wait for its database
_SECONDS_FOR_ROOM = 120.0


class _FailedError(Exception):
    def __init__(self, why: str, status: int = 0) -> None:
        super().__init__(why)
        self.status = status


class _Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self.writer = reader, writer
        self._connection = WSConnection(ConnectionType.CLIENT)
        self._events = self._read()

    async def open(self, request: events.Request) -> None:
        self.writer.write(self._connection.send(request))
        status, body = 0, b""
        async for event in self._events:
            if isinstance(event, events.AcceptConnection):
                return
            status, body = getattr(event, "status_code", status), body + getattr(event, "data", b"")
            if getattr(event, "body_finished", False) or not getattr(event, "has_body", True):
                break
        if status != 404 or b"Not Found" not in body:  # or it knows no such route
            with suppress(ValueError, LookupError, TypeError):
                raise _FailedError(json.loads(body)["error"]["message"], status)
        fix = "it may be an older Encamp, or behind a proxy that passes on no WebSocket"
        raise _FailedError(f"it takes no commands (HTTP {status}); {fix}", status)

    def send(self, message: bytes | dict[str, object]) -> None:
        event = events.BytesMessage(message) if isinstance(message, bytes) else events.TextMessage(json.dumps(message))
        with suppress(ProtocolError):  # it has ended, which whoever reads will report
            self.writer.write(self._connection.send(event))

    async def messages(self) -> AsyncIterator[str | bytes]:
        parts = []
        async for event in self._events:
            if isinstance(event, events.Ping):
                self.writer.write(self._connection.send(event.response()))
            elif isinstance(event, events.Message):
                parts.append(event.data)
                if event.message_finished:
                    yield "".join(parts) if isinstance(event, events.TextMessage) else b"".join(parts)
                    parts = []

    async def _read(self) -> AsyncIterator[events.Event]:
        while True:
            async with asyncio.timeout(_SECONDS_OF_SILENCE):
                data = await self._reader.read(_PIECE)
            if not data:
                return
            self._connection.receive_data(data)
            for event in self._connection.events():
                yield event


async def _connect(url: str, path: str) -> _Channel:
    token = os.environ.get("ENCAMP_TOKEN", "").strip()
    # A token goes only to the server that it was set for.
    if os.environ.get("ENCAMP_URL", "").strip().rstrip("/") != url or not re.fullmatch(r"[!-~]+", token):
        raise _FailedError("set ENCAMP_URL to that address, and ENCAMP_TOKEN to your token")
    parts, deadline = urlsplit(url), time.monotonic() + _SECONDS_FOR_ROOM
    is_tls, login = parts.scheme == "https", (b"Authorization", f"Bearer {token}".encode())
    while True:
        opening = asyncio.open_connection(parts.hostname, parts.port or (443 if is_tls else 80), ssl=is_tls or None)
        async with asyncio.timeout(_SECONDS_TO_CONNECT):
            channel = _Channel(*await opening)
        try:
            await channel.open(events.Request(parts.netloc, parts.path + path, extra_headers=[login]))
            return channel
        except _FailedError as error:
            channel.writer.close()
            if error.status != 503 or time.monotonic() > deadline:  # a 503 means that nothing was done
                raise
        await asyncio.sleep(1)


async def _run(url: str, path: str, command: list[str], terminal: bool) -> int:
    channel, loop, size = await _connect(url, path), asyncio.get_running_loop(), None
    with ExitStack() as stack:
        if terminal and os.isatty(0):
            size = termios.tcgetwinsize(0)
            stack.callback(_restore, termios.tcgetattr(0))
            tty.setraw(0, termios.TCSADRAIN)
            loop.add_signal_handler(signal.SIGWINCH, lambda: channel.send({"size": termios.tcgetwinsize(0)}))
            loop.add_signal_handler(signal.SIGTERM, channel.writer.transport.abort)
        channel.send({"command": command, "tty": terminal, "size": size})
        detach(lambda: _forward_input(channel, loop))
        async for message in channel.messages():
            if isinstance(message, str):
                ending = json.loads(message)
                if ending["message"]:
                    raise _FailedError(ending["message"])
                return int(ending["status"])
            # In a thread, since whoever reads this may first want to finish writing.
            if message[:1] in (b"\1", b"\2") and not await _write(message[0], message[1:]):
                return 128 + signal.SIGPIPE
    raise _FailedError("the connection ended before the command did")


def _restore(settings: list[int | list[bytes | int]]) -> None:
    with suppress(termios.error):  # it has hung up
        termios.tcsetattr(0, termios.TCSADRAIN, settings)


def _forward_input(channel: _Channel, loop: asyncio.AbstractEventLoop) -> None:
    async def forward(piece: bytes) -> None:
        channel.send(piece)
        await channel.writer.drain()

    piece = b"."
    while piece:
        try:
            select.select([0], [], [])  # rsync, for one, gives a descriptor that does not block
            piece = os.read(0, _PIECE)
        except OSError:
            piece = b""
        try:
            asyncio.run_coroutine_threadsafe(forward(piece), loop).result()
        except OSError:
            return


async def _write(descriptor: int, data: bytes) -> bool:
    """Returns False if nobody reads it any more."""

    def write(rest: bytes) -> bool:
        with suppress(OSError):
            while rest:
                select.select([], [descriptor], [])
                with suppress(BlockingIOError):
                    rest = rest[os.write(descriptor, rest) :]
        return not rest

    return await aside(lambda: write(data))


def main(arguments: list[str]) -> int:
    if "--" not in arguments[2:-1]:
        print(__doc__, file=sys.stderr)
        return _NO_CONNECTION
    (url, path, *flags), command = arguments[: arguments.index("--")], arguments[arguments.index("--") + 1 :]
    try:
        # The loop is left open, as the thread that reads the input may still use it.
        return asyncio.new_event_loop().run_until_complete(_run(url, path, command, "--tty" in flags))
    except (_FailedError, OSError, ProtocolError) as error:
        print(f"cannot run a command through the server at {url}: {str(error) or 'no answer'}", file=sys.stderr)
        return _NO_CONNECTION


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os._exit(main(sys.argv[1:]))
