"""Sends deletes until a resource is gone. No delete leaves Encamp but through here, and so past the guard."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

from encamp.engine import guard
from encamp.engine.cloud import Cloud
from encamp.engine.guard import Consent, Target
from encamp.engine.pacing import Deadline, ask_again_after
from encamp.errors import PermanentError
from encamp.model import Phase
from encamp.provider import Observed


class RefusedError(PermanentError):
    """The guard does not let this command destroy something."""


class Remains(NamedTuple):
    """What one look showed to be left of a resource and its twins."""

    left: list[Observed]
    sure: bool  # finding nothing can be believed


class Deletion:
    """The removal of one resource. A subclass says how to look for it, and what the guard is to know of it."""

    def __init__(self, cloud: Cloud, kind: str, consent: Consent) -> None:
        self.cloud, self.kind, self.consent = cloud, kind, consent
        self.asked_at: dict[str, float] = {}  # by id: when the cloud last accepted a delete

    async def look(self, within: float) -> Remains:
        raise NotImplementedError

    def target(self, observed: Observed) -> Target:
        raise NotImplementedError

    def damaged_by_force(self) -> list[Target]:
        """What a forced detach would put at risk. Empty if it is no link, or nothing is known of what it links."""
        return []

    async def complete(self, found: Iterable[Observed] = ()) -> None:
        """Returns once it is gone. `found` saves the first look."""
        provider = self.cloud.provider
        remains = Remains(list(found), False) if found else await self.look(0.0)
        deadline: Deadline | None = None
        while remains.left or not remains.sure:
            for observed in remains.left:  # more than one only for twins
                if observed.phase != Phase.DELETING:
                    await self._ask(observed)
            is_first = deadline is None
            if deadline is None:  # counted from here, so that time spent queueing for a call is not held against it
                lag = provider.grace if remains.left else provider.grace + provider.id_lag
                deadline = Deadline(self.cloud.kinds[self.kind].timeout + lag, provider.pace)
            problem = "a create is still unanswered"
            if remains.left:
                problem = remains.left[0].message or "it is still there"
            pause = deadline.pause(problem)
            if is_first and self.cloud.kinds[self.kind].delete_batch > 1:  # one look more, however many there are
                self.cloud.watchers[self.kind].skip_pause()
                pause = 0.0
            remains = await self.look(pause)

    async def send(self, observed: Observed) -> None:
        """One delete, if the guard allows it."""
        objection = guard.objection(self.target(observed), self.consent)
        if objection:
            raise RefusedError(objection)
        await self.cloud.delete(self.kind, observed)

    async def _ask(self, observed: Observed) -> None:
        now = asyncio.get_running_loop().time
        asked_at = self.asked_at.get(observed.id)
        if asked_at is not None and now() < asked_at + ask_again_after(self.cloud.provider.grace):
            return
        if asked_at is not None and self._may_force():
            await self.cloud.call(lambda: self.cloud.kinds[self.kind].force_detach(observed), deletes=True)
        else:
            await self.send(observed)
        self.asked_at[observed.id] = now()

    def _may_force(self) -> bool:
        damaged = self.damaged_by_force() if self.cloud.offers(self.kind, "force_detach") else []
        return bool(damaged) and not any(guard.objection(target, self.consent) for target in damaged)
