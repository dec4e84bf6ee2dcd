"""What the time calls for. The command line, the keeper, the server and Temporal's workers all ask `due`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from encamp.engine.expiry import confirm_end
from encamp.engine.guard import Consent
from encamp.errors import EncampError, OperationError
from encamp.images import usage
from encamp.leases.lease import take_down
from encamp.pool.model import SCHEDULED
from encamp.records import EnvironmentRecord
from encamp.service.command import Command, Stage
from encamp.service.executor import Change, FinishSnapshot
from encamp.service.options import UNFINISHED
from encamp.service.report import Status
from encamp.snapshots.saving import SAVING
from encamp.times import local


@dataclass(frozen=True)
class Timed(Command[Status]):
    """A command that the time calls for, and that no user can give."""

    audited_as: ClassVar[str]
    waits_for_snapshots = False


@dataclass(frozen=True)
class Expire(Timed):
    """Takes down an environment whose `ttl` has run out."""

    action = "expire"
    audited_as = "environment.expire"
    touches = Stage.LIVE | Stage.OVERDUE
    reason: ClassVar[str] = "its time is up"

    @property
    def destroys(self) -> Consent:
        return Consent(everything=True)

    async def perform(self, change: Change) -> Status:
        change.context.take_over()
        if await self.is_certain(change):
            change.say("expired", self.reason.format(name=change.environment.name), "warning")
            await take_down(change.context)
        return change.status()

    async def is_certain(self, change: Change) -> bool:
        if change.environment.image and usage.users_of(change.context):
            await usage.keep_longer(change.context)
            return False
        return await confirm_end(change.context)


class Abandon(Expire):
    """Takes down a tethered environment whose process is gone."""

    action = "abandon"
    audited_as = "environment.abandon"
    reason = "the process that it belonged to has gone silent"

    async def perform(self, change: Change) -> Status:
        # The process may come back and run `down`, so no later run may take this name.
        change.environment.was_tethered = False
        return await super().perform(change)

    async def is_certain(self, change: Change) -> bool:
        return True


class EndLease(Expire):
    action = "end"
    audited_as = "lease.end"
    reason = "the lease of {name} has ended"


class Finish(Timed, FinishSnapshot):
    audited_as = "snapshot.finish"


class BeginLease(Timed):
    """Brings up a scheduled environment."""

    action = "begin"
    audited_as = "lease.start"

    async def perform(self, change: Change) -> Status:
        context, environment = change.context, change.environment
        # It may have waited its turn, and meanwhile the lease was moved, or another process tried.
        if due(environment, context.clock()) != self:
            if environment.status == "failed":
                raise OperationError(f"the lease of {environment.name} could not start: {environment.message}")
            return change.status()
        change.say("starting", f"the lease of {environment.name} has begun", "warning")
        try:
            await change.desired().apply()
        except EncampError as error:
            if environment.status == SCHEDULED:  # or every later command would try, and wait, again
                context.take_over()
                context.journal.save_environment("failed", str(error))
            raise
        return change.status()


class WarnOfEnd(Timed):
    """Says, once for each end, that a lease is about to end."""

    action = "warn"
    audited_as = "lease.warn"

    async def perform(self, change: Change) -> Status:
        environment = change.environment
        environment.warned = environment.expires
        change.context.take_over()
        change.say("ending", f"the lease of {environment.name} ends at {local(environment.expires or 0)}", "warning")
        return change.status()


def due(environment: EnvironmentRecord, now: float, tether: float | None = None) -> Timed | None:
    """Returns the command that is due now, if any. On a server, `tether` is when the environment's tether lapses."""
    return next((command for time, command in _timetable(environment, tether) if time <= now), None)


def next_due(environment: EnvironmentRecord, tether: float | None = None) -> float | None:
    """Returns the time from which `due` has a command, which may be in the past. None means never."""
    return min((time for time, _ in _timetable(environment, tether)), default=None)


def _timetable(environment: EnvironmentRecord, tether: float | None) -> list[tuple[float, Timed]]:
    """Returns what is still to come and when, the most pressing first."""
    if environment.status == "down":
        return []
    is_unfinished = environment.status in UNFINISHED and (environment.restore or environment.status == SAVING)
    return [*_ends_and_starts(environment, tether), *([(0.0, Finish())] if is_unfinished else [])]


def _ends_and_starts(environment: EnvironmentRecord, tether: float | None) -> list[tuple[float, Timed]]:
    timetable: list[tuple[float, Timed]] = [] if tether is None else [(tether, Abandon())]
    starts, expires, lease = environment.starts, environment.expires, environment.lease
    if expires is None:
        return timetable
    if starts is None:
        return [*timetable, (expires, Expire())]
    timetable.append((expires, EndLease()))
    # A start that was cut short is still due, unless it was an `up` for now, whose user saw it stop.
    was_ahead = lease and lease["start"].lower() != "now" and starts > environment.created
    if environment.status == SCHEDULED or (environment.status == "creating" and was_ahead):
        timetable.append((starts, BeginLease()))
    elif lease and lease["warn"] and environment.warned != expires:
        timetable.append((expires - lease["warn"]["before"], WarnOfEnd()))
    return timetable
