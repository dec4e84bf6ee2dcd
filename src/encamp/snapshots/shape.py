"""Tells whether a snapshot still fits its environment."""

from __future__ import annotations

from encamp.engine.context import Context
from encamp.records import MARKER, Record, RecordState, StoredSnapshot
from encamp.text import digest, listed

_ITSELF, _LAST_RUN = "(itself)", "(last run)"


def is_step(record: Record) -> bool:
    return record.key.startswith("configure.")


def shape_of(context: Context) -> dict[str, dict[str, str]]:
    shape = {}
    for key, record in context.records.items():
        if is_step(record):
            shape[key] = {_LAST_RUN: record.performed} if record.state == RecordState.READY else {}
        elif record.site and not record.on_request and record.kind != MARKER and record.state != RecordState.RETAINED:
            shape[key] = _settings(context, record)
    return shape


def _settings(context: Context, record: Record) -> dict[str, str]:
    """Nothing for what is not rolled back, which only has to be there."""
    if record.external or record.retain or not context.cloud(record.site).holds_data(record.kind):
        return {}
    # What changes on a machine in place, such as its tags, is no part of a snapshot. A volume's size is.
    passing = context.kind(record).updatable if record.profile else ()
    settings = {name: digest(value)[:8] for name, value in record.spec.items() if name not in passing}
    return {_ITSELF: record.token, **settings}


def misfits(context: Context, snapshot: StoredSnapshot) -> list[str]:
    """What has changed since it was saved, in words."""
    then, now = snapshot["shape"], shape_of(context)
    added, removed = sorted(now.keys() - then.keys()), sorted(then.keys() - now.keys())
    found = [f"{listed(keys)} has been {how}" for keys, how in ((added, "added"), (removed, "removed")) if keys]
    for key in sorted(then.keys() & now.keys()):
        record = context.records[key]
        today = {_LAST_RUN: record.performed} if is_step(record) else now[key]
        changed = [name for name, was in then[key].items() if today.get(name) != was]
        if _LAST_RUN in changed:
            found.append(f"{key} has changed, and run again")
        elif _ITSELF in changed:
            found.append(f"{key} is retained now" if record.retain else f"{key} has been replaced")
        elif changed:
            found.append(f"the {listed(changed)} of {key} has changed")
    standing = {key for key, record in context.records.items() if record.state != RecordState.DELETING}
    return found or [f"{key} has been deleted" for key in snapshot["parts"] if key not in standing]


def made_anew(context: Context, snapshot: StoredSnapshot) -> list[str]:
    """The keys of what it holds, and has been replaced since."""
    tokens = {key: record.token for key, record in context.records.items()}
    return [key for key, then in snapshot["shape"].items() if _ITSELF in then and then[_ITSELF] != tokens.get(key)]
