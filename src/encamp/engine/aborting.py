"""Goes back to the last ready state after a failed `up`, as far as that loses nobody's work (rule 6)."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping

from encamp.engine.admission import Admission
from encamp.engine.context import Context, describe, fill_known
from encamp.engine.ending import end, failure, in_doubt, retain, sweep
from encamp.engine.guard import Consent
from encamp.engine.removing import Remover
from encamp.errors import EncampError, NoCapacityError, OperationError
from encamp.records import MARKER, Record, RecordState
from encamp.text import counted, listed

KeepEvidence = Callable[[list[Record]], Awaitable[None]]
"""Is given the machines that an abort is about to delete. It never fails, and takes a limited time."""


async def give_up(
    context: Context, admission: Admission, failures: Mapping[str, Exception], keep_evidence: KeepEvidence
) -> EncampError:
    """Aborts, unless the file says to keep what there is. Returns the error to raise."""
    causes = {key: describe(error) for key, error in failures.items()}
    first = "{}: {}".format(*next(iter(causes.items())))
    if admission.blueprint.header.on_failure == "keep":
        context.journal.save_environment("failed", first)
        error = failure(context, causes, f"Left as it is: {counted(len(context.records), 'resource')}", "up", "down")
    else:
        stuck = await _abort(context, admission, keep_evidence)
        error = _report_abort(context, causes, stuck, first)
    no_room = all(isinstance(cause, NoCapacityError) for cause in failures.values())
    result = NoCapacityError(str(error)) if no_room else error
    result.advice = error.advice
    result.__cause__ = next(iter(failures.values()))
    return result


def _report_abort(context: Context, causes: dict[str, str], stuck: Mapping[str, str], first: str) -> OperationError:
    """Stores the status that the abort has led to, and returns the error that says so."""
    environment, journal, records = context.environment, context.journal, context.records
    spared = [record.key for record in records.values() if record.spared and context.holds_work(record)]
    if stuck:
        causes.update((key, f"could not be deleted: {why}") for key, why in stuck.items())
        journal.save_environment("failed", first)
        return failure(context, causes, f"Left: {counted(len(stuck), 'resource')} that could not be deleted", "down")
    if environment.last_ready is None and spared:
        journal.save_environment("failed", first)
        return failure(context, causes, f"Left, since there may be work on it: {listed(spared)}", "up", "down")
    if environment.last_ready is None:
        end(context, first)
        return failure(context, causes, "Nothing is left" + (" but what was retained" if records else ""), "up")
    left = "What was added is removed, and the rest is left"
    if spared:
        left += f". So is {listed(spared)}, since there may be work on it"
    ahead = [f"{record.key} ({listed(record.ahead)})" for record in records.values() if record.ahead]
    if ahead:
        left += f". What was changed stays changed: {listed(ahead)}"
    states = {records[key].state if key in records else None for key in environment.last_ready["keys"]}
    if ahead or not states <= {RecordState.READY, RecordState.STOPPED}:
        journal.save_environment("degraded", first)
    else:
        journal.save_environment("stopped" if RecordState.STOPPED in states else "ready", first)
    return failure(context, causes, left, "up")


async def _abort(context: Context, admission: Admission, keep_evidence: KeepEvidence) -> dict[str, str]:
    """Removes what was added since the last ready state. Returns why any of that is still there."""
    environment = context.environment
    context.consent = Consent()  # whatever its user agreed to lose was for an `up` that succeeds
    last_ready = environment.last_ready
    kept = set(last_ready["keys"] if last_ready else ())
    if last_ready:
        _note_what_is_ahead(context, admission)
        environment.manifest, environment.overrides = last_ready["manifest"], last_ready["overrides"]
    context.journal.save_environment("aborting")
    old = [each for each in context.records.values() if (each.key in kept and each.proven) or each.on_request]
    staying = {record.key for record in old}.union(*(record.uses for record in old))
    added = [record for record in context.records.values() if record.key not in staying]
    spared = _spared(context, added)
    doomed = []
    for record in added:
        if record.key in spared:
            record.spared = True
            context.journal.save(record)
        elif record.retain and record.token in context.ready_before and record.state != RecordState.DELETING:
            retain(context, record)
        elif not (record.kind == MARKER and (last_ready or spared)):
            doomed.append(record)
    await keep_evidence([record for record in doomed if record.profile and record.id])
    doubt = in_doubt(doomed)
    left = await Remover(context).remove(doomed)
    if doubt and not left:
        return await sweep(context)
    return left


def _spared(context: Context, added: list[Record]) -> set[str]:
    """The keys of what an earlier command added and the guard keeps, with its parts and all that it needs."""
    waiting = [record for record in added if context.objection(record) and not record.retain]
    machines = {record.key for record in waiting}
    waiting += [record for record in added if record.part_of in machines and record.token in context.ready_before]
    spared: set[str] = set()
    while waiting:
        record = waiting.pop()
        if record.key not in spared:
            spared.add(record.key)
            waiting += [context.records[key] for key in record.holds if key in context.records]
    return spared


def _note_what_is_ahead(context: Context, admission: Admission) -> None:
    """Notes the changes that have been made and that the last ready file lacks. No volume shrinks back."""
    if context.environment.last_ready and context.environment.last_ready["manifest"] == context.environment.manifest:
        return
    for key, earlier in admission.last_ready().items():
        record, node = context.records.get(key), context.graph.get(key)
        if not (record and node and record.is_ours):
            continue
        # With no records to go by, what is pending is what holds a reference. That follows its target, not the file.
        before, referring = fill_known(earlier.spec, {})
        wanted = fill_known(node.spec, {})[0]
        record.ahead = sorted(
            name
            for name in (before.keys() | wanted.keys()) - referring
            if record.spec.get(name) != before.get(name)
            and (name in record.ahead or record.spec.get(name) == wanted.get(name))
        )
        context.journal.save(record)
