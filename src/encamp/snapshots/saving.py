"""Saves and deletes snapshots. Their parts are resources, made and removed as any other."""

from __future__ import annotations

import asyncio

from encamp.engine import making
from encamp.engine.context import Context, describe
from encamp.engine.ending import failure
from encamp.engine.guard import Consent
from encamp.engine.pacing import Deadline, UnhealthyError, together
from encamp.engine.removing import Remover
from encamp.engine.sighting import survey
from encamp.errors import InputError, NoCapacityError, OperationError, PermanentError, ProviderError
from encamp.guests.scripts import route_to
from encamp.model import Phase, new_id
from encamp.provider import Fault
from encamp.records import MARKER, Node, Origin, Record, RecordState, place_of, profile_of
from encamp.snapshots.shape import shape_of
from encamp.ssh import causes, remote
from encamp.text import listed

SAVING = "saving"


def plan(context: Context, name: str) -> list[Node]:
    """The parts of a new snapshot. Raises InputError if there can be none."""
    records = [each for each in context.records.values() if each.site and not each.on_request and each.kind != MARKER]
    sites = {place_of(each.site): each.site for each in records if each.is_ours and not each.retain}
    stem, parts = f"snapshots.{name}-{new_id(4)}", []
    for place, site in sites.items():
        here = [each for each in records if place_of(each.site) == place]
        own = [context.request(each) for each in here if each.is_ours and not each.retain]
        kept = [context.request(each) for each in here if each.external or each.retain]
        which = f"the {context.environment.sites[site or '']['type']} provider"
        try:
            resources = list(context.cloud(site).provider.snapshot(own, kept))
        except NotImplementedError:
            held = listed(each.key for each in own)
            raise InputError(f"{which} has no snapshots, and {held} is on it. Nothing was changed") from None
        except PermanentError as error:
            raise InputError(f"{which} cannot take this snapshot: {error}. Nothing was changed") from None
        for each in resources:
            key, after = f"{stem}.{each.key}", tuple(f"{stem}.{other}" for other in each.after)
            parts.append(Node(key, each.kind, site, each.spec, Origin(key), after, each.uses))
    if not parts:
        raise InputError("there is nothing to save, as what is retained or external is never rolled back")
    return parts


async def save(context: Context, name: str, parts: list[Node]) -> None:
    """Pauses all machines, captures them, and resumes. One of the same name goes only once the new one is whole."""
    environment, journal = context.environment, context.journal
    machines = [each for each in context.records.values() if each.profile and each.is_ours]
    await together(_require_running(context, each) for each in machines)
    unflushed = {key for part in parts if part.spec.get("flush") for key in part.uses}
    await together(_flush(context, each) for each in machines if each.key in unflushed)
    frozen = [each for each in machines if Fault.PAUSE in context.kind(each).faults]
    environment.frozen = [each.key for each in frozen]
    environment.status, environment.message = SAVING, name
    context.take_over()
    journal.save_environment(SAVING, name)
    has_paused = False
    try:
        await together(making.halt(context, each, Fault.PAUSE) for each in frozen)
        has_paused = True
        await together(making.make_on_request(context, part) for part in parts)
        keys = [part.key for part in parts]
        environment.snapshots[name] = {"created": context.clock(), "parts": keys, "shape": shape_of(context)}
        journal.save_environment()
    except (ProviderError, UnhealthyError) as error:
        message = journal.hide.message(
            f"cannot save {name}: {error}\nThe machines and other snapshots are as they were."
        )
        raise (NoCapacityError if isinstance(error, NoCapacityError) else OperationError)(message) from error
    finally:
        await finish(context, has_paused=has_paused)


async def _flush(context: Context, machine: Record) -> None:
    """What a guest has written in the last seconds is in its memory alone."""
    profile = profile_of(machine)
    if profile["ready"] != "none" and profile["connection"] != "winrm":
        result = await remote.run(route_to(context, machine), "sync")
        if not result.ok:
            raise OperationError(f"cannot run `sync` on {machine.key}: {causes.last_line(result.stderr)}")


async def _require_running(context: Context, machine: Record) -> None:
    """Waits until the cloud shows the machine as running.

    Just after `up` or a restore, a late listing may still show it otherwise.
    """
    provider = context.cloud(machine.site).provider
    deadline = Deadline(provider.grace, provider.pace)
    while True:
        found = (await survey(context, [machine]))[machine.token].found
        if found and found.phase == Phase.READY:
            return
        if not found or found.phase == Phase.FAILED or deadline.left <= 0:
            raise InputError(f"{machine.key} is not running; `encamp up` mends it. Nothing was changed")
        await asyncio.sleep(provider.pace[0])


async def finish(context: Context, *, has_paused: bool) -> None:
    """Ends a save, however far it has come: resumes the machines, and removes the parts that no snapshot has.

    Unless it `has_paused` them all, a pause may still be on its way, and would arrive after the call that resumes.
    """
    environment = context.environment
    frozen = [context.records[key] for key in environment.frozen]
    again = f"snapshot save {environment.message}"  # while it is being saved, that is its name
    left: dict[str, str] = {}

    async def resume(machine: Record) -> None:
        try:
            await asyncio.sleep(0 if has_paused else context.cloud(machine.site).provider.grace)
            found = (await survey(context, [machine]))[machine.token].found
            if found:
                await making.resume(context, machine, found)
        except (ProviderError, UnhealthyError) as error:
            left[machine.key] = f"it may still be paused: {describe(error)}"

    # Room comes first, since a guest that a full disk has stopped would stop again.
    is_whole = all(each.state == RecordState.READY for each in _unused_parts(context))
    if not is_whole:
        await _remove_unused_parts(context)
    await together(map(resume, frozen))
    environment.frozen = []
    remains = await _remove_unused_parts(context)
    if left:
        context.journal.save_environment("degraded", "a machine could not be resumed after a snapshot")
        raise failure(context, left | remains, "The rest is as it should be", "up")
    context.journal.save_environment("ready")
    if remains:
        raise failure(context, remains, "The machines run as before", again)


async def delete(context: Context, name: str) -> None:
    """The name goes first, so that what a kill leaves is never taken for a snapshot."""
    context.environment.snapshots.pop(name, None)
    context.take_over()
    left = await _remove_unused_parts(context)
    if left:
        raise failure(context, left, "The snapshot can no longer be restored", f"snapshot delete {name}")


def _unused_parts(context: Context) -> list[Record]:
    used = {key for snapshot in context.environment.snapshots.values() for key in snapshot["parts"]}
    return [each for each in context.records.values() if each.key.startswith("snapshots.") and each.key not in used]


def has_remains(context: Context) -> bool:
    return bool(_unused_parts(context))


async def _remove_unused_parts(context: Context) -> dict[str, str]:
    parts = _unused_parts(context)
    context.consent = Consent(named=frozenset(each.key for each in parts))
    return await Remover(context).remove(parts)
