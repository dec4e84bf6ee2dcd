"""Brings an environment up, takes it down, or stops it. `aborting` goes back after a failed `up`."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from encamp.engine import acting, adopting, making, sweeping
from encamp.engine.aborting import KeepEvidence, give_up
from encamp.engine.admission import Admission
from encamp.engine.context import Context, describe, fill, fill_known
from encamp.engine.ending import end, failure, in_doubt, release, sweep
from encamp.engine.expiry import publish_expiry
from encamp.engine.guard import Consent
from encamp.engine.pacing import together
from encamp.engine.plan import Verb, in_the_way, unwanted
from encamp.engine.readiness import Probe
from encamp.engine.reconciler import Reconciler
from encamp.engine.removing import Remover, bound_to
from encamp.engine.restores import GIVEN_UP, give_up_restore, half_restored
from encamp.engine.sighting import sight, survey
from encamp.errors import EncampError, OperationError, PermanentError, ProviderError, UnknownOutputError
from encamp.model import Phase
from encamp.provider import Fault, Observed
from encamp.records import Node, Record, RecordState, hosts_in, machine_key
from encamp.text import counted, listed


async def bring_up(
    context: Context,
    admission: Admission,
    probe: Probe,
    keep_evidence: KeepEvidence,
    remember: Callable[[], None],
    can_spare: Callable[[Iterable[Exception]], bool],
) -> bool:
    """Carries out an admitted plan. `remember` notes the fallbacks taken, whatever the outcome.

    Returns False, with nothing undone, if it can do without what failed and is to be planned again.
    """
    environment, journal = context.environment, context.journal
    if environment.message == GIVEN_UP:
        _warn_of_half_restored(context, admission)
    resumed = environment.status not in ("ready", "stopped") and bool(context.records)
    twins = any(len(sighting.copies) > 1 for sighting in admission.seen.values())
    if any(decision.verb != Verb.KEEP for decision in admission.plan.decisions.values()):
        journal.save_environment("creating" if environment.last_ready is None else "updating")
    reconciler = Reconciler(context, admission, probe)
    failures = reconciler.failures
    try:
        await _deal_with_unrecorded(context, admission)
        await publish_expiry(context)
        await _clear_the_way(context, reconciler.graph)
        await reconciler.converge()
        if not failures:
            unrun = [key for key in context.steering.skipped if not context.records[key].proven]
            environment.outputs = _outputs(context, admission.blueprint.header.outputs, {*reconciler.deferred, *unrun})
    except OperationError:
        raise
    except UnknownOutputError as error:
        failures["outputs"] = error
    except EncampError as error:
        failures[environment.name] = error
    finally:
        remember()
    for cause in failures.values():
        if isinstance(cause, OperationError):
            raise cause
    if failures and can_spare(failures.values()):
        return False
    if failures:
        raise await give_up(context, admission, failures, keep_evidence)
    await _conclude(context, admission.blueprint.graph(admission.choices), suspicious=resumed or twins)
    return True


def _warn_of_half_restored(context: Context, admission: Admission) -> None:
    """Warns of what a restore left half done.

    That may hold the only copy of somebody's work, so it is started as it is.
    """
    held = (each for each in context.records.values() if context.holds_work(each) and not each.retain)
    kept = sorted(each.key for each in held if not (each.on_request or admission.plan.renews(each.key)))
    if kept:
        context.journal.say("", "warning", f"{listed(kept)} may be restored only in part: {GIVEN_UP}", "warning")


async def _deal_with_unrecorded(context: Context, admission: Admission) -> None:
    """Deletes what admission found without a record if the command names it, and else reports it."""
    for site, found in admission.unrecorded:
        if sweeping.permitted([found], context.consent):
            await sweeping.delete(context.cloud(site), [found], context.consent, lambda gone: None)
            context.environment.discarded.append(found.token)
            context.journal.say(found.key, "swept", f"deleted the unrecorded {found.observed.id}", "info")
        else:
            context.journal.say("", "warning", admission.describe_unrecorded(found), "warning")


async def _clear_the_way(context: Context, graph: Mapping[str, Node]) -> None:
    left = await release(context, _leaving(context, in_the_way(context, graph)))
    if left:
        raise PermanentError("; ".join(f"cannot delete {key}: {why}" for key, why in left.items()))


def _leaving(context: Context, records: list[Record]) -> list[Record]:
    """Tells the guard that these have left the file or their group."""
    context.consent = dataclasses.replace(context.consent, leaving=frozenset(record.key for record in records))
    return records


def _outputs(context: Context, written: Mapping[str, Any], deferred: Collection[str]) -> dict[str, Any]:
    """The file's outputs, filled in. One that names something on a stopped site stays as it was."""
    unknown = fill_known(written, context.records, deferred)[1] if deferred else ()
    before = context.environment.outputs
    known = {name: fill(value, context.records) for name, value in written.items() if name not in unknown}
    return known | {name: before[name] for name in unknown if name in before}


async def _conclude(context: Context, graph: Mapping[str, Node], *, suspicious: bool) -> None:
    """Stores that all that is wanted is ready, and removes the rest."""
    environment, journal = context.environment, context.journal
    environment.last_ready = {"manifest": environment.manifest, "overrides": environment.overrides, "keys": list(graph)}
    journal.save_environment()
    await _see_new_ids(context, graph)
    left = await release(context, _leaving(context, unwanted(context, graph)))
    if suspicious or in_doubt(context.records.values()):
        left |= await _sweep_after_grace(context)
    if left:
        journal.save_environment("degraded", f"{counted(len(left), 'resource')} could not be deleted")
        raise failure(context, left, "Everything wanted is ready", "up")
    failed = [context.records[key] for key in sorted(context.steering.skipped)]
    for step in (each for each in failed if each.state == RecordState.FAILED):
        journal.save_environment("failed", f"{step.key}: {step.message}")
        return
    if environment.restore:  # that has more to do, and says itself when it is ready
        return
    status = "ready" if all(node.running for node in graph.values()) else "stopped"
    journal.save_environment(status if status != environment.status else None)


