"""Holds Temporal to what the store says, which is why losing its history loses nothing."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Hashable

from encamp.engine.pacing import together
from encamp.errors import OperationError
from encamp.server.scale_out.waking import TemporalWaker
from encamp.server.scale_out.workflow import Name
from encamp.server.team import SERVER, Team, log
from encamp.store.requests import QUEUED

_SECONDS_BETWEEN_SCANS = 2.0
_SECONDS_BETWEEN_ROLL_CALLS = 6.0
_SECONDS_BETWEEN_REMINDERS = 30.0

Key = tuple[str, str]


class Scanner:
    """Every worker has one, and the one that holds the lock does the work."""

    def __init__(self, team: Team, waker: TemporalWaker) -> None:
        self._team, self._waker = team, waker
        self._seen: dict[Key, Hashable] = {}
        self._reminders: dict[Key, float] = {}
        self._next_roll_call = 0.0

    async def run(self) -> None:
        lock, leading = self._team.store.lock(SERVER, "scanner", "duty"), False
        try:
            while True:
                try:
                    if leading := leading or lock.acquire("encamp worker"):
                        await self._scan()
                except OperationError as error:
                    log.warning("cannot look for forgotten work: %s", error)
                await asyncio.sleep(_SECONDS_BETWEEN_SCANS)
        finally:
            lock.release()

    async def _scan(self) -> None:
        team, now = self._team, time.monotonic()
        live: dict[Key, Hashable] = dict(team.books.epochs())
        unfinished = team.requests.unfinished()
        busy = {(owner, name) for owner, name, _ in unfinished}
        queued = {(owner, name) for owner, name, status in unfinished if status == QUEUED}
        # A command that was run on the database directly tells nobody.
        changed = {key for key in live.keys() | self._seen.keys() if live.get(key) != self._seen.get(key)} - busy
        # The server that took an operation may have died before it could say so.
        waiting = {key for key in queued if self._reminders.get(key, float("inf")) <= now}
        lost: set[Key] = set()
        if roll_call := now >= self._next_roll_call:
            running = await self._waker.running()
            lost = {key for key in live.keys() | busy if self._waker.workflow_id(Name(*key)) not in running}
        await together(self._waker.send(Name(*key)) for key in changed | waiting | lost)

        # Only now, so that a scan which fails is made again.
        self._seen = {key: value for key, value in live.items() if key not in busy}
        self._reminders = {
            key: now + _SECONDS_BETWEEN_REMINDERS if key in waiting else self._reminders.get(key, now) for key in queued
        }
        if roll_call:
            self._next_roll_call = now + _SECONDS_BETWEEN_ROLL_CALLS
