"""`encamp snapshot save`, `restore` and `delete`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from encamp.errors import EncampError, InputError, NotFoundError, OperationError
from encamp.service.command import Command, Stage, Words
from encamp.service.overrides import Overrides
from encamp.service.report import Status
from encamp.text import suggest
from encamp.values import check_name

if TYPE_CHECKING:
    from encamp.service.executor import Change


@dataclass(frozen=True)
class Snapshot(Command[Status]):
    """Saves, restores or deletes a snapshot of all machines."""

    name: Words = "default"

    touches = Stage.STARTED

    def _require(self, change: Change) -> None:
        known = change.environment.snapshots
        if self.name not in known:
            raise NotFoundError(f"{change.environment.name} has no snapshot {self.name!r}; {suggest(self.name, known)}")


class Save(Snapshot):
    action = "snapshot"

    async def perform(self, change: Change) -> Status:
        from encamp.snapshots import saving

        environment = change.environment
        try:
            check_name(self.name)
        except ValueError as error:
            raise InputError(str(error)) from None
        parts = saving.plan(change.context, self.name)
        if environment.status != "ready":
            fix = "start" if environment.status == "stopped" else "up"
            raise InputError(f"{environment.name} is {environment.status}, and must be ready; run `encamp {fix}` first")
        if environment.partitions:
            raise InputError("a snapshot holds no partition; run `encamp heal` first")
        await saving.save(change.context, self.name, parts)
        return change.status()


class Restore(Snapshot):
    action = "restore"

    async def perform(self, change: Change) -> Status:
        from encamp.snapshots import restoring

        self._require(change)
        desired = change.desired()
        graph = desired.blueprint.graph(desired.overrides.choices(desired.blueprint))
        await restoring.check(change.context, self.name, graph)
        overrides = Overrides(change.environment.overrides)
        restoring.begin(change.context, self.name, overrides)
        change.remember(overrides)
        change.context.take_over()
        return await finish(change)


class Delete(Snapshot):
    action = "delete-snapshot"
    waits_for_snapshots = False

    async def perform(self, change: Change) -> Status:
        from encamp.engine.restores import GIVEN_UP, give_up_restore
        from encamp.snapshots import saving

        environment = change.environment
        if not saving.has_remains(change.context):
            self._require(change)
        if environment.restore and environment.restore["name"] == self.name:
            give_up_restore(change.context)
            change.context.journal.save_environment("failed", GIVEN_UP)
        elif environment.restore or environment.status == saving.SAVING:
            change.context.take_over()
            await finish(change)
        await saving.delete(change.context, self.name)
        return change.status()


async def finish(change: Change) -> Status:
    """Sees a save or a restore through that has begun, in this command or in one that was killed."""
    from encamp.snapshots import restoring, saving

    context, environment = change.context, change.environment
    if environment.restore is None:
        await saving.finish(context, has_paused=saving.has_remains(context))
        return change.status()
    name = environment.restore["name"]
    await restoring.roll_back(context)
    try:
        await change.desired().apply_without_steps()
    except EncampError as error:  # all is back, so the rest is for `up`, which must not be kept from mending it
        environment.restore = None
        context.journal.save_environment()
        if environment.status not in (restoring.RESTORING, "updating"):  # it has been stored as failed already
            raise
        context.journal.save_environment("failed", f"{name} is restored, but not ready: {error}")
        raise OperationError(environment.message) from error
    restoring.conclude(context, name)
    return change.status()
