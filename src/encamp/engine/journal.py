"""One environment's records in memory, and their way to the store."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable, Collection, Mapping

from encamp.engine.cloud import Clock
from encamp.engine.excerpt import Excerpt
from encamp.model import LAST_OUTPUT, OUTPUT, Event
from encamp.records import EnvironmentRecord, Record
from encamp.store.store import Batch, Store
from encamp.text import Lines, Redactor

Listener = Callable[[Event], None]

_LAZY_SECONDS = 0.1
_LAST_LINES, _LAST_COLUMNS = 30, 2000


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
        self.shows_output = False  # what steps print goes to the listener too
        self.longest_log = 16 * 2**20
        self._unshown: dict[str, Lines] = {}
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

    def show(self, event: Event) -> None:
        """Passes on an event that another environment has stored."""
        self._listener(event)

    def log(self, key: str, hosts: list[str], printed: bytes, *, is_shown: bool = True) -> None:
        """Adds to a step's output. What it prints in this command takes the place of what it did in any before."""
        step = key.partition(".")[2]
        if step not in self._logs:
            self._logs[step] = Excerpt(self.longest_log)
            self.environment.logged[step] = hosts
            self.save_environment()
        self._logs[step].add(printed)
        if not self._logged:  # each is written whole, so a long one is written seldom
            asyncio.get_running_loop().call_later(1 + len(self._logs[step]) / 2**20, self._flush_logs)
        self._logged[step] = self._clock()
        if self.shows_output and is_shown:  # by whole lines, since half of a secret would not be recognised and hidden
            self._unshown.setdefault(key, Lines(functools.partial(self._show, key))).add(printed)

    def _show(self, key: str, lines: list[bytes]) -> None:
        self.say(key, OUTPUT, b"\n".join(lines).decode(errors="replace"))

    def show_end_of_log(self, key: str) -> None:
        """Shows the last lines of a step that has failed, unless all of its output has been shown."""
        log = None if self.shows_output else self._logs.get(key.partition(".")[2])
        lines = self.hide.message(str(log or "")).strip().splitlines()[-_LAST_LINES:]
        if lines:
            self.say(key, LAST_OUTPUT, "\n".join(line[:_LAST_COLUMNS] for line in lines))

    def keep(self, name: str, content: bytes) -> None:
        """Stores something beside the steps' output, which outlasts `down` as that does."""
        self._batch.logs[name] = (self._clock(), content)
        self._flush_soon()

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
            self._batch.logs[step] = (time, self.hide.message(str(self._logs[step])).encode())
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
