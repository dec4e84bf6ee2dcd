"""`encamp do`: runs one of a package's steps on request, from the stored copy."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic import JsonValue

from encamp.errors import InputError, NotFoundError, OperationError, PermanentError
from encamp.records import RecordState
from encamp.service.command import Command, Several, Stage, Words
from encamp.spec.packages import RESERVED, step_name
from encamp.text import listed, suggest

if TYPE_CHECKING:
    from encamp.playbooks.package_actor import PackageActor
    from encamp.service.executor import Change


@dataclass(frozen=True)
class Do(Command[dict[str, Any]]):
    """Runs one step of the environment's packages."""

    step: Words
    package: Words | None = None
    hosts: Several = field(default_factory=list)
    vars: dict[Words, JsonValue] = field(default_factory=dict)

    action = "do"
    touches = Stage.STARTED

    async def perform(self, change: Change) -> dict[str, Any]:
        """Runs it in each package that has it, in the file's order. Secrets in the report are hidden."""
        journal, name = change.context.journal, change.environment.name
        try:
            step = step_name(self.step)
        except ValueError as error:
            raise InputError(str(error)) from None
        for variable in self.vars:
            if variable in RESERVED:
                raise InputError(f"--var {variable}: a package's steps get that from Encamp; call it something else")
        machines = {actor: self._machines(change, actor) for actor in self._packages(change, step)}
        if not any(machines.values()):
            raise InputError(f"no package with the step {step} runs on {listed(self.hosts) or 'any machine'}")
        change.context.take_over()
        ran = []
        for actor, names in machines.items():
            if not names:
                continue
            record = actor.record
            try:
                outputs = await actor.do(step, names, self.vars)
            except PermanentError as error:
                journal.say(record.key, "failed", str(error), "error")
                mend = f"The machines are left as they are. Mend the cause, then run `encamp do {step} -e {name}`."
                raise OperationError(journal.hide.message(f"{record.key}: {error}\n{mend}")) from error
            record.outputs = actor.values
            journal.save(record)
            _refresh_outputs(change)
            await journal.commit()
            ran.append({"name": record.key.partition(".")[2], "hosts": names, "outputs": journal.hide(outputs)})
        return {"name": name, "step": step, "packages": ran}

    def _packages(self, change: Change, step: str) -> list[PackageActor]:
        """Returns the packages that have the step."""
        from encamp.engine import acting
        from encamp.playbooks.package_actor import PackageActor

        context = change.context
        records = [each for each in reversed(acting.last_first(context.records.values())) if each.kind == "package"]
        actors = {record.key.partition(".")[2]: PackageActor(context, record) for record in records}
        if not actors:
            name = change.environment.name
            raise NotFoundError(f"{name} has no package; add one under `configure`, and run `encamp up`")
        if self.package is not None and self.package not in actors:
            raise NotFoundError(f"there is no package {self.package!r}; {suggest(self.package, actors)}")
        chosen = [actor for name, actor in actors.items() if self.package in (None, name)]
        known = {each for actor in chosen for each in actor.package.steps}
        if step not in known:
            raise NotFoundError(f"there is no such step as {step!r}; {suggest(step, known)}")
        return [actor for actor in chosen if step in actor.package.steps]

    def _machines(self, change: Change, actor: PackageActor) -> list[str]:
        """Returns the package's machines that `hosts` names, which must all be running."""
        try:
            chosen = {host.name for host in change.hosts(self.hosts)}
        except NotFoundError as error:
            raise NotFoundError(f"--hosts: {error}") from None
        names = [name for name in actor.record.spec["hosts"] if name in chosen]
        idle = [name for name in names if change.context.records[f"machines.{name}"].state != RecordState.READY]
        if idle:
            raise InputError(f"{listed(idle)} must be running; run `encamp start`, or name the others with --hosts")
        return names


def _refresh_outputs(change: Change) -> None:
    """Fills in the file's `outputs` again, which may name the step's."""
    from encamp.engine.context import fill

    if change.environment.last_ready:
        with suppress(PermanentError):  # one of them names something that is missing now
            change.environment.outputs = fill(change.desired().blueprint.header.outputs, change.context.records)
            change.context.journal.save_environment()
