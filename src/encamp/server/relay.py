"""Between running operations and the store: their progress goes out, and cancellations come in."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from dataclasses import dataclass, field

from encamp.engine.cloud import Clock
from encamp.engine.pacing import cancel
from encamp.errors import OperationError
from encamp.model import Event
from encamp.service.commands import all_commands
from encamp.store.queue import Queue, QueuedOperation

_SECONDS = 0.1
_SECONDS_BETWEEN_READS = 0.25  # of a waiter, since the operation may be running in another process
_SECONDS_IF_HERE = 1.5  # it is told of all but the server's stopping
_MOST_EVENTS = 200_000  # of one attempt; past that, passing progress is dropped
_OUTLAST_EXPIRY = [action for action, command in all_commands().items() if not command.stops_at_expiry]

log = logging.getLogger("encamp.server")


@dataclass
class Attempt:
    """One try at an operation, in this process."""

    operation: QueuedOperation
    events: list[Event] = field(default_factory=list)  # not stored yet
    cancelled: bool | None = None  # once interrupted: by its caller, or else by its environment's end
    _said: int = 0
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
        self._said += 1
        if self._said <= _MOST_EVENTS or event.level != "progress":
            self.events.append(event)


class Relay:
    """One write and one read at each beat serve all the operations that this process is running."""

    def __init__(self, queue: Queue, clock: Clock) -> None:
        self._queue, self._clock = queue, clock
        self._attempts: dict[tuple[int, int], Attempt] = {}
        self._beating: asyncio.Task[None] | None = None
        self._waiters: dict[int, dict[asyncio.Event, bool]] = {}

    @contextmanager
    def carrying(self, operation: QueuedOperation) -> Iterator[Attempt]:
        attempt = self._attempts[operation.number, operation.attempt] = Attempt(operation)
        if self._beating is None or self._beating.done():
            self._beating = asyncio.create_task(self._beat(), context=Context())  # under no environment's lock
        try:
            yield attempt
        finally:
            del self._attempts[operation.number, operation.attempt]
            self._tell(operation, ended=True)

    async def news_of(self, operation: QueuedOperation, *, progress: bool) -> None:
        """Returns when the store is worth another look: for its end, or for its `progress` too."""
        waiters, news = self._waiters.setdefault(operation.number, {}), asyncio.Event()
        waiters[news] = progress
        is_here = (operation.number, operation.attempt) in self._attempts
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SECONDS_IF_HERE if is_here else _SECONDS_BETWEEN_READS):
                    await news.wait()
        finally:
            del waiters[news]
            if not waiters:
                del self._waiters[operation.number]

    async def aclose(self) -> None:
        await cancel(filter(None, [self._beating]))

    def _tell(self, operation: QueuedOperation, *, ended: bool) -> None:
        for news, progress in self._waiters.get(operation.number, {}).items():
            if ended or progress:
                news.set()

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
            self._tell(attempt.operation, ended=False)
        doomed = self._queue.to_interrupt(self._clock(), _OUTLAST_EXPIRY) if self._attempts else {}
        for (number, _), attempt in self._attempts.items():
            if number in doomed and attempt.cancelled is None:
                attempt.interrupt(cancelled=doomed[number])
