"""`encamp configure`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from encamp.engine.guard import Consent
from encamp.engine.steering import Steering
from encamp.errors import InputError, NotFoundError, OperationError
from encamp.records import Node, hosts_in, machine_key
from encamp.service.command import ProjectCommand, Several, Stage, Verbosity
from encamp.service.report import Status
from encamp.text import listed, suggest

if TYPE_CHECKING:
    from encamp.service.executor import Change


@dataclass(frozen=True)
class Configure(ProjectCommand[Status]):
    """Runs steps now, all by default, whether or not they are due."""

    steps: Several = field(default_factory=list)
    verbosity: Verbosity = 0
    tags: Several = field(default_factory=list)
    skip_tags: Several = field(default_factory=list)
    limit: Annotated[Several, Field(description="Patterns of machines.")] = field(default_factory=list)
    check: bool = False
    diff: bool = False
    idempotent: Annotated[bool, Field(description="Fail if a second run changes anything.")] = False

    action = "configure"
    touches = Stage.STARTED

    @property
    def destroys(self) -> Consent:
        return Consent(from_file=True)

    async def perform(self, change: Change) -> Status:
        from encamp.faults.choosing import require_running
        from encamp.service.desired import Desired

        if self.check and self.idempotent:
            raise InputError("--check changes nothing, so --idempotent has nothing to compare; give one of them")
        context, environment, project = change.context, change.environment, self.project
        desired = await change.runtime.compute(
            lambda: Desired.from_file(context, project.source, project.options.variables, reset=False)
        )
        await desired.refuse_changes_but_for_steps()
        limit = frozenset(host.name for host in change.hosts(self.limit)) if self.limit else None
        chosen = self._chosen(change, desired.steps, limit)
        hosts = {name for step in chosen for name in hosts_in(step.spec) if limit is None or name in limit}
        require_running([context.records[machine_key(name)] for name in sorted(hosts)], "its steps")
        asked_for = frozenset(step.key for step in chosen)
        # A sync changes a machine, so there is none in a check, or outside the limit.
        untouched = (host.name for host in change.hosts() if self.check or (limit and host.name not in limit))
        unsynced = {f"sync.{name}" for name in untouched}.intersection(context.records)
        context.steering = Steering(
            skipped=frozenset(step.key for step in desired.steps) - asked_for | unsynced,
            asked_for=asked_for,
            flags=self._flags(),
            hosts=limit,
            is_limited=bool(self.tags or self.skip_tags or self.limit or self.check),
            idempotent=self.idempotent,
        )
        context.journal.shows_output = True
        desired.keep_on_failure()
        before = environment.status, environment.message
        try:
            await desired.apply()
        except OperationError as error:
            if context.steering.is_limited and environment.status == "failed":  # a trial says nothing of the rest
                environment.status, environment.message = before
                context.journal.save_environment()
                error.without_advice()
            raise
        return change.status()

    def _flags(self) -> tuple[str, ...]:
        flags = [*(f"--tags={each}" for each in self.tags), *(f"--skip-tags={each}" for each in self.skip_tags)]
        return (*flags, *["-v"] * self.verbosity, *["--check"] * self.check, *["--diff"] * self.diff)

    def _chosen(self, change: Change, steps: list[Node], limit: frozenset[str] | None) -> list[Node]:
        by_name = {step.key.partition(".")[2]: step for step in steps}
        if not by_name:
            raise InputError("the file has no steps; add some under `configure`")
        for name in (each for each in self.steps if each not in by_name):
            raise NotFoundError(f"there is no step {name!r}; {suggest(name, by_name)}")
        chosen: list[Node] = []
        unfit: list[Node] = []
        for name in self.steps or by_name:
            step = by_name[name]
            if limit is not None and limit.isdisjoint(hosts_in(step.spec)):
                continue
            takes_flags = step.kind == "playbook" or not (self.tags or self.skip_tags or self.check or self.idempotent)
            (chosen if takes_flags and not (self.limit and step.kind == "package") else unfit).append(step)
        if unfit:
            names = listed(step.key.partition(".")[2] for step in unfit)
            if self.steps or not chosen:
                raise InputError(f"those flags are for a `playbook` step, which {names} is not; leave them out")
            change.say("warning", f"{names} is left out, as those flags are for a `playbook` step", "warning")
        if not chosen:
            raise InputError(f"none of those steps runs on {listed(self.limit)}")
        return chosen
