"""Creates one resource exactly once, and sees it through to the wanted phase (rules 2 and 3)."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import Any

from encamp.engine.pacing import Backoff, Deadline, UnhealthyError, cancel
from encamp.engine.run import Run
from encamp.errors import NoCapacityError, PermanentError, SettingError, TransientError
from encamp.model import Label, Phase
from encamp.provider import Observed
from encamp.records import Node, Record, State

_SECONDS_TO_HEAR_OUT = 5.0
_LEAST_SECONDS_TO_ASK_AGAIN = 5.0


def ask_again_after(grace: float) -> float:
    """Until then, a listing that shows no effect may just be late."""
    return max(grace, _LEAST_SECONDS_TO_ASK_AGAIN)


async def create(run: Run, record: Record) -> Observed:
    """Makes the resource behind a record, or finds the one that an earlier call made."""
    cloud = run.cloud(record.site)
    backoff = Backoff(cloud.provider.patience)
    in_doubt = record.creates > 0
    while True:
        if in_doubt and (found := await find_unanswered(run, record, patient=not run.kind(record).idempotent)):
            return found
        before = record.creates
        try:
            async with cloud.slots:
                return await _send(run, record)
        except TransientError as error:
            in_doubt = record.creates > before
            run.journal.say(record.key, State.CREATING, f"trying again: {error}", "info")
            await backoff.wait(error)
        except (PermanentError, NoCapacityError):
            # What took the name, or the last of the room, may be our own earlier call.
            if record.creates and (found := await find_unanswered(run, record, patient=True)):
                return found
            raise


async def find_unanswered(run: Run, record: Record, *, patient: bool) -> Observed | None:
    """Looks for the token, and gives the record what it finds. If `patient`, until the listing can be believed."""
    cloud = run.cloud(record.site)
    deadline = Deadline(float("inf"), cloud.provider.pace)
    sighting = await run.sight(record)
    while patient and not (sighting.found or sighting.settled):
        run.journal.say(record.key, State.CREATING, "looking for the result of an unanswered create")
        sighting = await run.sight(record, min(deadline.pause(""), record.settles - run.clock()))
    if sighting.found:
        record.id = sighting.found.id
        run.journal.save(record)
    return sighting.found


async def store_intent(run: Run, record: Record) -> None:
    made = run.environment.kinds.setdefault(record.site or "", [])
    if record.kind not in made:
        made.append(record.kind)
        run.journal.save_environment()
    run.journal.save(record, None if record.creates > 1 else State.CREATING)
    await run.journal.commit()


async def _send(run: Run, record: Record) -> Observed:
    provider = run.cloud(record.site).provider
    settled = record.settles
    record.creates += 1
    record.settles = run.clock() + provider.call_timeout + provider.grace
    try:
        await store_intent(run, record)
    except BaseException:
        record.creates, record.settles = record.creates - 1, settled
        raise
    call = asyncio.create_task(_hear(run, record, settled))
    try:
        return await asyncio.shield(call)
    except asyncio.CancelledError:
        # An answer is worth a moment: without it, the next command must sit out the grace period.
        try:
            await asyncio.wait([call], timeout=_SECONDS_TO_HEAR_OUT)
        finally:
            await cancel([call])
        raise


async def _hear(run: Run, record: Record, settled: float) -> Observed:
    cloud = run.cloud(record.site)
    refused = False
    try:
        observed = await cloud.once(lambda: run.kind(record).create(run.request(record)))
        record.id = observed.id
        return observed
    except (TransientError, PermanentError, NoCapacityError, SettingError) as error:
        refused = not isinstance(error, TransientError) or error.refused
        raise
    finally:
        record.creates -= refused
        record.settles = settled if refused else run.clock() + cloud.provider.grace
        run.journal.save(record)


async def change(run: Run, record: Record, observed: Observed, running: bool, **changes: Any) -> Observed | None:
    request = run.request(record, running=running, **changes)
    return await run.cloud(record.site).call(lambda: run.kind(record).update(request, observed), changes=True)


async def settle(run: Run, record: Record, observed: Observed | None, running: bool, timeout: float | None) -> Observed:
    """Waits until the cloud has it ready (or stopped), asking for each step that this takes."""
    cloud, kind = run.cloud(record.site), run.kind(record)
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
            if observed.phase in actionable and asked.get(step, 0.0) <= run.clock():
                observed = await change(run, record, observed, running)
                asked[step] = run.clock() + ask_again_after(cloud.provider.grace)
                continue
        # Counted from here, so that time spent queueing for a call is not held against it.
        deadline = deadline or Deadline(timeout or kind.timeout, cloud.provider.pace)
        problem = (observed.message or f"it is {observed.phase}") if observed else "it is not listed yet"
        if observed and problem != said:
            run.journal.say(record.key, State.PENDING, said := problem)
        sighting = await run.sight(record, deadline.pause(problem))
        if not sighting.found and sighting.settled:
            raise UnhealthyError("it vanished before it was ready")
        observed = sighting.found
    note(record, observed)
    return observed


async def label_retained(run: Run, node: Node, record: Record, observed: Observed) -> None:
    """For a `retain` that was added later: the label is all that keeps another state's `gc` away."""
    if not node.retain or Label.RETAIN in record.labels:
        return
    if run.kind(record).relabels:
        labels = {**record.labels, Label.RETAIN: "true"}
        await change(run, record, observed, node.running, labels=labels, changed=frozenset({"labels"}))
        record.labels = labels
        run.journal.save(record)
    elif not record.retain:
        message = "its labels cannot change, so `retain` keeps it from `down`, but not from another state's `gc`"
        run.journal.say(record.key, "warning", f"{message} or `down --id --provider`", "warning")


def note(record: Record, observed: Observed) -> None:
    if observed.outputs is not None:
        record.outputs = _plain(observed.outputs)


def raise_if_failed(observed: Observed) -> None:
    if observed.phase == Phase.FAILED:
        raise observed.error or UnhealthyError(observed.message or "the cloud reports it as failed")


def _plain(outputs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in outputs.items() if value is not None}
