"""Finds and deletes by labels alone: twins, what was listed late, and environments whose state is gone."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from encamp.engine import guard
from encamp.engine.cloud import Cloud
from encamp.engine.context import Context
from encamp.engine.deleting import Deletion, Remains
from encamp.engine.guard import Consent, Standing, Target
from encamp.engine.pacing import Deadline, UnhealthyError, together
from encamp.errors import ProviderError
from encamp.model import Label, Phase
from encamp.provider import Observed
from encamp.records import Record, RecordState, place_of


@dataclass(frozen=True)
class Found:
    """A resource that a listing showed."""

    kind: str
    observed: Observed
    standing: Standing = Standing.UNRECORDED

    @property
    def key(self) -> str:
        return self.observed.labels.get(Label.RESOURCE, self.observed.id)

    @property
    def token(self) -> str:
        return self.observed.labels[Label.TOKEN]

    @property
    def is_retained(self) -> bool:
        return Label.RETAIN in self.observed.labels

    @property
    def target(self) -> Target:
        return Target(key=self.key, standing=self.standing, retained=self.is_retained)


async def find(
    cloud: Cloud, labels: Mapping[str, str], kinds: Iterable[str] | None = None, *, outputs: bool = False
) -> list[Found]:
    """Lists what carries `labels`: of these kinds, or else of all."""
    kinds = list(cloud.kinds if kinds is None else kinds)
    listings = await together(cloud.watchers[kind].look(labels, outputs=outputs) for kind in kinds)
    return [
        Found(kind, observed)
        for kind, listing in zip(kinds, listings, strict=True)
        for observed in listing.matching(labels)
    ]


async def find_twice(
    cloud: Cloud, labels: Mapping[str, str], kinds: Collection[str], *, outputs: bool = False
) -> list[Found]:
    """What either of two listings shows. With no id to ask for, that has to make up for a short one."""
    first = await find(cloud, labels, kinds, outputs=outputs)
    for kind in kinds:
        cloud.watchers[kind].skip_pause()
    return merged(first, await find(cloud, labels, kinds, outputs=outputs))


def merged(earlier: Iterable[Found], later: Iterable[Found]) -> list[Found]:
    """What either listing shows, as it was last seen."""
    return list({(found.kind, found.observed.id): found for found in (*earlier, *later)}.values())


async def find_all_kinds(cloud: Cloud, labels: Mapping[str, str], needed: Collection[str] | None = None) -> list[Found]:
    """Lists every kind, as an old backup does not know which were made since.

    The `needed` kinds, by default those that hold data, must answer. What is needed or holds data is listed twice.
    """

    async def find_kind(kind: str) -> list[Found]:
        if cloud.holds_data(kind) if needed is None else kind in needed:
            return await find_twice(cloud, labels, [kind])
        try:
            return await (find_twice if cloud.holds_data(kind) else find)(cloud, labels, [kind])
        except ProviderError:  # credentials need no rights on a kind that their user never makes
            return []

    return [found for listing in await together(find_kind(kind) for kind in cloud.kinds) for found in listing]


async def find_unrecorded(context: Context, site: str, needed: Collection[str]) -> list[Found]:
    """Lists every kind for an environment, but nothing if the cloud's index shows only what is recorded."""
    cloud, recorded = context.cloud(site), {record.id for record in context.records.values()}
    if cloud.has_index:
        with suppress(ProviderError):  # credentials need no rights on it
            readings = [await cloud.call(lambda: cloud.provider.labelled_ids(context.selector)) for _ in range(2)]
            if all(map(recorded.issuperset, readings)):
                return []
    return await find_all_kinds(cloud, context.selector, needed)


def strays(listed: Collection[Found], records: Iterable[Record], discarded: Iterable[str]) -> list[Found]:
    """Those of `listed` that no record stands for, each with its standing.

    Read the records after the listing. They are written before a create, so a new resource is then never a stray.
    """
    by_token = {record.token: record for record in records}
    discarded = set(discarded)
    alive = {each.observed.id for each in listed if each.observed.phase != Phase.DELETING}
    found = []
    for each in listed:
        record = by_token.get(each.token)
        if record is None:
            standing = Standing.DISCARDED if each.token in discarded else Standing.UNRECORDED
            found.append(dataclasses.replace(each, standing=standing))
        elif record.id not in (None, each.observed.id):
            is_heir = record.proven and record.state != RecordState.DELETING and record.id not in alive
            found.append(dataclasses.replace(each, standing=Standing.HEIR if is_heir else Standing.TWIN))
    return found


