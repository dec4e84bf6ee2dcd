"""Bounds the open connections, so that those which show no token can never keep out one that does."""

from __future__ import annotations

import asyncio
import resource
import socket
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

_SECONDS_FOR_THE_LAST_REPLY = 300.0  # which may still be on its way to a slow reader
_TURNS_TO_SETTLE = 8  # of the loop, by when it has begun the requests that had come, and closed what was dropped
_FILES_FOR_EACH = 2  # one for it, and one left for the database, the clouds and the playbooks


def most_connections(wanted: int) -> int:
    """Raises this process's limit on open files if need be, and returns how many connections that allows."""
    needed = wanted * _FILES_FOR_EACH
    soft, hard = (needed if each < 0 else each for each in resource.getrlimit(resource.RLIMIT_NOFILE))
    if soft < min(needed, hard):
        soft = min(needed, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    return min(wanted, soft // _FILES_FOR_EACH)


class _Connection(socket.socket):
    def __init__(self, accepted: socket.socket, peer: tuple[str, int], deadline: float) -> None:
        super().__init__(fileno=accepted.detach())
        self.peer, self.deadline = peer, deadline
        self.request: dict[str, Any] = {}  # the state of the one under way

    @property
    def is_open(self) -> bool:
        return self.fileno() >= 0

    @property
    def has_caller(self) -> bool:
        return "caller" in self.request

    @property
    def is_being_checked(self) -> bool:
        """Whether it has shown a token, and waits for the server."""
        return bool(self.request.get("is_being_checked"))

    def drop(self) -> None:
        """Ends it as its peer could have. Whoever has it open then closes it."""
        with suppress(OSError):
            self.shutdown(socket.SHUT_RDWR)


async def _settle() -> None:
    for _ in range(_TURNS_TO_SETTLE):
        await asyncio.sleep(0)


class Gate(socket.socket):
    """A listening socket that counts what it accepts, and so also covers a TLS handshake that never ends.

    A connection is safe while it has a request with a valid token. Any other has `patience` seconds to send one, and
    gives up its place to a newcomer if there is no room.
    """

    def __init__(self, bound: socket.socket) -> None:
        super().__init__(fileno=bound.detach())
        self.most, self.patience = 1000, 10.0
        self._connections: dict[tuple[str, int], _Connection] = {}
        self._is_full = asyncio.Event()

    def accept(self) -> tuple[socket.socket, Any]:
        if len(self._connections) >= self.most and len(self._open()) >= self.most:
            if all(each.has_caller for each in self._connections.values()):
                super().accept()[0].close()
            self._is_full.set()
            raise BlockingIOError  # so the loop asks again at its next turn
        accepted, address = super().accept()
        connection = _Connection(accepted, address[:2], time.monotonic() + self.patience)
        self._connections[connection.peer] = connection
        return connection, address

    def _open(self) -> list[_Connection]:
        self._connections = {peer: each for peer, each in self._connections.items() if each.is_open}
        return list(self._connections.values())

    async def keep_room(self) -> None:
        """Runs until cancelled, on the loop that accepts."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(self.patience / 4, 1.0)):
                    await self._is_full.wait()
            known = self._open()
            await _settle()
            strangers = [each for each in known if each.is_open and not each.has_caller]
            idle = [each for each in strangers if not each.is_being_checked]
            late = [each for each in idle if each.deadline < time.monotonic()]
            # Those being checked go only if they are a flood themselves.
            spare = strangers if len(strangers) - len(idle) > self.most // 2 else idle
            for each in late + (self._first_to_go(spare) if self._is_full.is_set() else []):
                each.drop()
            await _settle()
            self._is_full.clear()

    def _first_to_go(self, strangers: list[_Connection]) -> list[_Connection]:
        """Returns the oldest of the address that has the most. Several, so that a flood costs few turns."""
        crowded = [address for address, _ in Counter(each.peer[0] for each in strangers).most_common(1)]
        return [each for each in strangers if each.peer[0] in crowded][: self.most // 16 + 1]

    def watching(self, app: ASGIApp) -> ASGIApp:
        """Returns the application, such that the gate learns which connections have a caller."""

        async def watched(scope: Scope, receive: Receive, send: Send) -> None:
            connection = self._connections.get(tuple(scope.get("client") or ()))
            if connection is None:  # it has closed already
                await app(scope, receive, send)
                return
            connection.request = state = scope.setdefault("state", {})
            try:
                await app(scope, receive, send)
            finally:
                seconds = _SECONDS_FOR_THE_LAST_REPLY if "caller" in state else self.patience
                connection.deadline = time.monotonic() + seconds
                if connection.request is state:  # else the next has begun
                    connection.request = {}

        return watched
