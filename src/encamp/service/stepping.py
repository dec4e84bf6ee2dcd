"""`do`: runs one of a package's steps on request, from the stored copy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from encamp.engine import acting
from encamp.engine.context import Context, fill
from encamp.errors import InputError, NotFoundError, OperationError, PermanentError, SettingError
from encamp.records import RecordState
from encamp.service.desired import Desired
from encamp.service.runtime import Runtime
from encamp.spec.packages import RESERVED, step_name
from encamp.spec.steps import select
from encamp.text import listed, suggest

if TYPE_CHECKING:
    from encamp.playbooks.package_actor import PackageActor


async def do(
    runtime: Runtime,
    name: str,
    step: str,
    package: str | None = None,
    hosts: Sequence[str] = (),
    variables: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Runs `step` in each package that has it, in the file's order. The result is JSON, with secrets hidden."""
    try:
        step = step_name(step)
    except ValueError as error:
        raise InputError(str(error)) from None
    if taken := [each for each in variables or () if each in RESERVED]:
        raise InputError(f"--var {taken[0]}: a package's steps get that from Encamp; call it something else")
    async with runtime.turn(name, "do"), runtime.writing(runtime.stored(name)) as context:
        work = [(actor, _machines(context, actor, hosts)) for actor in _having(context, step, package)]
        if not (work := [(actor, names) for actor, names in work if names]):
            raise InputError(f"no package with the step {step} runs on {listed(hosts) or 'any machine'}")
        context.take_over()
        ran = []
        for actor, names in work:
            record = actor.record
            try:
                outputs = await actor.do(step, names, variables or {})
            except PermanentError as error:
                context.journal.say(record.key, "failed", str(error), "error")
                mend = f"The machines are left as they are. Mend the cause, then run `encamp do {step} -e {name}`."
                raise OperationError(context.journal.hide(f"{record.key}: {error}\n{mend}")) from error
            record.outputs = actor.values
            context.journal.save(record)
            _refresh_outputs(context)
            await context.journal.commit()
            ran.append({"name": record.key.partition(".")[2], "hosts": names, "outputs": context.journal.hide(outputs)})
    return {"name": name, "step": step, "packages": ran}


def _having(context: Context, step: str, package: str | None) -> list[PackageActor]:
    from encamp.playbooks.package_actor import PackageActor  # slow to import, and most commands never need it

    records = [each for each in reversed(acting.last_first(context.records.values())) if each.kind == "package"]
    actors = {record.key.partition(".")[2]: PackageActor(context, record) for record in records}
    if not actors:
        raise NotFoundError(
            f"{context.environment.name} has no package; add one under `configure`, and run `encamp up`"
        )
    if package is not None and package not in actors:
        raise NotFoundError(f"there is no package {package!r}; {suggest(package, actors)}")
    chosen = [actor for name, actor in actors.items() if package in (None, name)]
    if not (having := [actor for actor in chosen if step in actor.package.steps]):
        known = {each for actor in chosen for each in actor.package.steps}
        raise NotFoundError(f"there is no such step as {step!r}; {suggest(step, known)}")
    return having


def _machines(context: Context, actor: PackageActor, patterns: Sequence[str]) -> list[str]:
    machines = {key.partition(".")[2]: record for key, record in context.records.items() if record.profile}
    groups: dict[str, list[str]] = {}
    for name, record in machines.items():
        for group in dict.fromkeys(("all", name, *(record.profile or {})["groups"])):
            groups.setdefault(group, []).append(name)
    try:
        chosen = set(select(patterns or ["all"], {"all": [], **groups}))
    except SettingError as error:
        raise NotFoundError(f"--hosts: {error}") from None
    names = [name for name in actor.record.spec["hosts"] if name in chosen]
    if idle := [name for name in names if machines[name].state != RecordState.READY]:
        raise InputError(f"{listed(idle)} must be running; run `encamp start`, or name the others with --hosts")
    return names


def _refresh_outputs(context: Context) -> None:
    with suppress(PermanentError):  # the environment has never been ready, so others are missing too
        if context.environment.last_ready:
            context.environment.outputs = fill(Desired.from_store(context).blueprint.header.outputs, context.records)
            context.journal.save_environment()