def permitted(found: Iterable[Found], consent: Consent) -> list[Found]:
    """Returns those that the guard lets go."""
    return [each for each in found if guard.objection(each.target, consent) is None]


class _StrayDeletion(Deletion):
    def __init__(self, cloud: Cloud, found: Found, consent: Consent) -> None:
        super().__init__(cloud, found.kind, consent)
        self._found = found

    async def look(self, within: float) -> Remains:
        observed = self._found.observed
        labels = {Label.ID: observed.labels[Label.ID]}
        listing = await self.cloud.watchers[self.kind].look(labels, within=within, outputs=False)
        return Remains([each for each in listing.matching(labels, self._found.token) if each.id == observed.id], True)

    def target(self, observed: Observed) -> Target:
        return self._found.target


async def delete(cloud: Cloud, doomed: Iterable[Found], consent: Consent, on_gone: Callable[[Found], None]) -> None:
    """Deletes all it can, and then raises the first failure.

    With no records there is no graph, so kinds go in the reverse of their order of creation.
    """
    failures: list[Exception] = []

    async def attempt(found: Found) -> None:
        try:
            await _StrayDeletion(cloud, found, consent).complete([found.observed])
        except (ProviderError, UnhealthyError) as error:
            failures.append(error)
        else:
            on_gone(found)

    doomed = list(doomed)
    for kind in reversed(cloud.kinds):
        await together(attempt(found) for found in doomed if found.kind == kind)
    if failures:
        raise failures[0]


async def erase(cloud: Cloud, labels: Mapping[str, str], consent: Consent, on_gone: Callable[[Found], None]) -> None:
    """Deletes all that carries `labels`. Any create may be unanswered, so it looks on for a grace period."""
    deadline = Deadline(cloud.provider.grace, (cloud.provider.pace[0], cloud.provider.grace), share=1.0)
    while True:
        settled = deadline.left <= 0
        doomed = permitted(await find_twice(cloud, labels, cloud.kinds), consent)
        try:
            await delete(cloud, doomed, consent, on_gone)
        except (ProviderError, UnhealthyError):
            if settled:  # before that, something not listed yet may be what holds it
                raise
        if settled and not doomed:
            return
        await asyncio.sleep(max(deadline.left, 0))


def kinds_made(context: Context) -> dict[str, set[str]]:
    """The kinds that the environment has ever made, by one site for each place that can be reached."""
    sites = {place_of(site): site for site in context.environment.kinds if context.can_reach(site)}
    made: dict[str, set[str]] = {}
    for site, kinds in context.environment.kinds.items():
        if place_of(site) in sites:
            made.setdefault(sites[place_of(site)], set()).update(kinds)
    return made


def kinds_to_end(context: Context) -> dict[str, set[str]]:
    """Where `down` looks. That is its providers if it has made nothing: this may be a backup from when it was empty."""
    made = kinds_made(context)
    if not made and context.environment.last_ready:
        return {site: set() for site in context.environment.sites}
    return made


async def sweep_strays(context: Context) -> None:
    """Deletes what carries this environment's id and matches no record, as far as the guard allows."""
    made = kinds_to_end(context) if context.consent.everything else kinds_made(context)
    if context.environment.status in ("deleting", "aborting"):  # a site of its own goes with all that is on it
        made = {site: kinds for site, kinds in made.items() if not context.maker_of(site)}
    await together(_sweep_site(context, site, kinds) for site, kinds in made.items())


async def _sweep_site(context: Context, site: str, kinds: Collection[str]) -> None:
    cloud = context.cloud(site)
    # Those being removed count too: a listing may show them after their record has gone.
    records = list(context.records.values())
    if context.consent.everything:
        listed = await find_unrecorded(context, site, kinds)
    else:
        listed = await find(cloud, context.selector, [kind for kind in cloud.kinds if kind in kinds])
    records += context.records.values()

    def report(stray: Found) -> None:
        context.journal.say(stray.key, "swept", f"deleted the stray {stray.kind} {stray.observed.id}", "info")

    # Whether another environment has taken a retained one is known only for those with a record.
    consent = dataclasses.replace(context.consent, purge=False)
    doomed = permitted(strays(listed, records, context.environment.discarded), consent)
    await delete(cloud, doomed, consent, report)
