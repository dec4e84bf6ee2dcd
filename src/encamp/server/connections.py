"""Bounds the open connections, so that those which show no token can never keep out one that does."""

from __future__ import annotations

import asyncio
import re
import resource
import socket
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

from encamp.engine.pacing import cancel
from encamp.server.server import log

_Peer = tuple[str, int]
_Sender = tuple[str, bytes]
"""An address, and the token that it shows, unless TLS hides that."""

_AUTHORIZATION = re.compile(rb"^authorization:.*", re.IGNORECASE | re.MULTILINE)
_SECONDS_IN_LINE = 0.003  # for each connection that is ahead. That is less than a request takes
_ACCEPTS_IN_A_TURN = 32  # of the loop, which has requests to answer too
_LONGEST_HEAD = 2**12  # that is waited for here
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
    def __init__(
        self, accepted: socket.socket, peer: _Peer, deadline: float, on_close: Callable[[_Connection], None]
    ) -> None:
        super().__init__(accepted.family, accepted.type, accepted.proto, accepted.detach())
        self.peer, self.deadline, self._on_close = peer, deadline, on_close
        self.request: dict[str, Any] = {}  # the state of the one under way
        self.come = -1  # how many bytes of its first request had come at the last look
        self.sender: _Sender = (peer[0], b"")
        self.lined_up = 0.0  # when

    def close(self) -> None:
        self._on_close(self)
        super().close()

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


class Acceptor:
    """Accepts connections and counts them, and so also covers a TLS handshake that never ends.

    A connection is safe while it has a request with a valid token. Any other has `patience` seconds to send one, and
    gives up its place to a newcomer if there is no room. It is parked, which costs next to nothing, until its first
    headers are whole, and only then given to `serve`. Those that one sender opens at once wait in a line, so that they
    hold up no other's.
    """

    def __init__(
        self, listening: socket.socket, most: int, patience: float, serve: Callable[[socket.socket], Awaitable[object]]
    ) -> None:
        self._listening, self.most, self.patience, self._serve = listening, most, patience, serve
        self._connections: dict[_Peer, _Connection] = {}
        self._parked: dict[str, dict[_Connection, None]] = {}  # by address, the oldest first
        self._lines: dict[_Sender, dict[_Connection, None]] = {}
        self._starting: set[asyncio.Task[None]] = set()
        self._is_full = asyncio.Event()

    async def run(self) -> None:
        """Runs until cancelled, and then closes the listening socket."""
        self._listening.setblocking(False)
        try:
            await self._keep_room()
        finally:
            asyncio.get_running_loop().remove_reader(self._listening)
            self._listening.close()
            for each in [each for waiting in self._waiting() for each in waiting]:
                each.close()
            await cancel(self._starting)

    def _waiting(self) -> list[dict[_Connection, None]]:
        return [*self._parked.values(), *self._lines.values()]

    def _accept(self) -> None:
        try:
            for _ in range(_ACCEPTS_IN_A_TURN):
                if len(self._connections) >= self.most and not self._make_room():
                    return
                accepted, address = self._listening.accept()
                connection = _Connection(accepted, address[:2], time.monotonic() + self.patience, self._forget)
                self._connections[connection.peer] = connection
                self._look_at(connection)
        except (BlockingIOError, ConnectionError):
            pass
        except OSError as error:  # such as no more files. `_keep_room` listens again
            log.warning("cannot accept a connection: %s", error.strerror)
            asyncio.get_running_loop().remove_reader(self._listening)

    def _make_room(self) -> bool:
        """Returns False if that takes some turns of the loop, or cannot be done."""
        flood = max(self._waiting(), key=len, default={})
        if len(flood) > self.most // 4:
            next(iter(flood)).close()
            return True
        if all(each.has_caller for each in self._connections.values()):
            self._listening.accept()[0].close()
        self._is_full.set()
        return False

    def _look_at(self, connection: _Connection) -> None:
        """Serves, parks or closes it. Nothing is read, so the kernel is told to call again only when there is more."""
        head = b""
        with suppress(OSError):
            head = connection.recv(_LONGEST_HEAD, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        is_new, has_grown, connection.come = connection.come < 0, len(head) > connection.come, len(head)
        # What starts with no letter is TLS, or will be refused.
        if b"\n\r\n" in head or b"\n\n" in head or len(head) == _LONGEST_HEAD or (head and not head[:1].isalpha()):
            self._unpark(connection)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
            self._line_up(connection, head)
        elif has_grown:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, len(head) + 1)
            if is_new:
                self._parked.setdefault(connection.peer[0], {})[connection] = None
                asyncio.get_running_loop().add_reader(connection.fileno(), self._look_at, connection)
        else:  # it has ended
            connection.close()

    def _line_up(self, connection: _Connection, head: bytes) -> None:
        sender = connection.sender = (connection.peer[0], b"".join(_AUTHORIZATION.findall(head)))
        connection.lined_up = time.monotonic()
        is_first = sender not in self._lines
        self._lines.setdefault(sender, {})[connection] = None
        if is_first:
            self._serve_next(sender)

    def _serve_next(self, sender: _Sender) -> None:
        loop, line = asyncio.get_running_loop(), self._lines[sender]
        if not line:
            del self._lines[sender]
            return
        connection = next(iter(line))
        del line[connection]
        connection.deadline += time.monotonic() - connection.lined_up  # over TLS it could show no token meanwhile
        task = loop.create_task(self._start(connection))
        self._starting.add(task)
        task.add_done_callback(self._starting.discard)
        loop.call_later(_SECONDS_IN_LINE, self._serve_next, sender)

    async def _start(self, connection: _Connection) -> None:
        try:
            await self._serve(connection)
        except OSError:  # a TLS handshake has failed
            connection.close()

    def _unpark(self, connection: _Connection) -> None:
        parked = self._parked.get(connection.peer[0], {})
        if connection in parked:
            asyncio.get_running_loop().remove_reader(connection.fileno())
            del parked[connection]
            if not parked:
                del self._parked[connection.peer[0]]

    def _forget(self, connection: _Connection) -> None:
        self._unpark(connection)
        self._lines.get(connection.sender, {}).pop(connection, None)
        if self._connections.get(connection.peer) is connection:
            del self._connections[connection.peer]

    async def _keep_room(self) -> None:
        while True:
            asyncio.get_running_loop().add_reader(self._listening, self._accept)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(self.patience / 4, 1.0)):
                    await self._is_full.wait()
            known = [each for each in self._connections.values() if each not in self._lines.get(each.sender, ())]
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
        """Returns the application, such that the acceptor learns which connections have a caller."""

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
