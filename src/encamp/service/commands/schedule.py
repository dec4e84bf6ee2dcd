"""`encamp extend` and `encamp move`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from encamp.errors import EncampError, InputError, OperationError
from encamp.pool.model import SCHEDULED
from encamp.service.command import Command, Seconds, Stage, Words
from encamp.service.overrides import Overrides
from encamp.service.report import Status
from encamp.spec.upload import in_zone
from encamp.text import timestamp
from encamp.times import local

if TYPE_CHECKING:
    from encamp.service.executor import Change


@dataclass(frozen=True)
class Extend(Command[Status]):
    """Moves the end later."""

    by: Seconds

    action = "extend"
    touches = Stage.LIVE | Stage.OVERDUE
    stops_at_expiry = waits_for_snapshots = False

    async def perform(self, change: Change) -> Status:
        from encamp.engine.expiry import publish_expiry
        from encamp.leases.lease import Lease

        context, environment = change.context, change.environment
        if environment.expires is None:
            raise InputError(f"{environment.name} has no end to move; give it one with `encamp up --ttl 4h`")
        environment.expires = change.before.expires + self.by  # so a second attempt adds nothing
        change.runtime.check_lifetime(environment.expires - max(environment.starts or 0, context.clock()))
        overrides = Overrides(environment.overrides)
        earlier = overrides.get("ttl", "", environment.ttl) or {"ttl": None if environment.ttl else self.by}
        overrides.set("ttl", "", {**earlier, "by": "extend", "expires": environment.expires}, environment.ttl)
        change.remember(overrides)
        if environment.starts is not None:
            Lease(context).book()
        context.take_over()
        try:
            gone = await publish_expiry(context)
        except EncampError as error:
            mend = f"The new end is stored here, but not in the cloud. Run `encamp up -e {environment.name}` to finish."
            raise OperationError(context.journal.hide.message(f"{error}\n{mend}")) from error
        for record in gone:
            change.say("warning", f"{record.key} is gone already; `encamp up` makes it again", "warning")
        change.say("extended", f"until {timestamp(environment.expires)}")
        return change.status()


@dataclass(frozen=True)
class Move(Command[Status]):
    """Moves a scheduled lease."""

    start: Words

    action = "move"

    async def perform(self, change: Change) -> Status:
        from encamp.leases.lease import Lease
        from encamp.service.waiting import move_up

        context, environment = change.context, change.environment
        if environment.status != SCHEDULED or environment.starts is None or environment.expires is None:
            why = f"{environment.name} is not scheduled, so its start cannot move"
            raise InputError(f"{why}; `encamp extend` moves an end")
        lease = Lease(context)
        lease.move(self.start, environment.expires - environment.starts)
        await move_up(change.runtime)  # those who wait come first to any hosts that have just come free
        lease.book()
        overrides = Overrides(environment.overrides)
        overrides.set("ttl", "", {"by": "move", "ttl": None, "expires": environment.expires}, environment.ttl)
        change.remember(overrides)
        context.take_over()
        context.journal.save_environment(SCHEDULED, f"from {local(environment.starts)}")
        return change.status()

    def in_zone(self, zone: str) -> Self:
        return replace(self, start=in_zone(self.start, zone))
