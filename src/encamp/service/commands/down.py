"""`encamp down`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from encamp.engine.guard import Consent
from encamp.service.command import Command, Stage
from encamp.service.report import Status
from encamp.service.workspace import Workspace
from encamp.text import listed

if TYPE_CHECKING:
    from encamp.service.executor import Change


@dataclass(frozen=True)
class Down(Command[Status]):
    """Removes everything that the environment owns."""

    purge: bool = False

    action = "down"
    touches = Stage.LIVE | Stage.OVERDUE | Stage.DOWN
    stops_at_expiry = waits_for_snapshots = False

    @property
    def destroys(self) -> Consent:
        return Consent(everything=True, purge=self.purge)

    async def perform(self, change: Change) -> Status:
        from encamp.leases.lease import take_down

        context = change.context
        if change.environment.image:
            from encamp.images.usage import refuse_if_used

            refuse_if_used(context)
        if change.environment.status != "down" or (self.purge and context.records):
            context.take_over()
            await take_down(context)
        Workspace(change.runtime.home, change.environment).remove()
        warn_of_others(change)
        return change.status()


def warn_of_others(change: Change) -> None:
    """Names the environments that are still up from the same file. A change of its `name` leaves one, unnoticed."""
    environment = change.environment
    if environment.named:
        return
    others = [
        each.name
        for each in change.runtime.all_known()
        if each.source == environment.source and each.status != "down" and not each.named and each.id != environment.id
    ]
    if others:
        change.runtime.warn(f"still up from this file: {listed(others)}. `encamp down -e {others[0]}` removes it")
