"""Puts a snapshot back. Each step is stored, so whoever comes after a kill goes on from there."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from encamp.engine.context import Context, describe, fingerprint
from encamp.engine.guard import Consent
from encamp.engine.pacing import Deadline, UnhealthyError, together
from encamp.engine.plan import Verb, plan_by_records
from encamp.engine.sighting import survey
from encamp.errors import InputError, OperationError, PermanentError, ProviderError
from encamp.model import Phase, new_id
from encamp.provider import Rollback
from encamp.records import Node, Record, RecordState, Restore
from encamp.service.overrides import Overrides
from encamp.service.sharing import can_share
from encamp.snapshots.shape import is_step, made_anew, misfits
from encamp.text import listed

T = TypeVar("T")

RESTORING = "restoring"


async def check(context: Context, name: str, graph: dict[str, Node]) -> None:
    """Raises InputError unless it can be restored. `graph` is what the stored file asks for."""
    snapshot = context.environment.snapshots[name]
    reasons = misfits(context, snapshot)
    if not reasons:
        _refuse_unfinished_changes(context, graph)
        parts = [context.records[key] for key in snapshot["parts"]]
        needed = [*parts, *(context.records[key] for part in parts for key in part.uses)]
        seen = await survey(context, needed)
        for record in needed:
            found = seen[record.token].found
            if not found or found.phase == Phase.DELETING:
                reasons.append(f"{record.key} is gone from the cloud")
            elif found.phase == Phase.FAILED and record.on_request:
                reasons.append(f"{record.key}: {found.message or 'it has failed'}")
    if reasons:
        fix = f"`encamp snapshot save {name}` saves it anew"
        raise InputError(f"the snapshot {name} no longer fits: {'; '.join(reasons)}. Nothing was changed; {fix}")


def _refuse_unfinished_changes(context: Context, graph: dict[str, Node]) -> None:
    """A restore ends by applying the stored file, and must not thereby do what another command has left undone."""
    for key, decision in plan_by_records(context, graph).decisions.items():
        record, node = context.records.get(key), graph.get(key)
        if record and node:
            is_changed = decision.verb in (Verb.UPDATE, Verb.REPLACE) or node.retain != record.retain
            if not (is_changed and record.is_ours and context.cloud(record.site).holds_data(record.kind)):
                continue
        raise InputError(f"a change to {key} was cut short; `encamp up` finishes it. Nothing was changed")


def begin(context: Context, name: str, overrides: Overrides) -> None:
    """Stores that it is under way. From here on the environment is not ready until all of it is back."""
    environment, shape = context.environment, context.environment.snapshots[name]["shape"]
    environment.restore = Restore(name=name, token=new_id(), notes={}, prepared=False, restored=[])
    environment.status, environment.partitions = RESTORING, []
    for key in overrides.names("stop"):
        overrides.drop("stop", key)
    for record in context.records.values():
        if record.profile and record.is_ours:
            record.paused = False
            if can_share(record):  # a key that has been revoked since is about to come back
                record.colleagues = sorted({*record.colleagues, *environment.revoked})
            context.journal.save(record, RecordState.PENDING, RESTORING)
        elif is_step(record) and not shape[record.key]:
            record.resolved, record.proven = {}, False
            context.journal.save(record, RecordState.PENDING, "not run yet; `encamp up` runs it")
        elif is_step(record) and record.state != RecordState.READY:
            if record.id != fingerprint(record.spec, context.records):  # what an edited one got done is undone
                context.actor(context, record).start_again()
            context.journal.save(record, RecordState.READY)
    context.journal.save_environment(RESTORING, name)


async def roll_back(context: Context) -> None:
    """Returns once every part is back. The reconciler then starts the machines."""
    environment, journal = context.environment, context.journal
    restore = environment.restore
    assert restore, "it has begun"
    parts = [context.records[key] for key in environment.snapshots[restore["name"]]["parts"]]
    subjects = [context.records[key] for part in parts for key in part.uses]
    context.consent = Consent(named=frozenset(each.key for each in subjects if not each.retain))
    back = {part.key: asyncio.Event() for part in parts}

    async def put_back(part: Record) -> None:
        for key in part.after:
            await back[key].wait()
        if part.key not in restore["restored"]:
            _take_ids(context, part, await _step_by_step(context, restore, part, context.kind(part).restore))
            restore["restored"].append(part.key)
            journal.save_environment()
            await journal.commit()
        back[part.key].set()

    async def prepare(part: Record) -> None:
        async def step(rollback: Rollback) -> bool | None:
            return await context.kind(part).prepare_restore(rollback) or None

        await _step_by_step(context, restore, part, step)

    try:
        for subject in subjects:
            if objection := context.objection(subject):
                raise PermanentError(f"{subject.key} is not rolled back, as {objection}")
        if not restore["prepared"]:
            await together(map(prepare, parts))
            restore["prepared"] = True
            journal.save_environment()
            await journal.commit()
        await together(map(put_back, parts))
    except (ProviderError, UnhealthyError) as error:
        journal.save_environment("failed", f"{restore['name']} is restored only in part: {describe(error)}")
        raise OperationError(f"{environment.message}\n{advice(context)}") from error
    context.consent = Consent()


def conclude(context: Context, name: str) -> None:
    """Stores that it is over, once the machines have started."""
    context.environment.restore = None
    lost = made_anew(context, context.environment.snapshots[name])
    if lost:
        context.journal.save_environment("failed", f"{listed(lost)} vanished, and is new and not restored")
        raise OperationError(f"{context.environment.message}; `encamp up -e {context.environment.name}` configures it")
    context.journal.save_environment("ready")


def advice(context: Context) -> str:
    which, restore = f"-e {context.environment.name}", context.environment.restore
    name = restore["name"] if restore else ""
    return (
        f"Mend the cause, then run `encamp snapshot restore {name} {which}`. "
        f"`encamp snapshot delete {name} {which}` gives it up."
    )


async def _step_by_step(
    context: Context, restore: Restore, part: Record, step: Callable[[Rollback], Awaitable[T | None]]
) -> T:
    cloud, kind = context.cloud(part.site), context.kind(part)
    subjects = [context.request(context.records[key]) for key in part.uses]
    rollback = Rollback(context.request(part), subjects, restore["token"], restore["notes"].setdefault(part.key, {}))
    deadline = Deadline(kind.timeout, cloud.provider.pace)
    while True:
        try:
            result = await cloud.call(lambda: step(rollback), changes=True, timeout=kind.create_timeout)
        finally:
            context.journal.save_environment()
        if result is not None:
            return result
        await context.journal.commit()
        await asyncio.sleep(deadline.pause(f"{part.uses[0]} is still being restored"))


def _take_ids(context: Context, part: Record, new_ids: Mapping[str, str]) -> None:
    for record in (context.records[key] for key in part.uses):
        if new_ids.get(record.key, record.id) != record.id:
            record.first_id, record.id = record.lasting_id, new_ids[record.key]
            # As after a create, since listings and even the id may be late.
            provider = context.cloud(record.site).provider
            record.settles = context.clock() + provider.grace
            record.unseen_until = context.clock() + provider.id_lag if provider.grace else 0.0
        if record.profile:
            record.clock_behind = bool(part.outputs.get("memory"))
        context.journal.save(record)
