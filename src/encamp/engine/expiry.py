"""Carries a changed expiry to the cloud, where other stores' `gc` reads it (rule 5)."""

from __future__ import annotations

from collections.abc import Mapping

from encamp.engine import making
from encamp.engine.context import Context
from encamp.engine.pacing import together
from encamp.engine.plan import MARKER, is_ours, survey
from encamp.engine.removing import destroy
from encamp.model import Label
from encamp.provider import Observed
from encamp.records import Node, Origin, Record, RecordState, name_of, place_of

_NEVER = "never"  # not every cloud can take a label off


def _expiry_in(labels: Mapping[str, str]) -> str:
    return labels.get(Label.EXPIRES, _NEVER)


async def publish_expiry(context: Context) -> None:
    expires = _expiry_in(context.labels("", ""))
    ours = [record for record in context.records.values() if is_ours(record) and record.state != RecordState.RETAINED]
    ours = [record for record in ours if not context.maker_of(record.site)]  # no other store can reach those
    stale = [record for record in ours if record.kind != MARKER and _expiry_in(record.labels) != expires]
    relabelled = [record for record in stale if context.kind(record).relabels and record.state != RecordState.DELETING]
    seen = await survey(context, relabelled)
    await together(_relabel(context, record, seen[record.token].found, expires) for record in relabelled)
    # Another store reads the latest expiry in a place, so one marker speaks for all that cannot change.
    sites = {
        place_of(record.site): record.site
        for record in stale
        if _expiry_in(record.labels) != expires and MARKER in context.cloud(record.site).kinds
    }
    current = await together(_mark(context, site, expires) for site in sites.values())
    await together(destroy(context, record) for record in ours if record.kind == MARKER and record.key not in current)


async def _relabel(context: Context, record: Record, observed: Observed | None, expires: str) -> None:
    if observed:
        labels = {**record.labels, Label.EXPIRES: expires}
        await making.change(
            context, record, observed, record.state != RecordState.STOPPED, labels=labels, changed=frozenset({"labels"})
        )
        record.labels = labels
        context.journal.save(record)


async def _mark(context: Context, site: str | None, expires: str) -> str:
    key = f"markers.{name_of(site)}-{expires}"
    if record := context.records.get(key):
        lost = record.id and not (await survey(context, [record]))[record.token].found
        if lost or record.state == RecordState.DELETING:
            await destroy(context, record)
    record = context.records.get(key) or context.new_record(Node(key, MARKER, site, {}, Origin(key)), {})
    if record.state != RecordState.READY:
        await making.settle(context, record, None if record.id else await making.create(context, record), True, None)
        context.journal.save(record, RecordState.READY)
    return key
