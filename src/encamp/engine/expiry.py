"""Carries a changed expiry to the cloud, where other stores' `gc` reads it (rule 5)."""

from __future__ import annotations

from collections.abc import Mapping

from encamp.engine import making
from encamp.engine.pacing import together
from encamp.engine.plan import MARKER, is_ours, survey
from encamp.engine.removing import destroy
from encamp.engine.run import Run
from encamp.model import Label
from encamp.provider import Observed
from encamp.records import Node, Origin, Record, State, name_of, place_of

_NEVER = "never"  # not every cloud can take a label off


def _expiry_in(labels: Mapping[str, str]) -> str:
    return labels.get(Label.EXPIRES, _NEVER)


async def publish_expiry(run: Run) -> None:
    expires = _expiry_in(run.labels("", ""))
    ours = [record for record in run.records.values() if is_ours(record) and record.state != State.RETAINED]
    ours = [record for record in ours if not run.maker_of(record.site)]  # no other store can reach those
    stale = [record for record in ours if record.kind != MARKER and _expiry_in(record.labels) != expires]
    relabelled = [record for record in stale if run.kind(record).relabels and record.state != State.DELETING]
    seen = await survey(run, relabelled)
    await together(_relabel(run, record, seen[record.token].found, expires) for record in relabelled)
    # Another store reads the latest expiry in a place, so one marker speaks for all that cannot change.
    sites = {
        place_of(record.site): record.site
        for record in stale
        if _expiry_in(record.labels) != expires and MARKER in run.cloud(record.site).kinds
    }
    current = await together(_mark(run, site, expires) for site in sites.values())
    await together(destroy(run, record) for record in ours if record.kind == MARKER and record.key not in current)


async def _relabel(run: Run, record: Record, observed: Observed | None, expires: str) -> None:
    if observed:
        labels = {**record.labels, Label.EXPIRES: expires}
        await making.change(
            run, record, observed, record.state != State.STOPPED, labels=labels, changed=frozenset({"labels"})
        )
        record.labels = labels
        run.journal.save(record)


async def _mark(run: Run, site: str | None, expires: str) -> str:
    key = f"markers.{name_of(site)}-{expires}"
    if record := run.records.get(key):
        lost = record.id and not (await survey(run, [record]))[record.token].found
        if lost or record.state == State.DELETING:
            await destroy(run, record)
    record = run.records.get(key) or run.new_record(Node(key, MARKER, site, {}, Origin(key)), {})
    if record.state != State.READY:
        await making.settle(run, record, None if record.id else await making.create(run, record), True, None)
        run.journal.save(record, State.READY)
    return key
