"""`encamp up`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from encamp.engine.guard import Consent
from encamp.service.command import ProjectCommand, Stage
from encamp.service.commands.down import Down, warn_of_others
from encamp.service.options import TETHERED_TTL
from encamp.service.report import Status

if TYPE_CHECKING:
    from encamp.service.executor import Before, Change


@dataclass(frozen=True)
class Up(ProjectCommand[Status]):
    """Makes the world match a file."""

    keep_on_failure: bool = False
    undo_if_cancelled: Annotated[bool, Field(description="Cancelling takes down an environment that was new.")] = False
    tethered: Annotated[bool, Field(description="It is new, and goes down unless its tether is renewed.")] = False

    action = "up"
    touches = Stage.ANY

    @property
    def destroys(self) -> Consent:
        return Consent(from_file=True)  # admission adds what --replace names

    async def perform(self, change: Change) -> Status:
        from encamp.service.desired import Desired
        from encamp.service.waiting import move_up

        environment, source, options = change.environment, self.project.source, self.project.options
        environment.source = str(source.path)
        if environment.status in ("new", "down"):
            environment.status = "new"
            environment.created = change.context.clock()
            environment.named = options.is_named
            # A server cannot see its callers' processes, and keeps their tethers in a table of its own.
            environment.tethered = self.tethered and not change.runtime.on_server
            environment.was_tethered = self.tethered and change.runtime.on_server
            warn_of_others(change)
        desired = await change.runtime.compute(
            lambda: Desired.from_file(change.context, source, options.variables, reset=options.reset)
        )
        desired.set_expiry(options.ttl, TETHERED_TTL if environment.tethered else options.default_ttl)
        if self.keep_on_failure:
            desired.blueprint.header = desired.blueprint.header.model_copy(update={"on_failure": "keep"})
        if desired.blueprint.asks:
            await move_up(change.runtime)  # those who wait come first to any hosts that have just come free
        await desired.apply(options.replace)
        return change.status()

    def undo(self, before: Before) -> Down | None:
        return Down() if self.undo_if_cancelled and before.new else None
