"""Leases that asked for the earliest start move up when hosts come free, in the order of their booking."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Collection
from dataclasses import dataclass

from encamp.errors import BusyError, InputError, NoCapacityError
from encamp.leases.lease import Lease
from encamp.pool import reservations
from encamp.pool.ledger import Ledger, reading
from encamp.pool.model import SCHEDULED
from encamp.records import EnvironmentRecord
from encamp.service import executor
from encamp.service.command import Command, Stage
from encamp.service.overrides import Overrides
from encamp.service.report import Status
from encamp.service.runtime import Runtime
from encamp.spec.manifest import EARLIEST
from encamp.times import local


@dataclass(frozen=True)
class MoveUp(Command[Status]):
    """Gives a waiting lease an earlier start, at which its hosts have been found free."""

    start: int

    action = "move"
    touches = Stage.SCHEDULED

    async def perform(self, change: executor.Change) -> Status:
        environment, overrides = change.environment, Overrides(change.environment.overrides)
        was = environment.starts or 0
        environment.waiting_since = environment.waiting_since or environment.created
        environment.starts, environment.expires = self.start, (environment.expires or 0) - (was - self.start)
        if chosen := overrides.get("ttl", "", environment.ttl):
            overrides.set("ttl", "", {**chosen, "expires": environment.expires}, environment.ttl)
            change.remember(overrides)
        Lease(change.context).book()
        change.context.take_over()
        change.context.journal.save_environment(SCHEDULED, f"from {local(self.start)}, moved up from {local(was)}")
        return change.status()


def next_move(runtime: Runtime, passed_over: Collection[str] = ()) -> tuple[EnvironmentRecord, MoveUp] | None:
    """Returns the lease that has waited longest of those that can start earlier. `passed_over` are ids."""
    scheduled = runtime.store.environments(status=SCHEDULED)
    waiting = [each for each in scheduled if each.id not in passed_over and _is_waiting(runtime, each)]
    for lease in sorted(waiting, key=lambda each: each.waiting_since or each.created):
        with reading(runtime.store.database, runtime.clouds.clock()) as ledger:
            start = _earlier_start(ledger, lease)
        if start is not None:
            return lease, MoveUp(start)
    return None


def _is_waiting(runtime: Runtime, lease: EnvironmentRecord) -> bool:
    if lease.waiting_since is not None:
        return True
    # The first release kept no line. Its leases wait if their file says so, and `move` has never pinned them.
    if not lease.lease or lease.lease["start"].lower() != EARLIEST:
        return False
    chosen = Overrides(lease.overrides).get("ttl", "", lease.ttl) or {}  # an `extend` replaces this, hence the events
    starts = {event.message for _, event in runtime.store.events(lease.id, 0) if event.status == SCHEDULED}
    return chosen.get("by") != "move" and len(starts) <= 1


def _earlier_start(ledger: Ledger, lease: EnvironmentRecord) -> int | None:
    held = ledger.bookings(environment=lease.id)
    if not held or held[0].start <= ledger.now:
        return None
    # With every host that it has now: nobody has agreed to fewer.
    asks = [dataclasses.replace(each.ask, least=max(each.ask.least, len(each.hosts))) for each in held]
    start = reservations.earliest_start(ledger, asks, held[0].end - held[0].start, ignoring=[each.id for each in held])
    return start if start is not None and start < held[0].start else None


async def move_up(runtime: Runtime) -> bool:
    """Moves up every lease that can be. Returns False if one had a writer, and so this is to be tried again."""
    runtime = copy.copy(runtime)
    runtime.listener = lambda event: None  # it is news for their owners, who find it among their events
    passed_over: list[str] = []
    # From the first again after each, because the window that one leaves may suit one that was booked before it.
    while found := next_move(runtime, passed_over):
        try:
            await executor.execute_if_unchanged(runtime, *found)
        except BusyError:
            return False  # those behind it must not take its turn
        except (NoCapacityError, InputError):  # its owner's limits or the pool have changed since
            passed_over.append(found[0].id)
    return True


class Lookout:
    """Looks for moves only when the pool has changed, for whoever keeps asking."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._settled: str | None = None

    def pool_state(self) -> str:
        with reading(self._runtime.store.database, self._runtime.clouds.clock()) as ledger:
            return ledger.fingerprint()

    async def follow(self, pool_state: str) -> None:
        if pool_state != self._settled and await move_up(self._runtime):
            self._settled = pool_state
