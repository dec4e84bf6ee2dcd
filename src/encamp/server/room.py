"""Shares out something scarce, such as threads or memory, so that no owner can take all of it."""

from __future__ import annotations

import asyncio
import threading
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from encamp.errors import OperationError


class CrowdedError(OperationError):
    """The server has no room for a request now. Nothing of it was done, so it can be sent again."""


@dataclass(eq=False)
class Claim:
    owner: str
    amount: int
    granted: Future[None] = field(default_factory=Future)


class Room:
    """Has `size` of something, of which one owner may hold `share`. It can be used from any thread and loop."""

    def __init__(self, what: str, size: int, share: int) -> None:
        self._what, self._size, self._share = what, size, max(share, 1)
        self._guard = threading.Lock()
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, list[Claim]] = {}  # by owner, in the order of their turns

    async def take(self, owner: str, amount: int, patience: float | None) -> Claim:
        """Waits for room, and raises CrowdedError after `patience`. More than a share takes the whole share."""
        claim = Claim(owner, min(amount, self._share))
        claim.granted.set_running_or_notify_cancel()  # so that a waiter that leaves cannot cancel it
        with self._guard:
            self._waiting.setdefault(owner, []).append(claim)
            self._grant()
        try:
            if not claim.granted.done():
                async with asyncio.timeout(patience):
                    await asyncio.wrap_future(claim.granted)
        except BaseException as error:
            self.give_back(claim)
            if isinstance(error, TimeoutError):
                raise CrowdedError(f"the server has no room now for {self._what}; try again shortly") from None
            raise
        return claim

    def give_back(self, claim: Claim) -> None:
        with self._guard:
            if claim.granted.done():
                self._held -= Counter({claim.owner: claim.amount})
            else:
                self._end_turn(claim)
            self._grant()

    @asynccontextmanager
    async def taken(self, owner: str, amount: int, patience: float | None) -> AsyncIterator[None]:
        claim = await self.take(owner, amount, patience)
        try:
            yield
        finally:
            self.give_back(claim)

    def _grant(self) -> None:
        """Serves the owners in turn, so that a long queue of one's delays another by one place only."""
        while claim := next(self._fitting(), None):
            self._end_turn(claim)
            self._held[claim.owner] += claim.amount
            claim.granted.set_result(None)

    def _fitting(self) -> Iterator[Claim]:
        free = self._size - self._held.total()
        for owner, claims in self._waiting.items():
            most = min(free, self._share - self._held[owner])
            yield from (claim for claim in claims if claim.amount <= most)

    def _end_turn(self, claim: Claim) -> None:
        theirs = self._waiting.pop(claim.owner)
        theirs.remove(claim)
        if theirs:
            self._waiting[claim.owner] = theirs
