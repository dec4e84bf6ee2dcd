"""The engine's whole operations: up with its abort, down, and stop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from encamp.engine import acting, making
from encamp.engine.admission import Admission
from encamp.engine.expiry import publish_expiry
from encamp.engine.pacing import UnhealthyError, together
from encamp.engine.plan import MARKER, Action, in_the_way, is_ours, survey, unwanted
from encamp.engine.readiness import Probe
from encamp.engine.reconciler import Reconciler
from encamp.engine.removing import Remover, bound_to
from encamp.engine.run import Run, describe, fill, fill_known
from encamp.engine.sweeping import sweep_strays
from encamp.errors import EncampError, NoCapacityError, OperationError, PermanentError, ProviderError
from encamp.records import Node, Record, State
from encamp.text import counted

_MOST_FAILURES_SHOWN = 10


async def bring_up(
    run: Run,
    admission: Admission,
    probe: Probe,
    remember: Callable[[], None],
    can_spare: Callable[[Iterable[Exception]], bool],
) -> bool:
    """`remember` notes the fallbacks taken, whatever the outcome.

    False, with nothing undone, if it can do without what failed and is to be planned again.
    """
    environment, journal = run.environment, run.journal
    resumed = environment.status not in ("ready", "stopped") and bool(run.records)
    twins = any(len(sighting.copies) > 1 for sighting in admission.seen.values())
    if any(decision.action != Action.KEEP for decision in admission.plan.decisions.values()):
        journal.save_environment("creating" if environment.last_ready is None else "updating")
    reconciler = Reconciler(run, admission, probe)
    failures = reconciler.failures
    try:
        await publish_expiry(run)
        await _remove_or_raise(run, in_the_way(run, reconciler.graph))
        await reconciler.converge()
        if not failures:
            environment.outputs = _outputs(run, admission.blueprint.header.outputs, reconciler.deferred)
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
        raise await _give_up(run, failures, keep=admission.blueprint.header.on_failure == "keep")
    await _conclude(run, admission.blueprint.graph(admission.choices), suspicious=resumed or twins)
    return True


def _outputs(run: Run, written: Mapping[str, Any], deferred: Collection[str]) -> dict[str, Any]:
    """One that names something on a stopped cluster stays as it was."""
    unknown = fill_known(written, run.records, deferred)[1] if deferred else ()
    before = run.environment.outputs
    known = {name: fill(value, run.records) for name, value in written.items() if name not in unknown}
    return known | {name: before[name] for name in unknown if name in before}


async def _conclude(run: Run, graph: Mapping[str, Node], *, suspicious: bool) -> None:
    """All that is wanted is ready, so the rest can go."""
    environment, journal = run.environment, run.journal
    environment.last_ready = {"manifest": environment.manifest, "overrides": environment.overrides, "keys": list(graph)}
    journal.save_environment()
    left = await _release(run, unwanted(run, graph))
    if suspicious or _in_doubt(run.records.values()):
        left |= await _sweep_after_grace(run)
    if left:
        journal.save_environment("degraded", f"{counted(len(left), 'resource')} could not be deleted")
        raise _failure(run, left, "Everything wanted is ready", "up")
    status = "ready" if all(node.running for node in graph.values()) else "stopped"
    journal.save_environment(status if status != environment.status else None)


async def take_down(run: Run, *, purge: bool = False) -> None:
    run.journal.save_environment("deleting")
    doubt = _in_doubt(run.records.values())
    # Side by side: they share their first listings, and a stray may be what keeps a network in use.
    strays, left = await together([_sweep(run), _release(run, list(run.records.values()), purge=purge)])
    if (doubt or strays) and not left:
        strays = await _sweep(run)
    if left := left or strays:
        run.journal.save_environment("failed", f"{counted(len(left), 'resource')} could not be deleted")
        raise _failure(run, left, f"Left: {counted(len(run.records), 'resource')}", "down")
    _end(run, "")


async def stop(run: Run, records: Collection[Record]) -> None:
    await Remover(run).remove(_guests_of(run, records), "its cluster stops, and `start` makes it anew")
    await acting.pause(run, [record.key.partition(".")[2] for record in records])
    seen = await survey(run, records)

    async def stop_one(record: Record) -> str | None:
        try:
            if (observed := seen[record.token].found) is None:
                raise PermanentError("it is missing")
            run.journal.save(record, State.PENDING, "stopping")
            await making.settle(run, record, observed, False, None)
        except OperationError:
            raise
        except Exception as error:
            run.journal.save(record, State.FAILED, describe(error), "error")
            return describe(error)
        run.journal.save(record, State.STOPPED)
        return None

    outcomes = await together(map(stop_one, records))
    if failed := {record.key: why for record, why in zip(records, outcomes, strict=True) if why}:
        raise _failure(run, failed, "The others are stopped", "stop")
    run.journal.save_environment("stopped" if run.environment.status == "ready" else None)


def _guests_of(run: Run, stopping: Iterable[Record]) -> list[Record]:
    """The machines on clusters that stop altogether. They die with those, yet are listed as alive for a while."""
    off = {record.key for record in (*stopping, *(r for r in run.records.values() if r.state == State.STOPPED))}
    guests = []
    for record in (record for record in run.records.values() if record.profile and run.can_reach(record.site)):
        hosts = run.records[maker].spec["hosts"] if (maker := run.maker_of(record.site)) else ()
        if hosts and all(f"machines.{name}" in off for name in hosts):
            guests += [record, *bound_to(run, record.key)]
    return guests


def _in_doubt(records: Iterable[Record]) -> bool:
    return any(record.creates > 1 or (record.creates and record.id is None) for record in records)


async def _sweep(run: Run) -> dict[str, str]:
    """Returns why any strays are left."""
    try:
        await sweep_strays(run)
    except (ProviderError, UnhealthyError) as error:
        return {"strays": str(error)}
    return {}


async def _sweep_after_grace(run: Run) -> dict[str, str]:
    """A second create may have made a twin, which shows once listings have caught up with it."""
    repeated = [record for record in run.records.values() if record.creates > 1]
    settled = max((record.settles for record in repeated if not run.kind(record).idempotent), default=0.0)
    if settled > run.clock():
        run.journal.say("", run.environment.status, "waiting to see whether a repeated create made a twin")
        await asyncio.sleep(settled - run.clock())
    if left := await _sweep(run):
        return left
    for record in repeated:
        if record.settles <= run.clock():
            record.creates = 1
            run.journal.save(record)
    return {}


async def _release(run: Run, records: list[Record], *, purge: bool = False) -> dict[str, str]:
    """Removes all but retained resources. Returns why any are left."""
    doomed = []
    for record in records:
        keep = record.retain and is_ours(record) and (record.id or record.creates) and record.state != State.DELETING
        if purge or not keep:
            doomed.append(record)
        elif record.state != State.RETAINED:
            record.adopted = True
            run.journal.save(record, State.RETAINED, "the next `up` finds it again")
    return await Remover(run).remove(doomed)


async def _remove_or_raise(run: Run, records: list[Record]) -> None:
    for key, why in (await Remover(run).remove(records)).items():
        raise PermanentError(f"cannot delete {key}: {why}")


async def _give_up(run: Run, failures: Mapping[str, Exception], *, keep: bool) -> EncampError:
    environment, journal = run.environment, run.journal
    causes = {key: describe(error) for key, error in failures.items()}
    first = "{}: {}".format(*next(iter(causes.items())))
    if keep:
        journal.save_environment("failed", first)
        left, mend = (f"Left as it is: {counted(len(run.records), 'resource')}", "up` to go on, or `encamp down")
    elif stuck := await _abort(run):
        causes.update((key, f"could not be deleted: {why}") for key, why in stuck.items())
        journal.save_environment("failed", first)
        left, mend = f"Left: {counted(len(stuck), 'resource')} that could not be deleted", "down"
    elif environment.last_ready is None:
        _end(run, first)
        left, mend = "Nothing is left" + (" but what was retained" if run.records else ""), "up"
    else:
        records = [run.records.get(key) for key in environment.last_ready["keys"]]
        states = {record.state if record else None for record in records}
        whole = "ready" if states <= {State.READY} else "stopped" if states <= {State.READY, State.STOPPED} else None
        journal.save_environment(whole or "degraded", first)
        left, mend = "What was added is removed, and the rest is left", "up"
    error = _failure(run, causes, left, mend)
    no_room = all(isinstance(cause, NoCapacityError) for cause in failures.values())
    result = NoCapacityError(str(error)) if no_room else error
    result.__cause__ = next(iter(failures.values()))
    return result


async def _abort(run: Run) -> dict[str, str]:
    """Goes back to the last ready state (rule 6). Returns why anything added since is still there."""
    environment = run.environment
    last_ready = environment.last_ready
    if last_ready:
        environment.manifest, environment.overrides = last_ready["manifest"], last_ready["overrides"]
    run.journal.save_environment("aborting")
    kept = set(last_ready["keys"] if last_ready else ())

    def stays(record: Record) -> bool:
        return (record.key in kept and record.proven) or (record.kind == MARKER and last_ready is not None)

    needed = {key for record in run.records.values() if stays(record) for key in record.uses}
    added = [record for record in run.records.values() if not stays(record) and record.key not in needed]
    doubt = _in_doubt(added)
    await _release(run, [record for record in added if record.adopted and record.retain])
    left = await Remover(run).remove([record for record in added if not (record.adopted and record.retain)])
    return await _sweep(run) if doubt and not left else left


def _end(run: Run, message: str) -> None:
    """Keeps the name, the events and any retained resources. Keys, files and secrets go."""
    environment = run.environment
    run.journal.save_environment("down", message)
    environment.manifest, environment.overrides, environment.outputs, environment.pins = {}, {}, {}, {}
    environment.last_ready = environment.expires = environment.ttl = None
    environment.private_key = environment.public_key = ""
    environment.starts = environment.lease = environment.warned = None
    environment.tethered, environment.rsa_keys, environment.booked = False, [], {}
    if not run.records:
        environment.sites, environment.kinds, environment.secrets = {}, {}, []
    run.journal.save_files({}, keep=())


def _failure(run: Run, causes: Mapping[str, str], left: str, command: str) -> OperationError:
    lines = [f"{key}: {why}" for key, why in causes.items()]
    if len(lines) > _MOST_FAILURES_SHOWN:
        lines[_MOST_FAILURES_SHOWN:] = [f"and {len(lines) - _MOST_FAILURES_SHOWN} more; see `encamp events`"]
    name = f" -e {run.environment.name}"
    commands = command.replace("up`", f"up{name}`") + name
    return OperationError(
        run.journal.hide("\n".join([*lines, f"{left}. Mend the cause, then run `encamp {commands}`."]))
    )
