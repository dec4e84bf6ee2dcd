"""Calls `run_pending` when an environment has work, or its time has come."""

from __future__ import annotations

import asyncio
from collections.abc import Hashable
from contextlib import suppress
from contextvars import Context
from typing import Protocol, Self

from encamp.engine.pacing import cancel
from encamp.errors import OperationError
from encamp.server.runner import run_pending
from encamp.server.server import Server, log

_SECONDS_BETWEEN_SCANS = 2.0
_SECONDS_AFTER_A_FAILURE = 5.0

Key = tuple[str, str]


class Scheduler(Protocol):
    async def wake(self, owner: str, name: str) -> None:
        """Sees to it that `run_pending` starts for this environment after this call. Returns at once."""

    async def __aenter__(self) -> Self: ...

    async def __aexit__(self, *exception: object) -> None: ...


class InProcessScheduler:
    """A task for each environment that has work. One that only waits costs a number in a dictionary and a timer."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._running: dict[Key, asyncio.Task[None]] = {}
        self._again: set[Key] = set()
        self._timers: dict[Key, tuple[float, asyncio.TimerHandle]] = {}

    async def __aenter__(self) -> Self:
        self._scanning = asyncio.create_task(self._scan())
        return self

    async def __aexit__(self, *exception: object) -> None:
        for _, timer in self._timers.values():
            timer.cancel()
        await cancel([self._scanning, *self._running.values()])

    async def wake(self, owner: str, name: str) -> None:
        self._wake((owner, name))

    def _wake(self, key: Key) -> None:
        self._again.add(key)
        if key in self._timers:
            self._timers.pop(key)[1].cancel()
        if key not in self._running:
            self._running[key] = asyncio.create_task(self._run(key), context=Context())  # not the request's

    async def _run(self, key: Key) -> None:
        when = None
        try:
            while key in self._again:
                self._again.remove(key)
                when = await run_pending(self._server, *key)
        except Exception:
            log.exception("cannot work on %s of %s", key[1], key[0])
            when = self._server.clock() + _SECONDS_AFTER_A_FAILURE
        finally:
            del self._running[key]
        if when is not None:
            timer = asyncio.get_running_loop().call_later(when - self._server.clock(), self._wake, key)
            self._timers[key] = (when, timer)

    async def _scan(self) -> None:
        """Finds what was there at the start, what other processes have changed, and timers that slept too long."""
        seen: dict[Key, Hashable] = {}
        while True:
            with suppress(OperationError):  # the database is away, which every request reports
                now: dict[Key, Hashable] = dict(self._server.store.epochs())
                changed = {key for key in now.keys() | seen.keys() if now.get(key) != seen.get(key)}
                asked = {(owner, name) for owner, name, _ in self._server.queue.unfinished()}
                late = {key for key, (when, _) in self._timers.items() if when <= self._server.clock()}
                seen = now
                for key in changed | late | (asked - self._running.keys()):
                    self._wake(key)
                    await asyncio.sleep(0)
            await asyncio.sleep(_SECONDS_BETWEEN_SCANS)
