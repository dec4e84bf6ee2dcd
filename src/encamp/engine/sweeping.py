"""Finds and deletes by labels alone: twins, orphans, and environments whose state is gone."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from encamp.engine.cloud import Cloud
from encamp.engine.context import Context
from encamp.engine.pacing import Deadline, UnhealthyError, together
from encamp.engine.removing import delete_until_gone
from encamp.errors import ProviderError
from encamp.model import Label
from encamp.provider import Observed
from encamp.records import place_of


@dataclass(frozen=True)
class Found:
    kind: str
    observed: Observed

    @property
    def key(self) -> str:
        return self.observed.labels.get(Label.RESOURCE, self.observed.id)


async def find(cloud: Cloud, labels: Mapping[str, str], kinds: Iterable[str] | None = None) -> list[Found]:
    kinds = list(cloud.kinds if kinds is None else kinds)
    listings = await together(cloud.watchers[kind].look(labels, outputs=False) for kind in kinds)
    return [
        Found(kind, observed)
        for kind, listing in zip(kinds, listings, strict=True)
        for observed in listing.matching(labels)
    ]


async def delete(cloud: Cloud, doomed: Iterable[Found], on_gone: Callable[[Found], None]) -> None:
    """Deletes all it can, and then raises the first failure.

    With no records there is no graph, so kinds go in the reverse of their order of creation.
    """
    failures: list[Exception] = []

    async def attempt(found: Found) -> None:
        try:
            await _delete(cloud, found)
        except (ProviderError, UnhealthyError) as error:
            failures.append(error)
        else:
            on_gone(found)

    doomed = list(doomed)
    for kind in reversed(cloud.kinds):
        await together(attempt(found) for found in doomed if found.kind == kind)
    if failures:
        raise failures[0]


async def _delete(cloud: Cloud, found: Found) -> None:
    observed = found.observed
    labels = {Label.ID: observed.labels[Label.ID]}

    async def look(within: float) -> tuple[list[Observed], bool]:
        listing = await cloud.watchers[found.kind].look(labels, within=within, outputs=False)
        return [each for each in listing.matching(labels, observed.labels[Label.TOKEN]) if each.id == observed.id], True

    await delete_until_gone(cloud, found.kind, look, [observed])


async def erase(
    cloud: Cloud, labels: Mapping[str, str], on_gone: Callable[[Found], None], *, retained: bool = False
) -> None:
    """Deletes all that carries `labels`. Any create may be unanswered, so it looks on for a grace period."""
    deadline = Deadline(cloud.provider.grace, (cloud.provider.pace[0], cloud.provider.grace), share=1.0)
    while True:
        settled = deadline.left <= 0
        doomed = [each for each in await find(cloud, labels) if retained or Label.RETAIN not in each.observed.labels]
        try:
            await delete(cloud, doomed, on_gone)
        except (ProviderError, UnhealthyError):
            if settled:  # before that, something not listed yet may be what holds it
                raise
        if settled and not doomed:
            return
        await asyncio.sleep(max(deadline.left, 0))


async def sweep_strays(context: Context) -> None:
    """Deletes what carries this environment's id and matches no record, such as a twin that was listed late."""
    is_ending = context.environment.status in ("deleting", "aborting")
    sites = [
        site
        for site in context.environment.kinds
        if context.can_reach(site) and not (is_ending and context.maker_of(site))
    ]
    places = {place_of(site): site for site in sites}
    await together(_sweep_site(context, site) for site in places.values())


async def _sweep_site(context: Context, site: str) -> None:
    made = context.environment.kinds
    kinds = dict.fromkeys(kind for other in made if place_of(other) == place_of(site) for kind in made[other])
    # Those being removed count too: a listing may show them after their record has gone.
    known = {record.token: record for record in context.records.values()}
    found = await find(context.cloud(site), context.selector, kinds)
    known.update((record.token, record) for record in context.records.values())

    def is_stray(observed: Observed) -> bool:
        record = known.get(observed.labels[Label.TOKEN])
        return record.id not in (None, observed.id) if record else Label.RETAIN not in observed.labels

    def report(stray: Found) -> None:
        context.journal.say(stray.key, "swept", f"deleted the stray {stray.kind} {stray.observed.id}", "info")

    await delete(context.cloud(site), (each for each in found if is_stray(each.observed)), report)
