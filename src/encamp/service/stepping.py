"""`do`: runs one of a package's steps on request, from the stored copy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from encamp.engine import acting
from encamp.engine.run import Run, fill
from encamp.errors import InputError, NotFoundError, OperationError, PermanentError, SettingError
from encamp.records import State
from encamp.service.state import State as Shared
from encamp.service.wanting import Wanted
from encamp.spec.packages import RESERVED, step_name
from encamp.spec.steps import select
from encamp.text import listed, suggest

if TYPE_CHECKING:
    from encamp.service.packages import PackageActor


async def do(
    state: Shared,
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
    async with state.turn(name, "do"), state.writing(state.stored(name)) as run:
        work = [(actor, _machines(run, actor, hosts)) for actor in _having(run, step, package)]
        if not (work := [(actor, names) for actor, names in work if names]):
            raise InputError(f"no package with the step {step} runs on {listed(hosts) or 'any machine'}")
        run.take_over()
        ran = []
        for actor, names in work:
            record = actor.record
            try:
                outputs = await actor.do(step, names, variables or {})
            except PermanentError as error:
                run.journal.say(record.key, "failed", str(error), "error")
                mend = f"The machines are left as they are. Mend the cause, then run `encamp do {step} -e {name}`."
                raise OperationError(run.journal.hide(f"{record.key}: {error}\n{mend}")) from error
            record.outputs = actor.values
            run.journal.save(record)
            _refresh_outputs(run)
            await run.journal.commit()
            ran.append({"name": record.key.partition(".")[2], "hosts": names, "outputs": run.journal.hide(outputs)})
    return {"name": name, "step": step, "packages": ran}


def _having(run: Run, step: str, package: str | None) -> list[PackageActor]:
    from encamp.service.packages import PackageActor  # slow to import, and most commands never need it

    records = [each for each in reversed(acting.last_first(run.records.values())) if each.kind == "package"]
    actors = {record.key.partition(".")[2]: PackageActor(run, record) for record in records}
    if not actors:
        raise NotFoundError(f"{run.environment.name} has no package; add one under `configure`, and run `encamp up`")
    if package is not None and package not in actors:
        raise NotFoundError(f"there is no package {package!r}; {suggest(package, actors)}")
    chosen = [actor for name, actor in actors.items() if package in (None, name)]
    if not (having := [actor for actor in chosen if step in actor.package.steps]):
        known = {each for actor in chosen for each in actor.package.steps}
        raise NotFoundError(f"there is no such step as {step!r}; {suggest(step, known)}")
    return having


def _machines(run: Run, actor: PackageActor, patterns: Sequence[str]) -> list[str]:
    machines = {key.partition(".")[2]: record for key, record in run.records.items() if record.profile}
    groups: dict[str, list[str]] = {}
    for name, record in machines.items():
        for group in dict.fromkeys(("all", name, *(record.profile or {})["groups"])):
            groups.setdefault(group, []).append(name)
    try:
        chosen = set(select(patterns or ["all"], {"all": [], **groups}))
    except SettingError as error:
        raise NotFoundError(f"--hosts: {error}") from None
    names = [name for name in actor.record.spec["hosts"] if name in chosen]
    if idle := [name for name in names if machines[name].state != State.READY]:
        raise InputError(f"{listed(idle)} must be running; run `encamp start`, or name the others with --hosts")
    return names


def _refresh_outputs(run: Run) -> None:
    with suppress(PermanentError):  # the environment has never been ready, so others are missing too
        if run.environment.last_ready:
            run.environment.outputs = fill(Wanted.from_store(run).blueprint.header.outputs, run.records)
            run.journal.save_environment()
