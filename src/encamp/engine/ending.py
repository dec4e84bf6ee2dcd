"""The last steps that `up`, its abort and `down` share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from encamp.engine.context import Context
from encamp.engine.pacing import UnhealthyError
from encamp.engine.removing import Remover
from encamp.engine.sweeping import sweep_strays
from encamp.errors import OperationError, ProviderError
from encamp.records import Record, RecordState

_MOST_FAILURES_SHOWN = 10


def in_doubt(records: Iterable[Record]) -> bool:
    """Whether a create of any of these may have made something that no record has the id of."""
    return any(record.creates > 1 or (record.creates and record.id is None) for record in records)


async def sweep(context: Context) -> dict[str, str]:
    """Deletes the environment's strays. Returns why any are left."""
    try:
        await sweep_strays(context)
    except (ProviderError, UnhealthyError) as error:
        return {"strays": str(error)}
    return {}


async def release(context: Context, records: Iterable[Record]) -> dict[str, str]:
    """Removes these, but keeps what is retained unless the command purges. Returns why any others are left."""
    doomed = []
    for record in records:
        exists = record.is_ours and (record.id or record.creates) and record.state != RecordState.DELETING
        if record.retain and exists and not context.consent.purge:
            retain(context, record)
        else:
            doomed.append(record)
    return await Remover(context).remove(doomed)


def retain(context: Context, record: Record) -> None:
    if record.state != RecordState.RETAINED:
        record.adopted = True
        context.journal.save(record, RecordState.RETAINED, "the next `up` finds it again")


def end(context: Context, message: str) -> None:
    """Stores that the environment is down. Its name, events and retained resources stay; keys, files and secrets go."""
    environment = context.environment
    context.journal.save_environment("down", message)
    environment.manifest, environment.overrides, environment.outputs, environment.pins = {}, {}, {}, {}
    environment.last_ready = environment.expires = environment.ttl = None
    environment.private_key = environment.public_key = ""
    environment.starts = environment.lease = environment.warned = environment.waiting_since = None
    environment.rsa_keys, environment.booked, environment.groups = [], {}, []
    environment.shares, environment.revoked = {}, []
    environment.partitions, environment.snapshots, environment.restore, environment.frozen = [], {}, None, []
    environment.was_tethered |= environment.tethered
    environment.tethered, environment.lock_scope = False, ""
    if not context.records:
        environment.sites, environment.kinds, environment.secrets = {}, {}, []
    context.journal.save_files({}, keep=())


def failure(
    context: Context, causes: Mapping[str, str], left: str, command: str, otherwise: str = ""
) -> OperationError:
    """An error that lists the causes, says what is `left`, and names the command to run next."""
    lines = [f"{key}: {why}" for key, why in causes.items()]
    if len(lines) > _MOST_FAILURES_SHOWN:
        lines[_MOST_FAILURES_SHOWN:] = [f"and {len(lines) - _MOST_FAILURES_SHOWN} more; see `encamp events`"]
    which = f"-e {context.environment.name}"
    advice = f"`encamp {command} {which}`"
    if otherwise:
        advice += f" to go on, or `encamp {otherwise} {which}`"
    last_line = context.journal.hide.message(f"{left}. Mend the cause, then run {advice}.")
    error = OperationError("\n".join([context.journal.hide.message("\n".join(lines)), last_line]))
    error.advice = last_line
    return error
