"""Finds out whether a recorded resource is there. A listing that leaves it out proves nothing (rule 14)."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from encamp.engine.context import Context
from encamp.engine.pacing import Deadline, together
from encamp.engine.watcher import Listing
from encamp.errors import PermanentError
from encamp.model import Label, Phase
from encamp.provider import Observed
from encamp.records import Record, RecordState, name_of
from encamp.text import listed


@dataclass(frozen=True, slots=True)
class Sighting:
    """What one look showed of a record."""

    found: Observed | None
    copies: list[Observed]  # everything with its token: more than one means twins
    settled: bool  # what it does not show can be believed to be absent
    reused: bool = False  # its id now belongs to something else

    @property
    def is_gone(self) -> bool:
        return self.found is None and self.settled


async def sight(
    context: Context,
    record: Record,
    within: float = 0.0,
    *,
    outputs: bool = True,
    insist: bool = False,
    deleted: bool = False,
) -> Sighting:
    """Reads the next listing, and asks by id if that leaves the record out.

    Just after a create, a listing is expected to: then only `insist` asks. `deleted` says that the cloud has
    accepted a delete for it.
    """
    # Its own labels, not the environment's: a retained volume has those of its first life.
    labels: dict[str, str] = {name: record.labels[name] for name in (Label.STORE, Label.ID) if name in record.labels}
    cloud = context.cloud(record.site)
    listing = await cloud.watchers[record.kind].look(labels, context.request(record), within, outputs)
    copies = listing.matching(labels, record.token)
    found = next((copy for copy in copies if record.id in (None, copy.id)), None)
    settled = listing.started >= record.settles
    if found is None and (settled or insist):
        await _check_identity(context, record)
        if record.id is not None:
            found = listing.with_id(record.id) or await cloud.observe_by_id(context.request(record))
        if found and found.labels.get(Label.TOKEN, record.token) != record.token:
            return Sighting(None, copies, settled=True, reused=True)
        if found:
            copies.append(found)
    if found:
        record.unseen_until = 0.0
        if found.lost:
            context.lost.add(record.token)
        context.missed_since.pop(record.token, None)
    elif settled:
        settled = _absence_is_proved(context, record, listing, deleted=deleted)
    return Sighting(found, copies, settled)


def _absence_is_proved(context: Context, record: Record, listing: Listing, *, deleted: bool) -> bool:
    cloud = context.cloud(record.site)
    if listing.started < record.unseen_until:
        return False
    if deleted or (record.id and cloud.answers_by_id(record.kind)):
        return True
    # The best there is with no asking by id: a second listing, which comes much later if data is at stake.
    since = context.missed_since.setdefault(record.token, context.clock())
    return listing.started >= since + (cloud.provider.grace if record.id and cloud.holds_data(record.kind) else 0.0)


async def _check_identity(context: Context, record: Record) -> None:
    """Another account or region would say of anything that it is gone."""
    if not record.identity:
        return
    reached = await context.identity(record.site)
    if reached != record.identity:
        raise PermanentError(
            f"{record.key} was made in {record.identity}, but {name_of(record.site)} now reaches "
            f"{reached or 'another cloud'}; use the credentials and region that it was made with"
        )


async def survey(context: Context, records: Iterable[Record], *, patient: bool = True) -> dict[str, Sighting]:
    """Looks at every record, and answers by token. If `patient`, until each is found or proved to be gone."""

    async def look(record: Record) -> Sighting:
        sighting = await sight(context, record, insist=True)
        if not patient or record.id is None or record.state == RecordState.DELETING:
            return sighting
        deadline = Deadline(math.inf, context.cloud(record.site).provider.pace)
        while not (sighting.found or sighting.settled):
            context.journal.say(record.key, "waiting", "the cloud does not show it; making sure that it is gone")
            sighting = await sight(context, record, deadline.pause(""), insist=True)
        return sighting

    ours = [record for record in records if record.is_ours and context.can_reach(record.site)]
    sightings = await together(look(record) for record in ours)
    return {record.token: sighting for record, sighting in zip(ours, sightings, strict=True)}


async def survey_all(context: Context, *, patient: bool) -> dict[str, Sighting]:
    """Surveys the whole environment. A site that has lost what it stands on is not asked, so that `up` can mend it."""
    guests = [record for record in context.records.values() if context.maker_of(record.site)]
    others = [record for record in context.records.values() if not context.maker_of(record.site)]
    seen = await survey(context, others, patient=patient)

    def is_lost(key: str) -> bool:
        sighting = seen.get(context.records[key].token) if key in context.records else None
        return sighting is not None and not (sighting.found and sighting.found.phase == Phase.READY)

    for key in {context.maker_of(record.site) or "" for record in guests if context.can_reach(record.site)}:
        maker = context.records[key]
        lost = [ground for ground in context.actor(context, maker).stands_on() if is_lost(ground)]
        if lost:
            maker.state, maker.message = RecordState.PENDING, f"it needs {listed(lost)}"
    return seen | await survey(context, guests, patient=patient)
