"""`encamp stop`, `pause`, `start` and `reboot`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from encamp.errors import InputError
from encamp.provider import Fault
from encamp.records import Record, RecordState, profile_of
from encamp.service.command import Command, Several, Stage
from encamp.service.overrides import Overrides
from encamp.service.report import Status

if TYPE_CHECKING:
    from encamp.service.executor import Change


@dataclass(frozen=True)
class Power(Command[Status]):
    """Powers machines off or on, freezes them, or reboots them, all by default."""

    patterns: Several = field(default_factory=list)
    hard: Annotated[bool, Field(description="For `stop` and `reboot`: pull the plug, with no shutdown.")] = False

    def _refuse_hard(self) -> None:
        if self.hard:
            raise InputError(f"`hard` goes with `stop` and `reboot`; leave it out of `{self.action}`")

    async def _stop(self, change: Change, machines: list[Record], fault: Fault | None) -> Status:
        from encamp.engine import lifecycle

        overrides = Overrides(change.environment.overrides)
        for record in machines:
            overrides.set("stop", record.key, True)
        change.remember(overrides)
        change.context.take_over()
        await lifecycle.stop(change.context, machines, fault)
        return change.status()


class Stop(Power):
    action = "stop"
    touches = Stage.STARTED

    async def perform(self, change: Change) -> Status:
        from encamp.faults.choosing import require

        context, machines = change.context, change.machines(self.patterns)
        if self.hard:
            require(context, machines, Fault.HARD_STOP)
            return await self._stop(change, machines, Fault.HARD_STOP)
        stoppable = [record for record in machines if record.is_ours and context.kind(record).stoppable]
        if not stoppable:
            is_ours = any(record.is_ours for record in machines)
            why = "their provider has no way to" if is_ours else "Encamp never changes external ones"
            raise InputError(f"none of those machines can be stopped: {why}")
        for record in machines:
            if record.is_ours and not context.kind(record).stoppable:
                context.journal.say(record.key, "warning", "runs on, as its provider cannot stop it", "warning")
        return await self._stop(change, stoppable, None)


class Pause(Power):
    action = "pause"
    touches = Stage.STARTED

    async def perform(self, change: Change) -> Status:
        from encamp.faults.choosing import require, require_running

        self._refuse_hard()
        machines = change.machines(self.patterns)
        require(change.context, machines, Fault.PAUSE)
        # Those that are paused stay so. One whose pause was cut short is still pending.
        require_running([each for each in machines if not each.paused], "a pause")
        running = [each for each in machines if each.state != RecordState.STOPPED]
        return await self._stop(change, running, Fault.PAUSE)


class Start(Power):
    action = "start"

    async def perform(self, change: Change) -> Status:
        self._refuse_hard()
        desired = change.desired()
        for host in change.hosts(self.patterns):
            desired.overrides.drop("stop", f"machines.{host.name}")
        desired.compile()
        await desired.apply()
        return change.status()


class Reboot(Power):
    action = "reboot"
    touches = Stage.STARTED

    async def perform(self, change: Change) -> Status:
        from encamp.faults.choosing import name_of, require, require_running
        from encamp.faults.rebooting import reboot

        machines, fault = change.machines(self.patterns), Fault.HARD_REBOOT if self.hard else Fault.REBOOT
        require(change.context, machines, fault)
        # A machine that hangs in a soft reboot is pending, and is what a hard one is for.
        require_running([each for each in machines if each.state != RecordState.PENDING or each.paused], "a reboot")
        for machine in (each for each in machines if profile_of(each)["connection"] == "winrm"):
            raise InputError(f"Encamp cannot tell when {name_of(machine)} has rebooted; use a `win_reboot` task")
        desired = change.desired()
        change.context.take_over()
        await reboot(change.context, machines, fault)
        await desired.apply_without_steps()
        return change.status()
