"""Carries a changed expiry to the cloud, where other states read it, and reads theirs back (rule 5)."""

from __future__ import annotations

import math
from collections.abc import Mapping

from encamp.engine import making, sweeping
from encamp.engine.context import Context
from encamp.engine.pacing import together
from encamp.engine.removing import destroy
from encamp.engine.restores import half_restored
from encamp.engine.sighting import survey
from encamp.errors import OperationError, ProviderError
from encamp.model import Label
from encamp.provider import Observed
from encamp.records import MARKER, EnvironmentRecord, Node, Origin, Record, RecordState, name_of, place_of
from encamp.text import timestamp

_NEVER = "never"  # not every cloud can take a label off


def _label_in(labels: Mapping[str, str]) -> str:
    return labels.get(Label.EXPIRES, _NEVER)


def end_in(labels: Mapping[str, str]) -> float:
    """The end that these labels give, which is infinite if they give none."""
    label = _label_in(labels)
    return int(label) if label.isascii() and label.isdigit() else math.inf


def take_later_end(environment: EnvironmentRecord, end: float) -> None:
    """Moves the environment's end to one that was read from the cloud, if that is later."""
    if environment.expires is not None and end > environment.expires:
        environment.expires = None if end == math.inf else end


def _labelled(context: Context) -> list[Record]:
    """The records whose labels other states go by. None can reach a site of the environment's own."""
    return [
        record
        for record in context.records.values()
        if record.is_ours and record.state != RecordState.RETAINED and not context.maker_of(record.site)
    ]


async def confirm_end(context: Context) -> bool:
    """Whether an environment that this state takes for expired is so in the cloud too. Ask before ending it.

    A copy of the state, or the state that this is a backup of, may have moved the end. That end is then stored.
    """
    environment = context.environment
    try:
        end = await _end_set_elsewhere(context)
    except ProviderError as error:
        message = f"cannot tell whether {environment.name} has been extended: {error}"
        if context.journal.claimed:
            context.journal.save_environment("failed", message)
        raise OperationError(context.journal.hide(message)) from error
    if end <= context.clock():
        return True
    take_later_end(environment, end)
    until = "it has no end" if end == math.inf else f"it lasts until {timestamp(end)}"
    context.journal.say("", "extended", f"the cloud says that {until}; this state may be a copy or a backup", "warning")
    context.journal.save_environment()
    return False


async def _end_set_elsewhere(context: Context) -> float:
    """The latest end on any label that this state did not write. Its own may give an end that it has since cut."""
    # The teardown waits for these listings. Side by side they are shared.
    for site in sweeping.kinds_to_end(context):
        for watcher in context.cloud(site).watchers.values():
            watcher.skip_pause()
    return max(await together([_end_on_unrecorded(context), _end_on_relabelled(context)]))


async def _end_on_unrecorded(context: Context) -> float:
    listings = await together(
        sweeping.find_unrecorded(context, site, {*kinds, MARKER})
        for site, kinds in sweeping.kinds_to_end(context).items()
        if not context.maker_of(site)
    )
    listed = [found for listing in listings for found in listing]
    strays = sweeping.strays(listed, context.records.values(), context.environment.discarded)
    news = [found.observed for found in strays if found.standing.is_unknown and not found.is_retained]
    return max((end_in(observed.labels) for observed in news), default=0.0)


async def _end_on_relabelled(context: Context) -> float:
    records = [record for record in _labelled(context) if context.kind(record).relabels]
    seen = await survey(context, records, patient=False)
    ends = []
    for record in records:
        found = seen[record.token].found if record.token in seen else None
        if found and Label.TOKEN in found.labels and _label_in(found.labels) != _label_in(record.labels):
            ends.append(end_in(found.labels))
    return max(ends, default=0.0)


async def publish_expiry(context: Context) -> list[Record]:
    """Makes the cloud's labels give the environment's present end. Returns what it has found to be gone."""
    expires = _label_in(context.labels("", ""))
    records = _labelled(context)
    stale = [record for record in records if record.kind != MARKER and _label_in(record.labels) != expires]
    relabelled = [record for record in stale if context.kind(record).relabels and record.state != RecordState.DELETING]
    waiting = {record.key for record in half_restored(context)}  # an update would start a machine
    relabelled = [record for record in relabelled if record.key not in waiting]
    seen = await survey(context, relabelled)
    await together(_relabel(context, record, seen[record.token].found, expires) for record in relabelled)
    # Another state reads the latest expiry in a place, so one marker speaks for all that cannot change.
    sites = {
        place_of(record.site): record.site
        for record in stale
        if _label_in(record.labels) != expires and MARKER in context.cloud(record.site).kinds
    }
    current = await together(_mark(context, site, expires) for site in sites.values())
    await together(destroy(context, each) for each in records if each.kind == MARKER and each.key not in current)
    found = [(record, seen[record.token].found) for record in relabelled if record.id]
    return [record for record, observed in found if observed is None or observed.lost]


async def _relabel(context: Context, record: Record, observed: Observed | None, expires: str) -> None:
    if observed:
        running = record.state != RecordState.STOPPED
        await making.relabel(context, record, observed, running, {Label.EXPIRES: expires})


async def _mark(context: Context, site: str | None, expires: str) -> str:
    """Makes sure of a marker with this expiry, and returns its key."""
    key = f"markers.{name_of(site)}-{expires}"
    record = context.records.get(key)
    if record:
        is_lost = record.id and not (await survey(context, [record]))[record.token].found
        if is_lost or record.state == RecordState.DELETING:
            await destroy(context, record)
    record = context.records.get(key) or context.new_record(Node(key, MARKER, site, {}, Origin(key)), {})
    if record.state != RecordState.READY:
        observed = None if record.id else await making.create(context, record)
        await making.settle(context, record, observed, True, None)
        context.journal.save(record, RecordState.READY)
    return key
