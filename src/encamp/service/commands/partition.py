"""`encamp partition` and `encamp heal`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from encamp.errors import InputError
from encamp.service.command import Command, Stage, Words
from encamp.service.report import Status
from encamp.text import listed

if TYPE_CHECKING:
    from encamp.service.executor import Change


@dataclass(frozen=True)
class Partition(Command[Status]):
    """Lets no packet pass between the machines of two patterns."""

    sides: Annotated[list[Words], Field(min_length=2, max_length=2)]

    action = "partition"
    touches = Stage.STARTED

    async def perform(self, change: Change) -> Status:
        from encamp.faults import partitions

        one, other = (change.machines([pattern]) for pattern in self.sides)
        sides, environment = partitions.between(change.context, one, other), change.environment
        if sides not in environment.partitions and sides[::-1] not in environment.partitions:
            environment.partitions.append(sides)
        change.context.take_over()
        await partitions.enforce(change.context, environment.partitions)
        change.say("partitioned", f"{listed(sides[0])} from {listed(sides[1])}")
        return change.status()


@dataclass(frozen=True)
class Heal(Command[Status]):
    """Ends the partition between two patterns, or with none all partitions."""

    sides: Annotated[list[Words], Field(max_length=2)] = field(default_factory=list)

    action = "heal"
    touches = Stage.STARTED

    async def perform(self, change: Change) -> Status:
        from encamp.faults import partitions

        environment = change.environment
        if len(self.sides) == 1:
            raise InputError("give both sides of a partition, or none to heal them all")
        left = []
        if self.sides:
            one, other = ({host.name for host in change.hosts([pattern])} for pattern in self.sides)
            for first, second in environment.partitions:
                ends = ({*first} <= one and {*second} <= other) or ({*first} <= other and {*second} <= one)
                if not ends and (({*first} & one and {*second} & other) or ({*first} & other and {*second} & one)):
                    raise InputError(f"that is only a part of the partition of {listed(first)} from {listed(second)}")
                if not ends:
                    left.append([first, second])
        change.context.take_over()
        await partitions.enforce(change.context, left)
        if left != environment.partitions:  # only now, so that what a kill leaves still shows
            environment.partitions = left
            change.context.journal.save_environment()
            change.say("healed", "")
        return change.status()
