"""`encamp stop` and `encamp start`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from encamp.errors import InputError
from encamp.service.command import Command, Several, Stage
from encamp.service.overrides import Overrides
from encamp.service.report import Status

if TYPE_CHECKING:
    from encamp.service.executor import Change


@dataclass(frozen=True)
class Power(Command[Status]):
    """Powers machines off or on, all by default."""

    patterns: Several = field(default_factory=list)


class Stop(Power):
    action = "stop"
    touches = Stage.STARTED

    async def perform(self, change: Change) -> Status:
        from encamp.engine import lifecycle

        context = change.context
        records = [context.records[f"machines.{host.name}"] for host in change.hosts(self.patterns)]
        stoppable = [record for record in records if record.is_ours and context.kind(record).stoppable]
        if not stoppable:
            raise InputError("none of those machines can be stopped: Encamp never changes external ones")
        overrides = Overrides(change.environment.overrides)
        for record in stoppable:
            overrides.set("stop", record.key, True)
        change.remember(overrides)
        context.take_over()
        await lifecycle.stop(context, stoppable)
        return change.status()


class Start(Power):
    action = "start"

    async def perform(self, change: Change) -> Status:
        desired = change.desired()
        for host in change.hosts(self.patterns):
            desired.overrides.drop("stop", f"machines.{host.name}")
        desired.compile()
        await desired.apply()
        return change.status()
