"""Holds Temporal to what the store says, which is why losing its history loses nothing."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Hashable

from encamp.engine.pacing import together
from encamp.errors import OperationError
from encamp.server.scale_out.scheduler import TemporalScheduler
from encamp.server.scale_out.workflow import Name
from encamp.server.server import SERVER, Server, log
from encamp.store.queue import QUEUED

_SECONDS_BETWEEN_SCANS = 2.0
_SECONDS_BETWEEN_ROLL_CALLS = 6.0
_SECONDS_BEFORE_A_REMINDER = 10.0
_SECONDS_BETWEEN_REMINDERS = 300.0
_SECONDS_TO_BE_LISTED = 30.0
_CALLS_AT_ONCE = 4

Key = tuple[str, str]


class Scanner:
    """Every worker has one, and the one that holds the lock does the work.

    A Temporal that is overloaded looks much like one that has forgotten. So each call that succeeds is
    remembered, and few are made at once.
    """

    def __init__(self, server: Server, scheduler: TemporalScheduler) -> None:
        self._server, self._scheduler = server, scheduler
        self._seen: dict[Key, Hashable] = {}
        self._busy: set[Key] = set()
        self._remind_at: dict[Key, float] = {}
        self._listed_by: dict[Key, float] = {}
        self._roll_call_at = 0.0
        self._slots = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def run(self) -> None:
        lock, leading = self._server.store.lock(SERVER, "scanner", "duty"), False
        try:
            while True:
                try:
                    leading = leading or lock.acquire("encamp worker")
                    if leading:
                        await self._scan()
                except OperationError as error:
                    log.warning("cannot look for forgotten work: %s", error)
                await asyncio.sleep(_SECONDS_BETWEEN_SCANS)
        finally:
            lock.release()

    async def _scan(self) -> None:
        now = time.monotonic()
        unfinished = self._server.queue.unfinished()
        live: dict[Key, Hashable] = dict(self._server.store.epochs())
        busy = {(owner, name) for owner, name, _ in unfinished}

        # A command that was run on the database directly tells nobody. An operation sets its own timer.
        driven, self._busy = busy | self._busy, busy
        known = {**self._seen, **{key: live.get(key) for key in driven}}
        self._seen = {key: known[key] for key in live.keys() & known.keys()}
        changed = {key for key in live if live[key] != self._seen.get(key)}

        # The server that took an operation may have died before it could say so.
        queued = ((owner, name) for owner, name, status in unfinished if status == QUEUED)
        self._remind_at = {key: self._remind_at.get(key, now + _SECONDS_BEFORE_A_REMINDER) for key in queued}
        waiting = {key for key, when in self._remind_at.items() if when <= now}

        await together(self._wake(key, live.get(key)) for key in changed | waiting)
        if now >= self._roll_call_at:
            await self._call_the_roll(live.keys() | busy)
            self._roll_call_at = time.monotonic() + _SECONDS_BETWEEN_ROLL_CALLS

    async def _wake(self, key: Key, state: Hashable) -> None:
        async with self._slots:
            await self._scheduler.send(Name(*key))
        self._seen[key], self._remind_at[key] = state, time.monotonic() + _SECONDS_BETWEEN_REMINDERS

    async def _call_the_roll(self, wanted: set[Key]) -> None:
        running, now = await self._scheduler.running(), time.monotonic()
        missing = {key for key in wanted if self._scheduler.workflow_id(Name(*key)) not in running}
        self._listed_by = {key: when for key, when in self._listed_by.items() if key in missing and when > now}
        await together(self._start(key) for key in missing - self._listed_by.keys())

    async def _start(self, key: Key) -> None:
        async with self._slots:
            if not await self._scheduler.send(Name(*key), only_if_missing=True):
                self._listed_by[key] = time.monotonic() + _SECONDS_TO_BE_LISTED
