"""Runs a command on a machine with `connection: exec`, and carries its streams over a WebSocket.

The provider's program runs here, so its credentials stay here. docs/server.md has the messages.
"""

from __future__ import annotations

import asyncio
import json
import os
import signal
import termios
import tty
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from starlette.websockets import WebSocket, WebSocketDisconnect

from encamp.engine.pacing import cancel
from encamp.errors import EncampError, InputError, OperationError
from encamp.server.caller import Caller
from encamp.server.room import CrowdedError
from encamp.ssh.remote import NO_CONNECTION, as_argument
from encamp.store.database import UnavailableError

M = TypeVar("M", bound=BaseModel)

_STDOUT, _STDERR = b"\1", b"\2"
_PIECE = 2**16
_SECONDS_BETWEEN_SIGNS_OF_LIFE = 5.0
_SECONDS_TO_END = 5.0

_Cells = Annotated[int, Field(ge=0, lt=2**16)]


class _Window(BaseModel):
    model_config = ConfigDict(extra="forbid")

    size: tuple[_Cells, _Cells] | None = None  # rows and columns


class _Start(_Window):
    command: list[str] = Field(min_length=1, fail_fast=True)
    tty: bool = False


class _Input:
    """The program's input: a pipe, or a terminal from which it learns the window's size."""

    def __init__(self, size: tuple[int, int] | None) -> None:
        self._is_terminal = size is not None
        theirs, ours = os.openpty()[::-1] if size else os.pipe()
        self.theirs, self._ours = os.fdopen(theirs, "rb", 0), os.fdopen(ours, "wb", 0)
        os.set_blocking(ours, False)
        if size:
            tty.setraw(theirs)  # or what is typed before the program is ready would be changed
            self.resize(size)

    def resize(self, size: tuple[int, int] | None) -> None:
        if self._is_terminal and size:
            termios.tcsetwinsize(self._ours, size)

    async def write(self, data: bytes) -> None:
        """Writing nothing ends it, unless that would be a terminal's hang-up."""
        if not data and not self._is_terminal:
            self._ours.close()
        with suppress(OSError):  # the command need not read it all
            while data and not self._ours.closed:
                data = data[self._ours.write(data) or 0 :]
                if data:
                    await self._writable()

    async def _writable(self) -> None:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        loop.add_writer(self._ours, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_writer(self._ours)

    def close(self) -> None:
        self.theirs.close()
        self._ours.close()


class Session:
    def __init__(self, socket: WebSocket, caller: Caller, name: str) -> None:
        self._socket, self._caller, self._name = socket, caller, name

    async def carry(self, bridge: Sequence[str]) -> None:
        """Returns once the command has ended, or the caller has gone, which ends the program."""
        with suppress(WebSocketDisconnect):
            await self._socket.accept()
            try:
                await self._end(await self._run(bridge))
            except EncampError as error:
                with suppress(TimeoutError):  # or a revoked token would keep its place by reading nothing
                    async with asyncio.timeout(_SECONDS_TO_END):
                        await self._end(NO_CONNECTION, str(error))

    async def _end(self, status: int, message: str = "") -> None:
        await self._socket.send_json({"status": status, "message": message})
        await self._socket.close()

    async def _run(self, bridge: Sequence[str]) -> int:
        try:
            async with asyncio.timeout(self._caller.server.settings.capacity.patience):
                start = _read(_Start, await self._receive())
        except TimeoutError:
            raise InputError("no command has come; send it as the first message") from None
        words = [*bridge, *(["--tty"] if start.tty else []), "--", *start.command]
        stdin, pipe = _Input(start.size if start.tty else None), asyncio.subprocess.PIPE
        try:
            try:
                process = await asyncio.create_subprocess_exec(
                    *map(as_argument, words), stdin=stdin.theirs, stdout=pipe, stderr=pipe, start_new_session=True
                )
            except (OSError, ValueError) as error:
                raise OperationError(f"the server cannot run it: {getattr(error, 'strerror', error)}") from None
            stdin.theirs.close()
            return await self._attend(process, stdin)
        finally:
            stdin.close()

    async def _attend(self, process: asyncio.subprocess.Process, stdin: _Input) -> int:
        outputs = [self._send_all(_STDOUT, process.stdout), self._send_all(_STDERR, process.stderr)]
        tasks = [asyncio.create_task(each) for each in (*outputs, process.wait())]
        endless = [asyncio.create_task(each) for each in (self._feed(process, stdin), self._watch(), self._beat())]
        try:
            while under_way := [each for each in tasks if not each.done()]:
                for ended in (await asyncio.wait([*under_way, *endless], return_when=asyncio.FIRST_COMPLETED))[0]:
                    ended.result()
            status = await process.wait()
            return status if status >= 0 else NO_CONNECTION
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
        finally:
            await cancel([*tasks, *endless])
            with suppress(TimeoutError):  # its pipes close only once they are empty
                async with asyncio.timeout(_SECONDS_TO_END):
                    await process.communicate()

    async def _send_all(self, stream: bytes, reader: asyncio.StreamReader | None) -> None:
        assert reader
        while piece := await reader.read(_PIECE):
            await self._socket.send_bytes(stream + piece)

    async def _feed(self, process: asyncio.subprocess.Process, stdin: _Input) -> None:
        while True:
            message = await self._receive()
            if isinstance(message, bytes):
                await stdin.write(message)
            else:
                stdin.resize(_read(_Window, message).size)
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGWINCH)
            await asyncio.sleep(0)  # many small messages may have come at once

    async def _watch(self) -> None:
        """Raises once the token is no longer valid. It sends nothing, as that waits for the caller to read."""
        caller, seen = self._caller, [object()]
        key = (caller.owner, self._name, caller.identity.token)
        while True:
            mark = await caller.server.followed.until(key, lambda now: now != seen[0], _SECONDS_BETWEEN_SIGNS_OF_LIFE)
            seen[0] = mark or seen[0]
            with suppress(CrowdedError, UnavailableError):
                await caller.read(caller.server.check_token, caller.identity.token)

    async def _beat(self) -> None:
        """Sends signs of life, and so raises if the caller has gone while its input was held up."""
        while True:
            await self._socket.send_bytes(b"")
            await asyncio.sleep(_SECONDS_BETWEEN_SIGNS_OF_LIFE)

    async def _receive(self) -> str | bytes:
        message = await self._socket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        return str(message["text"]) if message.get("bytes") is None else bytes(message["bytes"])


def _read(shape: type[M], message: str | bytes) -> M:
    try:
        return shape.model_validate(json.loads(message))  # pydantic's own parser refuses what stands for no UTF-8
    except (ValueError, RecursionError):
        raise InputError(
            f"that message is not valid; send a JSON object with {', '.join(shape.model_fields)}"
        ) from None
