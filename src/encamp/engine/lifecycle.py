"""The engine's whole operations: up with its abort, down, and stop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from encamp.engine import acting, making
from encamp.engine.admission import Admission
from encamp.engine.context import Context, describe, fill, fill_known
from encamp.engine.expiry import publish_expiry
from encamp.engine.pacing import UnhealthyError, together
from encamp.engine.plan import MARKER, Verb, in_the_way, is_ours, survey, unwanted
from encamp.engine.readiness import Probe
from encamp.engine.reconciler import Reconciler
from encamp.engine.removing import Remover, bound_to
from encamp.engine.sweeping import sweep_strays
from encamp.errors import EncampError, NoCapacityError, OperationError, PermanentError, ProviderError
from encamp.records import Node, Record, RecordState
from encamp.text import counted

_MOST_FAILURES_SHOWN = 10


async def bring_up(
    context: Context,
    admission: Admission,
    probe: Probe,
    remember: Callable[[], None],
    can_spare: Callable[[Iterable[Exception]], bool],
) -> bool:
    """`remember` notes the fallbacks taken, whatever the outcome.

    False, with nothing undone, if it can do without what failed and is to be planned again.
    """
    environment, journal = context.environment, context.journal
    resumed = environment.status not in ("ready", "stopped") and bool(context.records)
    twins = any(len(sighting.copies) > 1 for sighting in admission.seen.values())
    if any(decision.verb != Verb.KEEP for decision in admission.plan.decisions.values()):
        journal.save_environment("creating" if environment.last_ready is None else "updating")
    reconciler = Reconciler(context, admission, probe)
    failures = reconciler.failures
    try:
        await publish_expiry(context)
        await _remove_or_raise(context, in_the_way(context, reconciler.graph))
        await reconciler.converge()
        if not failures:
            environment.outputs = _outputs(context, admission.blueprint.header.outputs, reconciler.deferred)
    except OperationError:
        raise
    except EncampError as error:
        failures["outputs" if "${" in str(error) else environment.name] = error
    finally:
        remember()
    if fatal := next((error for error in failures.values() if isinstance(error, OperationError)), None):
        raise fatal
    if failures and can_spare(failures.values()):
        return False
    if failures:
        raise await _give_up(context, failures, keep=admission.blueprint.header.on_failure == "keep")
    await _conclude(context, admission.blueprint.graph(admission.choices), suspicious=resumed or twins)
    return True


def _outputs(context: Context, written: Mapping[str, Any], deferred: Collection[str]) -> dict[str, Any]:
    """One that names something on a stopped cluster stays as it was."""
    unknown = fill_known(written, context.records, deferred)[1] if deferred else ()
    before = context.environment.outputs
    known = {name: fill(value, context.records) for name, value in written.items() if name not in unknown}
    return known | {name: before[name] for name in unknown if name in before}


async def _conclude(context: Context, graph: Mapping[str, Node], *, suspicious: bool) -> None:
    """All that is wanted is ready, so the rest can go."""
    environment, journal = context.environment, context.journal
    environment.last_ready = {"manifest": environment.manifest, "overrides": environment.overrides, "keys": list(graph)}
    journal.save_environment()
    left = await _release(context, unwanted(context, graph))
    if suspicious or _in_doubt(context.records.values()):
        left |= await _sweep_after_grace(context)
    if left:
        journal.save_environment("degraded", f"{counted(len(left), 'resource')} could not be deleted")
        raise _failure(context, left, "Everything wanted is ready", "up")
    status = "ready" if all(node.running for node in graph.values()) else "stopped"
    journal.save_environment(status if status != environment.status else None)


async def take_down(context: Context, *, purge: bool = False) -> None:
    context.journal.save_environment("deleting")
    doubt = _in_doubt(context.records.values())
    # Side by side: they share their first listings, and a stray may be what keeps a network in use.
    strays, left = await together([_sweep(context), _release(context, list(context.records.values()), purge=purge)])
    if (doubt or strays) and not left:
        strays = await _sweep(context)
    if left := left or strays:
        context.journal.save_environment("failed", f"{counted(len(left), 'resource')} could not be deleted")
        raise _failure(context, left, f"Left: {counted(len(context.records), 'resource')}", "down")
    _end(context, "")


async def stop(context: Context, records: Collection[Record]) -> None:
    await Remover(context).remove(_guests_of(context, records), "its cluster stops, and `start` makes it anew")
    await acting.pause(context, [record.key.partition(".")[2] for record in records])
    seen = await survey(context, records)

    async def stop_one(record: Record) -> str | None:
        try:
            if (observed := seen[record.token].found) is None:
                raise PermanentError("it is missing")
            context.journal.save(record, RecordState.PENDING, "stopping")
            await making.settle(context, record, observed, False, None)
        except OperationError:
            raise
        except Exception as error:
            context.journal.save(record, RecordState.FAILED, describe(error), "error")
            return describe(error)
        context.journal.save(record, RecordState.STOPPED)
        return None

    outcomes = await together(map(stop_one, records))
    if failed := {record.key: why for record, why in zip(records, outcomes, strict=True) if why}:
        raise _failure(context, failed, "The others are stopped", "stop")
    context.journal.save_environment("stopped" if context.environment.status == "ready" else None)


def _guests_of(context: Context, stopping: Iterable[Record]) -> list[Record]:
    """The machines on clusters that stop altogether. They die with those, yet are listed as alive for a while."""
    off = {
        record.key for record in (*stopping, *(r for r in context.records.values() if r.state == RecordState.STOPPED))
    }
    guests = []
    for record in (record for record in context.records.values() if record.profile and context.can_reach(record.site)):
        hosts = context.records[maker].spec["hosts"] if (maker := context.maker_of(record.site)) else ()
        if hosts and all(f"machines.{name}" in off for name in hosts):
            guests += [record, *bound_to(context, record.key)]
    return guests


def _in_doubt(records: Iterable[Record]) -> bool:
    return any(record.creates > 1 or (record.creates and record.id is None) for record in records)


async def _sweep(context: Context) -> dict[str, str]:
    """Returns why any strays are left."""
    try:
        await sweep_strays(context)
    except (ProviderError, UnhealthyError) as error:
        return {"strays": str(error)}
    return {}


async def _sweep_after_grace(context: Context) -> dict[str, str]:
    """A second create may have made a twin, which shows once listings have caught up with it."""
    repeated = [record for record in context.records.values() if record.creates > 1]
    settled = max((record.settles for record in repeated if not context.kind(record).idempotent), default=0.0)
    if settled > context.clock():
        context.journal.say("", context.environment.status, "waiting to see whether a repeated create made a twin")
        await asyncio.sleep(settled - context.clock())
    if left := await _sweep(context):
        return left
    for record in repeated:
        if record.settles <= context.clock():
            record.creates = 1
            context.journal.save(record)
    return {}


async def _release(context: Context, records: list[Record], *, purge: bool = False) -> dict[str, str]:
    """Removes all but retained resources. Returns why any are left."""
    doomed = []
    for record in records:
        keep = (
            record.retain and is_ours(record) and (record.id or record.creates) and record.state != RecordState.DELETING
        )
        if purge or not keep:
            doomed.append(record)
        elif record.state != RecordState.RETAINED:
            record.adopted = True
            context.journal.save(record, RecordState.RETAINED, "the next `up` finds it again")
    return await Remover(context).remove(doomed)


async def _remove_or_raise(context: Context, records: list[Record]) -> None:
    for key, why in (await Remover(context).remove(records)).items():
        raise PermanentError(f"cannot delete {key}: {why}")


async def _give_up(context: Context, failures: Mapping[str, Exception], *, keep: bool) -> EncampError:
    environment, journal = context.environment, context.journal
    causes = {key: describe(error) for key, error in failures.items()}
    first = "{}: {}".format(*next(iter(causes.items())))
    if keep:
        journal.save_environment("failed", first)
        left, mend = (f"Left as it is: {counted(len(context.records), 'resource')}", "up` to go on, or `encamp down")
    elif stuck := await _abort(context):
        causes.update((key, f"could not be deleted: {why}") for key, why in stuck.items())
        journal.save_environment("failed", first)
        left, mend = f"Left: {counted(len(stuck), 'resource')} that could not be deleted", "down"
    elif environment.last_ready is None:
        _end(context, first)
        left, mend = "Nothing is left" + (" but what was retained" if context.records else ""), "up"
    else:
        records = [context.records.get(key) for key in environment.last_ready["keys"]]
        states = {record.state if record else None for record in records}
        whole = (
            "ready"
            if states <= {RecordState.READY}
            else "stopped"
            if states <= {RecordState.READY, RecordState.STOPPED}
            else None
        )
        journal.save_environment(whole or "degraded", first)
        left, mend = "What was added is removed, and the rest is left", "up"
    error = _failure(context, causes, left, mend)
    no_room = all(isinstance(cause, NoCapacityError) for cause in failures.values())
    result = NoCapacityError(str(error)) if no_room else error
    result.__cause__ = next(iter(failures.values()))
    return result


async def _abort(context: Context) -> dict[str, str]:
    """Goes back to the last ready state (rule 6). Returns why anything added since is still there."""
    environment = context.environment
    last_ready = environment.last_ready
    if last_ready:
        environment.manifest, environment.overrides = last_ready["manifest"], last_ready["overrides"]
    context.journal.save_environment("aborting")
    kept = set(last_ready["keys"] if last_ready else ())

    def stays(record: Record) -> bool:
        return (record.key in kept and record.proven) or (record.kind == MARKER and last_ready is not None)

    needed = {key for record in context.records.values() if stays(record) for key in record.uses}
    added = [record for record in context.records.values() if not stays(record) and record.key not in needed]
    doubt = _in_doubt(added)
    await _release(context, [record for record in added if record.adopted and record.retain])
    left = await Remover(context).remove([record for record in added if not (record.adopted and record.retain)])
    return await _sweep(context) if doubt and not left else left


def _end(context: Context, message: str) -> None:
    """Keeps the name, the events and any retained resources. Keys, files and secrets go."""
    environment = context.environment
    context.journal.save_environment("down", message)
    environment.manifest, environment.overrides, environment.outputs, environment.pins = {}, {}, {}, {}
    environment.last_ready = environment.expires = environment.ttl = None
    environment.private_key = environment.public_key = ""
    environment.starts = environment.lease = environment.warned = None
    environment.tethered, environment.rsa_keys, environment.booked = False, [], {}
    if not context.records:
        environment.sites, environment.kinds, environment.secrets = {}, {}, []
    context.journal.save_files({}, keep=())


def _failure(context: Context, causes: Mapping[str, str], left: str, command: str) -> OperationError:
    lines = [f"{key}: {why}" for key, why in causes.items()]
    if len(lines) > _MOST_FAILURES_SHOWN:
        lines[_MOST_FAILURES_SHOWN:] = [f"and {len(lines) - _MOST_FAILURES_SHOWN} more; see `encamp events`"]
    name = f" -e {context.environment.name}"
    commands = command.replace("up`", f"up{name}`") + name
    return OperationError(
        context.journal.hide.message("\n".join([*lines, f"{left}. Mend the cause, then run `encamp {commands}`."]))
    )