async def _see_new_ids(context: Context, graph: Collection[str]) -> None:
    """Looks once for what was ready as soon as it was made. Until it is seen, its absence takes minutes to believe."""

    async def look(record: Record) -> None:
        with suppress(ProviderError):  # it only saves time later
            await sight(context, record, outputs=False)
        context.journal.save(record)

    now = context.clock()
    new = [record for record in context.records.values() if record.unseen_until > now and record.key in graph]
    await together(look(record) for record in new if context.can_reach(record.site))


async def _sweep_after_grace(context: Context) -> dict[str, str]:
    """Sweeps once listings have caught up with every repeated create, which may have made a twin."""
    repeated = [record for record in context.records.values() if record.creates > 1]
    settled = max((record.settles for record in repeated if not context.kind(record).idempotent), default=0.0)
    if settled > context.clock():
        context.journal.say("", context.environment.status, "waiting to see whether a repeated create made a twin")
        await asyncio.sleep(settled - context.clock())
    left = await sweep(context)
    if left:
        return left
    for record in repeated:
        if record.settles <= context.clock():
            record.creates = 1
            context.journal.save(record)
    return {}


async def take_down(context: Context) -> None:
    """Removes the whole environment, for a command that has declared that it destroys everything."""
    assert context.consent.everything, "this command has no consent to take an environment down"
    records = list(context.records.values())
    if context.consent.purge:
        try:
            await adopting.find_other_users(context, records)
        except ProviderError as error:
            raise failure(context, {"retained": str(error)}, "Nothing was changed", "down --purge") from error
    for record in half_restored(context):  # if this is cut short, no `up` may take it for sound
        context.journal.save(record, RecordState.DELETING)
    give_up_restore(context)
    context.journal.save_environment("deleting")
    doubt = in_doubt(records)
    # Side by side: they share their first listings, and a stray may be what keeps a network in use.
    strays, left = await together([sweep(context), release(context, records)])
    if (doubt or strays) and not left:
        strays = await sweep(context)
    left = left or strays
    if left:
        context.journal.save_environment("failed", f"{counted(len(left), 'resource')} could not be deleted")
        raise failure(context, left, f"Left: {counted(len(context.records), 'resource')}", "down")
    end(context, "")


async def stop(context: Context, records: Collection[Record], fault: Fault | None = None) -> None:
    """Stops these machines, after the actions on them have wound down. A `fault` gives them no time for that."""
    names = [record.key.partition(".")[2] for record in records]
    if fault != Fault.PAUSE:
        guests = _guests_of(context, records)
        context.consent = Consent(named=frozenset(record.key for record in guests))
        await Remover(context).remove(guests, "what it runs on stops, and `start` makes it anew")
    if fault == Fault.HARD_STOP:
        acting.lose_power(context, names)
    elif fault is None:
        await acting.pause(context, names)
    seen = await survey(context, records)

    async def stop_one(record: Record) -> str | None:
        try:
            await _stop_one(context, record, seen[record.token].found, fault)
        except OperationError:
            raise
        except Exception as error:
            context.journal.save(record, RecordState.FAILED, describe(error), "error")
            return describe(error)
        record.paused = fault == Fault.PAUSE
        context.journal.save(record, RecordState.STOPPED, "paused" if record.paused else "")
        return None

    outcomes = await together(stop_one(record) for record in records)
    failed = {record.key: why for record, why in zip(records, outcomes, strict=True) if why}
    if failed:
        raise failure(context, failed, "The others are stopped", fault or "stop")
    context.journal.save_environment("stopped" if context.environment.status == "ready" else None)


async def _stop_one(context: Context, record: Record, observed: Observed | None, fault: Fault | None) -> None:
    if observed is None:
        raise PermanentError("it is missing")
    if fault:
        record.paused = record.paused or fault == Fault.PAUSE
        context.journal.save(record, RecordState.PENDING, "pausing" if fault == Fault.PAUSE else "stopping")
        await context.journal.commit()
        await making.halt(context, record, fault)
        return
    if record.paused:  # it cannot shut down while it is frozen
        context.journal.save(record, RecordState.PENDING, "stopping")
        await context.journal.commit()
        observed = await making.resume(context, record, observed)
    elif observed.phase == Phase.STOPPED and record.state == RecordState.READY:
        # The listing may be from before it was started.
        observed = await making.change(context, record, observed, False)
    context.journal.save(record, RecordState.PENDING, "stopping")
    await making.settle(context, record, observed, False, None)


def _guests_of(context: Context, stopping: Iterable[Record]) -> list[Record]:
    """The machines on sites whose hosts all stop. They die with those, yet are listed as alive for a while."""
    off = {record.key for record in stopping}
    off.update(record.key for record in context.records.values() if record.state == RecordState.STOPPED)
    guests = []
    for record in context.records.values():
        maker = context.maker_of(record.site)
        if not (maker and record.profile and context.can_reach(record.site)):
            continue
        hosts = hosts_in(context.records[maker].spec)
        if hosts and all(machine_key(name) in off for name in hosts):
            guests += [record, *bound_to(context, record.key)]
    return guests
