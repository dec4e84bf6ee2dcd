"""One listing answers every waiter (rule 8)."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass

from encamp.engine.pacing import cancel, give_way, together
from encamp.model import Label
from encamp.provider import Observed, Query, Request

_INDEXED_AT_ONCE = 500  # a few milliseconds' work, so that a large cloud does not hold up a server's requests


class Listing:
    """What one `observe` returned. `started` is when it was asked for, on the wall clock."""

    def __init__(self, started: float) -> None:
        self.started = started
        self._by_token: dict[str, dict[str, Observed]] = {}
        self._by_id: dict[str, Observed] = {}

    async def fill(self, found: Iterable[Observed]) -> None:
        for number, observed in enumerate(found, 1):
            if Label.TOKEN in observed.labels and Label.ID in observed.labels:
                self._by_token.setdefault(observed.labels[Label.TOKEN], {})[observed.id] = observed
                self._by_id[observed.id] = observed
            if number % _INDEXED_AT_ONCE == 0:
                await give_way()

    def with_id(self, wanted: str) -> Observed | None:
        return self._by_id.get(wanted)

    def matching(self, labels: Mapping[str, str], token: str | None = None) -> list[Observed]:
        """Clouds ignore filters that they do not know, so the labels are always checked here."""
        groups = self._by_token.values() if token is None else [self._by_token.get(token, {})]
        return [found for group in groups for found in group.values() if labels.items() <= found.labels.items()]


@dataclass(slots=True)
class _Waiter:
    answer: asyncio.Future[Listing]
    labels: Mapping[str, str]
    expected: Request | None
    outputs: bool


class Watcher:
    """Lists one kind on one provider, for all environments in this process."""

    def __init__(self, observe: Callable[[Query], Awaitable[Listing]], least_gap: float) -> None:
        self._observe, self._least_gap = observe, least_gap
        self._waiters: list[_Waiter] = []
        self._due = math.inf
        self._hinted = False
        self._unpaced = False
        self._not_before = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._listing: asyncio.Task[None] | None = None

    async def look(
        self, labels: Mapping[str, str], expected: Request | None = None, within: float = 0.0, outputs: bool = True
    ) -> Listing:
        """The next listing to start, which is at most `within` seconds away unless the pace forbids it."""
        loop = asyncio.get_running_loop()
        waiter = _Waiter(loop.create_future(), labels, expected, outputs)
        self._waiters.append(waiter)
        self._bring_forward(0.0 if self._hinted else within)
        return await waiter.answer

    def skip_pause(self) -> None:
        """Lets the next listing start as soon as the last has ended. The pace is for waits, which look many times."""
        self._unpaced = True
        self._schedule()

    def hurry(self) -> None:
        """Something has changed, so whoever is waiting, or else comes next, should look at once."""
        self._hinted = True
        if self._waiters:
            self._bring_forward(0.0)

    def _bring_forward(self, within: float) -> None:
        due = asyncio.get_running_loop().time() + within
        if due < self._due:
            self._due = due
            self._schedule()

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._waiters.clear()
        await cancel(filter(None, [self._listing]))

    def _schedule(self) -> None:
        if self._listing is None and self._due < math.inf:
            if self._timer:
                self._timer.cancel()
            when = self._due if self._unpaced else max(self._due, self._not_before)
            self._timer = asyncio.get_running_loop().call_at(when, self._start)

    def _start(self) -> None:
        waiters = _still_waiting(self._waiters)
        self._waiters, self._due = [], math.inf
        if waiters:
            self._hinted = self._unpaced = False
            self._listing = asyncio.create_task(self._answer(waiters))

    async def _answer(self, waiters: list[_Waiter]) -> None:
        loop = asyncio.get_running_loop()
        self._not_before = loop.time() + self._least_gap
        await self._list_for(waiters)
        self._listing = None
        self._schedule()

    async def _list_for(self, waiters: list[_Waiter]) -> None:
        shared = dict(set.intersection(*(set(waiter.labels.items()) for waiter in waiters)))
        expected = [waiter.expected for waiter in waiters if waiter.expected]
        try:
            listing = await self._observe(Query(shared, expected, any(waiter.outputs for waiter in waiters)))
        except Exception as error:
            await self._share_out(error, waiters)
            return
        for waiter in _still_waiting(waiters):
            waiter.answer.set_result(listing)

    async def _share_out(self, error: Exception, waiters: list[_Waiter]) -> None:
        """One environment may be the cause of a failed listing, so each gets one of its own before it fails."""
        by_environment: dict[frozenset[tuple[str, str]], list[_Waiter]] = {}
        for waiter in waiters:
            by_environment.setdefault(frozenset(waiter.labels.items()), []).append(waiter)
        if len(by_environment) > 1:
            await together(self._list_for(group) for group in by_environment.values() if _still_waiting(group))
            return
        for waiter in _still_waiting(waiters):
            waiter.answer.set_exception(error)


def _still_waiting(waiters: list[_Waiter]) -> list[_Waiter]:
    return [waiter for waiter in waiters if not waiter.answer.done()]
