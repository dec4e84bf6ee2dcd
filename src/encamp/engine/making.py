"""Creates one resource exactly once, and sees it through to the wanted phase (rules 2 and 3)."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextlib import aclosing
from typing import Any

from encamp.engine.context import Context
from encamp.engine.lookups import SiteLookups
from encamp.engine.pacing import Backoff, Deadline, UnhealthyError, ask_again_after, cancel
from encamp.engine.sighting import sight
from encamp.errors import NoCapacityError, PermanentError, SettingError, TransientError
from encamp.model import Label, Phase
from encamp.provider import Fault, Observed
from encamp.records import Node, Record, RecordState

_SECONDS_TO_HEAR_OUT = 5.0


async def create(context: Context, record: Record) -> Observed:
    """Makes the resource behind a record, or finds the one that an earlier call made."""
    cloud = context.cloud(record.site)
    backoff = Backoff(cloud.provider.patience)
    in_doubt = record.creates > 0
    if not in_doubt:
        record.identity = await context.identity(record.site)
    while True:
        if in_doubt:
            found = await find_unanswered(context, record, patient=not context.kind(record).idempotent)
            if found:
                return found
        before = record.creates
        try:
            async with cloud.slots:
                return await _send(context, record)
        except TransientError as error:
            in_doubt = record.creates > before
            context.journal.say(record.key, RecordState.CREATING, f"trying again: {error}", "info")
            await backoff.wait(error)
        except (PermanentError, NoCapacityError):
            # What took the name, or the last of the room, may be our own earlier call.
            found = await find_unanswered(context, record, patient=True) if record.creates else None
            if found:
                return found
            raise


async def find_unanswered(context: Context, record: Record, *, patient: bool) -> Observed | None:
    """Looks for the token, and gives the record what it finds. If `patient`, until the listing can be believed."""
    cloud = context.cloud(record.site)
    deadline = Deadline(float("inf"), cloud.provider.pace)
    sighting = await sight(context, record)
    while patient and not (sighting.found or sighting.settled):
        context.journal.say(record.key, RecordState.CREATING, "looking for the result of an unanswered create")
        sighting = await sight(context, record, min(deadline.pause(""), record.settles - context.clock()))
    if sighting.found:
        record.id = sighting.found.id
        context.journal.save(record)
    return sighting.found


def note_kind(context: Context, record: Record) -> None:
    """Remembers that the environment has this kind at this site, so that sweeps list it."""
    made = context.environment.kinds.setdefault(record.site or "", [])
    if record.kind not in made:
        made.append(record.kind)
        context.journal.save_environment()


async def store_intent(context: Context, record: Record) -> None:
    note_kind(context, record)
    context.journal.save(record, None if record.creates > 1 else RecordState.CREATING)
    await context.journal.commit()


async def _send(context: Context, record: Record) -> Observed:
    provider = context.cloud(record.site).provider
    settled = record.settles
    context.missed_since.pop(record.token, None)
    record.creates += 1
    record.settles = context.clock() + (context.kind(record).create_timeout or provider.call_timeout) + provider.grace
    try:
        await store_intent(context, record)
    except BaseException:
        record.creates, record.settles = record.creates - 1, settled
        raise
    call = asyncio.create_task(_hear(context, record, settled))
    try:
        return await asyncio.shield(call)
    except asyncio.CancelledError:
        # An answer is worth a moment: without it, the next command must sit out the grace period.
        try:
            await asyncio.wait([call], timeout=_SECONDS_TO_HEAR_OUT)
        finally:
            await cancel([call])
        raise


async def _hear(context: Context, record: Record, settled: float) -> Observed:
    cloud = context.cloud(record.site)
    refused = False
    try:
        kind = context.kind(record)
        observed = await cloud.once(lambda: kind.create(context.request(record)), kind.create_timeout)
        record.id = observed.id
        if cloud.provider.grace:
            record.unseen_until = context.clock() + cloud.provider.id_lag
        return observed
    except (TransientError, PermanentError, NoCapacityError, SettingError) as error:
        refused = not isinstance(error, TransientError) or error.refused
        raise
    finally:
        if refused:
            record.creates -= 1
        record.settles = settled if refused else context.clock() + cloud.provider.grace
        context.journal.save(record)


async def make_on_request(context: Context, node: Node) -> Record:
    """Makes something that a command asks for and the file does not have, and waits until it is ready."""
    record = context.new_record(node, node.spec)
    record.on_request = True
    async with aclosing(SiteLookups(context, node.site or "", dry_run=False)) as lookups:
        request, kind = context.request(record), context.kind(record)
        record.resolved = dict(await context.cloud(node.site).call(lambda: kind.check(request, lookups)))
    await settle(context, record, await create(context, record), True, None)
    record.proven = True
    context.journal.save(record, RecordState.READY)
    return record


async def change(
    context: Context, record: Record, observed: Observed, running: bool, **changes: Any
) -> Observed | None:
    request = context.request(record, running=running, **changes)
    return await context.cloud(record.site).call(lambda: context.kind(record).update(request, observed), changes=True)


async def settle(
    context: Context, record: Record, observed: Observed | None, running: bool, timeout: float | None
) -> Observed:
    """Waits until the cloud has it ready (or stopped), asking for each step that this takes."""
    cloud, kind = context.cloud(record.site), context.kind(record)
    wanted = Phase.READY if running or not kind.stoppable else Phase.STOPPED
    actionable = {Phase.INCOMPLETE, *((Phase.READY, Phase.STOPPED) if kind.stoppable else ())}
    deadline: Deadline | None = None
    asked: dict[tuple[Phase, str], float] = {}
    said = None
    while not (observed and observed.phase == wanted):
        if observed:
            note(record, observed)
            raise_if_failed(observed)
            step = (observed.phase, observed.message)
            if observed.phase in actionable and asked.get(step, 0.0) <= context.clock():
                observed = await change(context, record, observed, running)
                asked[step] = context.clock() + ask_again_after(cloud.provider.grace)
                continue
        # Counted from here, so that time spent queueing for a call is not held against it.
        deadline = deadline or Deadline(timeout or kind.timeout, cloud.provider.pace)
        problem = (observed.message or f"it is {observed.phase}") if observed else "it is not listed yet"
        if observed and problem != said:
            said = problem
            context.journal.say(record.key, RecordState.PENDING, problem)
        sighting = await sight(context, record, deadline.pause(problem))
        if sighting.is_gone:
            raise UnhealthyError("it vanished before it was ready")
        observed = sighting.found
    note(record, observed)
    return observed


async def inflict(context: Context, record: Record, fault: Fault) -> Observed | None:
    request = context.request(record)
    return await context.cloud(record.site).call(lambda: context.kind(record).inflict(request, fault), changes=True)


async def halt(context: Context, record: Record, fault: Fault) -> Observed:
    """Pauses a machine, or pulls its plug, and waits until the cloud shows that."""
    observed = await inflict(context, record, fault)
    deadline = Deadline(context.kind(record).timeout, context.cloud(record.site).provider.pace)
    while not (observed and observed.phase == Phase.STOPPED):
        sighting = await sight(context, record, deadline.pause("it still runs"), outputs=False)
        if sighting.is_gone:
            raise UnhealthyError("it has vanished")
        observed = sighting.found
        if observed:
            raise_if_failed(observed)
    return observed


async def resume(context: Context, record: Record, observed: Observed) -> Observed:
    """Lets a paused machine run on. That is asked for whatever the listing shows, which may be from before."""
    return await settle(context, record, await change(context, record, observed, True), True, None)


async def relabel(context: Context, record: Record, observed: Observed, running: bool, new: Mapping[str, str]) -> None:
    labels = {**record.labels, **new}
    await change(context, record, observed, running, labels=labels, changed=frozenset({"labels"}))
    record.labels = labels
    context.journal.save(record)


async def label_retained(context: Context, node: Node, record: Record, observed: Observed) -> None:
    """Labels a resource whose `retain` was added later. The label is all that keeps another state's `gc` away."""
    if not node.retain or Label.RETAIN in record.labels:
        return
    if context.kind(record).relabels:
        await relabel(context, record, observed, node.running, {Label.RETAIN: "true"})
    elif not record.retain:
        message = "its labels cannot change, so `retain` keeps it from `down`, but not from another state's `gc`"
        context.journal.say(record.key, "warning", f"{message} or `down --id --provider`", "warning")


def note(record: Record, observed: Observed) -> None:
    if observed.outputs is not None:
        record.outputs = _plain(observed.outputs)


def raise_if_failed(observed: Observed) -> None:
    if observed.phase == Phase.FAILED:
        raise observed.error or UnhealthyError(observed.message or "the cloud reports it as failed")


def _plain(outputs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in outputs.items() if value is not None}
