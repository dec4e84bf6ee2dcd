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
        self.is_dropped = False

    @property
    def is_open(self) -> bool:
        return self.fileno() >= 0

    @property
    def has_caller(self) -> bool:
        return "caller" in self.request

    def drop(self) -> None:
        """Ends it as its peer could have. Whoever has it open then closes it."""
        self.is_dropped = True
        with suppress(OSError):
            self.shutdown(socket.SHUT_RDWR)


class Gate(socket.socket):
    """A listening socket that counts what it accepts, and so also covers a TLS handshake that never ends.

    A connection is safe while it has a request with a valid token. Any other has `patience` seconds to send one, and
    gives up its place to a newcomer if there is no room.
    """

    def __init__(self, bound: socket.socket) -> None:
        super().__init__(fileno=bound.detach())
        self.most, self.patience = 1000, 10.0
        self._connections: dict[tuple[str, int], _Connection] = {}

    def accept(self) -> tuple[socket.socket, Any]:
        if len(self._connections) >= self.most:
            self._make_room()
        accepted, address = super().accept()
        connection = _Connection(accepted, address[:2], time.monotonic() + self.patience)
        self._connections[connection.peer] = connection
        return connection, address

    def _make_room(self) -> None:
        """Returns if there is room. BlockingIOError has the loop ask again at its next turn."""
        if len(self._open()) < self.most:
            return
        strangers = [each for each in self._connections.values() if not each.has_caller]
        if not strangers:
            super().accept()[0].close()
        elif not any(each.is_dropped for each in strangers):
            [(crowded, _)] = Counter(each.peer[0] for each in strangers).most_common(1)
            next(each for each in strangers if each.peer[0] == crowded).drop()  # the oldest
        raise BlockingIOError

    def _open(self) -> list[_Connection]:
        self._connections = {peer: each for peer, each in self._connections.items() if each.is_open}
        return list(self._connections.values())

    async def drop_the_slow(self) -> None:
        """Runs until cancelled, on the loop that accepts."""
        while True:
            await asyncio.sleep(min(self.patience / 4, 1.0))
            for each in self._open():
                if not each.has_caller and each.deadline < time.monotonic():
                    each.drop()

    def watching(self, app: ASGIApp) -> ASGIApp:
        """Returns the application, such that the gate learns which connections have a caller."""

        async def watched(scope: Scope, receive: Receive, send: Send) -> None:
            connection = self._connections.get(tuple(scope.get("client") or ()))
            if connection is None:  # it has closed already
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
