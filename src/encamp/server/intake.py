"""Holds a request's body to the limits as it arrives, before anything parses it."""

from __future__ import annotations

import asyncio
from contextlib import AsyncExitStack

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive

from encamp.server.room import CrowdedError
from encamp.server.server import Identity, Server
from encamp.spec import tree, unpacking

_LARGEST_UPLOAD = unpacking.MAX_PACKED * 4 // 3 + 3 * tree.MAX_BYTES  # base64, the file, and its variables
_LARGEST_OTHER = 2**20  # outside the API, where no token has been shown yet
_SMALL = 2**16  # needs no room
_SECONDS_OF_SILENCE = 60.0


class ValueCounter:
    """Counts the values in JSON that comes in pieces. Parsing one costs a hundred times its two bytes of text."""

    def __init__(self) -> None:
        self.count = 0
        self._in_text, self._rest = False, b""

    def take(self, piece: bytes) -> None:
        piece = (self._rest + piece).replace(b"\\\\", b"")
        self._rest = b"\\" if piece.endswith(b"\\") else b""
        parts = piece.replace(b'\\"', b"").split(b'"')
        # NUL means UTF-16 or UTF-32, which the parser takes too, and whose quotes cannot be told by their bytes.
        outside = piece if b"\0" in piece else b"".join(parts[int(self._in_text) :: 2])
        self._in_text ^= len(parts) % 2 == 0
        self.count += sum(map(outside.count, (b",", b"[", b"{")))


class Intake:
    """Stands in for a request's `receive`. The room that a large body takes is given back when `held` closes."""

    def __init__(
        self, server: Server, caller: Identity | None, headers: Headers, receive: Receive, held: AsyncExitStack
    ) -> None:
        self._server, self._caller, self._receive, self._held = server, caller, receive, held
        self._most = _LARGEST_UPLOAD if caller else _LARGEST_OTHER
        self._claimed = int(headers.get("content-length") or 0)
        self._size, self._values, self._is_whole = 0, ValueCounter(), False
        if self._claimed > self._most:
            raise unpacking.TooLargeError(self._too_large)

    @property
    def _too_large(self) -> str:
        return f"the request is over the limit of {self._most // 2**20} MiB; a bundle may have 64 MiB packed"

    async def __call__(self) -> Message:
        """Refuses with HTTPException, the one kind that FastAPI lets out of its reading of a body."""
        if self._is_whole:
            return await self._receive()
        try:
            async with asyncio.timeout(_SECONDS_OF_SILENCE):
                message = await self._receive()
            self._is_whole = not message.get("more_body")
            await self._count(message.get("body", b""))
        except TimeoutError:
            raise HTTPException(408, "the rest of the request has not come; send it again") from None
        except CrowdedError as error:
            raise HTTPException(503, str(error), {"Retry-After": "2"}) from None
        return message

    async def _count(self, piece: bytes) -> None:
        capacity, caller = self._server.settings.capacity, self._caller
        was_small, self._size = self._size <= _SMALL, self._size + len(piece)
        if self._size > self._most:
            raise HTTPException(413, self._too_large)
        if not (caller and caller.admin):  # who may import a whole pool
            self._values.take(piece)
        if self._values.count > capacity.values:
            fix = "move the data to a file, or ask the operator to raise `capacity.values`"
            raise HTTPException(413, f"the request is over the limit of {capacity.values:,} JSON values; {fix}")
        if caller and was_small and self._size > _SMALL:
            room = self._server.receiving.taken(caller.owner, self._claimed or self._most, capacity.patience)
            await self._held.enter_async_context(room)
