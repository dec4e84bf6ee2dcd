"""Between running operations and the store: their progress goes out, and cancellations come in."""

from __future__ import annotations

import asyncio
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import Context
from dataclasses import dataclass, field

from encamp.engine.cloud import Clock
from encamp.engine.pacing import cancel
from encamp.errors import OperationError
from encamp.model import Event
from encamp.server.lookout import Lookout
from encamp.service.commands import all_commands
from encamp.store.queue import Queue, QueuedOperation

_SECONDS = 0.1
_LEAST_EVENT = 80  # what a row costs beside its message
OUTLAST_EXPIRY = [action for action, command in all_commands().items() if not command.stops_at_expiry]

log = logging.getLogger("encamp.server")


@dataclass
class Attempt:
    """One try at an operation, in this process."""

    operation: QueuedOperation
    room: int  # characters of progress that may still be kept
    events: list[Event] = field(default_factory=list)  # not stored yet
    cancelled: bool | None = None  # once interrupted: by its caller, or else by its environment's end
    _stop: Callable[[], object] = lambda: None

    def interrupt_with(self, stop: Callable[[], object]) -> None:
        """Says how to stop the work, and does so at once if that was asked for already."""
        self._stop = stop
        if self.cancelled is not None:
            stop()

    def interrupt(self, *, cancelled: bool) -> None:
        self.cancelled = cancelled
        self._stop()

    def listen(self, event: Event) -> None:
        """Keeps an event for the store. Once there is no room, passing progress is dropped."""
        had_room, self.room = self.room >= 0, self.room - len(event.message) - _LEAST_EVENT
        if self.room >= 0 or event.level != "progress":
            self.events.append(event)
        if had_room and self.room < 0:
            said = "the progress is over the server's limit, `capacity.progress`, so the rest is left out"
            self.events.append(Event(event.time, event.resource, "warning", said, "warning"))


class Relay:
    """One write and one read at each beat serve all the operations that this process is running."""

    def __init__(self, queue: Queue, clock: Clock, room: int, check_running: Callable[[], None]) -> None:
        self._queue, self._clock, self._room, self._check_running = queue, clock, room, check_running
        self._attempts: dict[tuple[int, int], Attempt] = {}
        self._beating: asyncio.Task[None] | None = None
        self._waiters = Lookout(self._last_progress)

    @contextmanager
    def carrying(self, operation: QueuedOperation) -> Iterator[Attempt]:
        attempt = self._attempts[operation.number, operation.attempt] = Attempt(operation, self._room)
        if self._beating is None or self._beating.done():
            self._beating = asyncio.create_task(self._beat(), context=Context())  # under no environment's lock
        try:
            yield attempt
        finally:
            del self._attempts[operation.number, operation.attempt]
            self._waiters.tell(operation.number, None)

    async def news_of(self, operation: QueuedOperation, seconds: float | None, after: float = math.inf) -> None:
        """Returns when the store is worth another look: for the operation's end, or for progress past `after`."""
        await self._waiters.until(operation.number, lambda last: last > after, seconds)

    def _last_progress(self, numbers: list[int]) -> Mapping[int, float]:
        self._check_running()
        return self._queue.last_progress(numbers)

    async def aclose(self) -> None:
        await cancel(filter(None, [self._beating]))

    async def _beat(self) -> None:
        while self._attempts:
            await asyncio.sleep(_SECONDS)
            try:
                self._exchange()
            except OperationError as error:  # the events stay for the next beat
                log.warning("cannot store progress: %s", error)

    def _exchange(self) -> None:
        talking = [each for each in self._attempts.values() if each.events]
        if talking:
            self._queue.report([(each.operation, each.events) for each in talking])
        for attempt in talking:
            attempt.events = []
            self._waiters.tell(attempt.operation.number, math.inf)
        doomed = self._queue.to_interrupt(self._clock(), OUTLAST_EXPIRY) if self._attempts else {}
        for (number, _), attempt in self._attempts.items():
            if number in doomed and attempt.cancelled is None:
                attempt.interrupt(cancelled=doomed[number])
