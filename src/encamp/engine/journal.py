"""One environment's records in memory, and their way to the store."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Mapping

from encamp.engine.cloud import Clock
from encamp.engine.excerpt import Excerpt
from encamp.model import Event
from encamp.records import EnvironmentRecord, Record
from encamp.store.store import Batch, Store
from encamp.text import Redactor

Listener = Callable[[Event], None]

_LAZY_SECONDS = 0.1
_SECONDS_BETWEEN_LOGS = 1.0  # each is written whole


class Journal:
    """Changes made in one turn of the event loop share a transaction.

    Nothing is stored before `claim`, so `plan` and a refused `up` leave no trace.
    """

    def __init__(self, store: Store, environment: EnvironmentRecord, clock: Clock, listener: Listener) -> None:
        self.store, self.environment = store, environment
        self.records = store.records(environment.id) if environment.epoch else {}
        self.hide = Redactor(environment.secrets)
        self._clock, self._listener = clock, listener
        self._batch = Batch()
        self.claimed = False
        self._committed: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._logs: dict[str, Excerpt] = {}
        self._logged: dict[str, float] = {}  # when each step last printed, if that is since the last flush
        self._held_by: dict[str, dict[str, None]] = {}  # only grows, so `holders` checks what it reads
        for record in self.records.values():
            self._index(record)

    def claim(self) -> None:
        self.store.claim(self.environment)
        self.claimed = True
        self.save_environment()
        self.flush()

    def save_environment(self, status: str | None = None, message: str = "") -> None:
        if status:
            self.environment.status, self.environment.message = status, self.hide.message(message)
            self.say("", status, message, "error" if status == "failed" else "info")
        self.environment.updated = self._clock()
        self._batch.environment = True
        self._flush_soon()

    def save_files(self, contents: Mapping[str, bytes], keep: Collection[str] | None = None) -> None:
        self._batch.files.update(contents)
        self._batch.keep_files = keep

    def save(self, record: Record, state: str | None = None, message: str = "", level: str = "info") -> None:
        if state:
            record.state, record.message = state, message and self.hide.message(message)
            self.say(record.key, state, message, level)
        self.records[record.key] = self._batch.records[record.key] = record
        self._index(record)
        self._flush_soon()

    def holders(self, key: str) -> list[Record]:
        """The records that use `key` or are part of it."""
        records = filter(None, map(self.records.get, self._held_by.get(key, ())))
        return [record for record in records if key in record.holds]

    def _index(self, record: Record) -> None:
        for key in record.holds:
            self._held_by.setdefault(key, {})[record.key] = None

    def forget(self, record: Record) -> None:
        del self.records[record.key]
        self._batch.records[record.key] = None
        self._flush_soon()

    def say(self, key: str, status: str, message: str = "", level: str = "progress") -> None:
        event = Event(self._clock(), key, str(status), message and self.hide.message(message), level)
        if level != "progress":
            self._batch.events.append(event)
            self._flush_soon()
        self._listener(event)

    def log(self, step: str, printed: bytes) -> None:
        """Adds to a step's output. What it prints in this command takes the place of what it did in any before."""
        self._logs.setdefault(step, Excerpt()).add(printed)
        if not self._logged:
            asyncio.get_running_loop().call_later(_SECONDS_BETWEEN_LOGS, self._flush_logs)
        self._logged[step] = self._clock()

    def _flush_logs(self) -> None:
        if self._logged:
            self._flush_for_waiters()

    async def commit(self) -> None:
        """Returns once everything saved so far is on disk."""
        if self._committed is None:
            loop = asyncio.get_running_loop()
            self._committed = loop.create_future()
            loop.call_soon(self._flush_for_waiters)
        await asyncio.shield(self._committed)

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._logged:
            step, time = self._logged.popitem()
            self._batch.logs[step] = (time, self.hide.message(str(self._logs[step])))
        if self.claimed and self._batch != Batch():
            self.store.write(self.environment, self._batch)
            self._batch = Batch()

    def _flush_soon(self) -> None:
        if self._timer is None and self.claimed:
            self._timer = asyncio.get_running_loop().call_later(_LAZY_SECONDS, self._flush_for_waiters)

    def _flush_for_waiters(self) -> None:
        committed, self._committed = self._committed, None
        try:
            self.flush()
        except Exception as error:
            # With nobody waiting, the batch stays, and the next commit meets the same error.
            if committed:
                committed.set_exception(error)
                committed.exception()
        else:
            if committed:
                committed.set_result(None)
