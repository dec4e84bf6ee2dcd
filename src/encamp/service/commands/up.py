"""`encamp up`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from encamp.engine.guard import Consent
from encamp.engine.steering import Steering
from encamp.errors import EncampError
from encamp.model import BEGUN
from encamp.service.command import ProjectCommand, Stage, Verbosity
from encamp.service.commands.down import Down, warn_of_others
from encamp.service.naming import family_of
from encamp.service.options import TETHERED_TTL, Project
from encamp.service.report import Status

if TYPE_CHECKING:
    from encamp.service.executor import Before, Change


@dataclass(frozen=True)
class Up(ProjectCommand[Status]):
    """Makes the world match a file."""

    keep_on_failure: bool = False
    undo_if_cancelled: Annotated[bool, Field(description="Cancelling takes down an environment that was new.")] = False
    tethered: Annotated[bool, Field(description="It is new, and goes down unless its tether is renewed.")] = False
    configure: Annotated[bool, Field(description="False leaves the steps for later.")] = True
    verbosity: Verbosity = 0
    spare: Annotated[bool, Field(description="It is new, and waits for a `claim`.")] = False

    action = "up"
    touches = Stage.ANY

    @classmethod
    def of(cls, project: Project, *, undo_if_cancelled: bool, tethered: bool) -> Up:
        options = project.options
        wishes = (options.configure, options.verbosity, options.spare)
        return cls(project, options.keep_on_failure, undo_if_cancelled, tethered, *wishes)

    @property
    def destroys(self) -> Consent:
        return Consent(from_file=True)  # admission adds what --replace names

    async def perform(self, change: Change) -> Status:
        from encamp.engine.ending import end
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
            environment.spare = family_of(self.project) if self.spare else ""
            if self.tethered:
                change.say(BEGUN, f"{environment.name}, id {environment.id}", "progress")
            warn_of_others(change)
        desired = await change.runtime.compute(
            lambda: Desired.from_file(change.context, source, options.variables, reset=options.reset)
        )
        spare_ttl = TETHERED_TTL if self.spare else None
        desired.set_expiry(options.ttl, TETHERED_TTL if environment.tethered else options.default_ttl or spare_ttl)
        change.context.journal.shows_output = self.verbosity > 0
        flags = ("-v",) * (self.verbosity - 1)
        change.context.steering = Steering(
            flags=flags, skipped=frozenset() if self.configure else desired.steps_to_skip()
        )
        if self.keep_on_failure:
            desired.keep_on_failure()
        if desired.blueprint.asks:
            await move_up(change.runtime)  # those who wait come first to any hosts that have just come free
        try:
            await desired.apply(options.replace)
        except EncampError as error:
            if environment.spare and not environment.epoch:  # nobody may be watching, so the refusal is stored
                change.context.take_over()
                end(change.context, str(error))
            raise
        return change.status()

    def undo(self, before: Before) -> Down | None:
        return Down() if self.undo_if_cancelled and before.new else None
