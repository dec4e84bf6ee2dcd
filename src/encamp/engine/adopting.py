"""Squares the records with what a state cannot know by itself, before anything is planned (rule 14).

The state may be an old backup, its retained volumes may have other users, and its records may be an earlier release's.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping

from encamp.engine import making, sweeping
from encamp.engine.context import Context, fill_known
from encamp.engine.expiry import end_in, take_later_end
from encamp.engine.guard import Standing
from encamp.engine.pacing import together
from encamp.engine.sighting import Sighting
from encamp.engine.sweeping import Found
from encamp.model import Label, Phase
from encamp.records import MARKER, Node, Record, RecordState, name_of, place_of
from encamp.spec.blueprint import Blueprint
from encamp.text import label_value

Graph = Mapping[str, Node]


def every_node(blueprint: Blueprint) -> Iterator[Node]:
    """The nodes of all fallbacks."""
    return (node for options in blueprint.options.values() for option in options for node in option)


async def follow_new_sites(context: Context, blueprint: Blueprint) -> None:
    """Moves each record to its node's site if that is another way into the same cloud, as another profile may be."""
    sites: dict[str, list[str]] = {}
    for node in every_node(blueprint):
        if node.site and node.key in context.records:
            sites.setdefault(node.key, []).append(node.site)
    stored = context.environment.sites
    for key, wanted in sites.items():
        record = context.records[key]
        if not record.is_ours or place_of(record.site) in map(place_of, wanted):
            continue
        for site in wanted:
            if stored[site]["type"] != stored[record.site or ""]["type"]:
                continue
            made_in = record.identity or await context.identity(record.site)
            if made_in and made_in == await context.identity(site):
                _move(context, record, site)
                break


def _move(context: Context, record: Record, site: str) -> None:
    old_site, record.site = record.site or "", site
    context.journal.save(record)
    if not any(each.site == old_site for each in context.records.values()):  # it may no longer log in
        made = context.environment.kinds
        made[site] = sorted({*made.get(site, ()), *made.pop(old_site, ())})


def follow_new_keys(context: Context, graph: Graph, last_ready: Callable[[], Graph]) -> None:
    """Gives records the spec keys that a new version of their provider has added, so that none is replaced for them.

    Such a key is told from an edit by compiling the last ready file again: that has the key too.
    """
    environment = context.environment
    if not environment.last_ready or environment.last_ready["manifest"] != environment.manifest:
        return
    for key, node in graph.items():
        record = context.records.get(key)
        if record is None or not record.is_ours or (record.site, record.kind) != (node.site, node.kind):
            continue
        added = {name for name, value in node.spec.items() if name not in record.spec and value is not None}
        added -= {*record.ahead, *context.kind(node).updatable}
        earlier = last_ready().get(key) if added else None
        if earlier:
            spec, pending = fill_known(earlier.spec, context.records)
            record.spec.update((name, spec[name]) for name in added - pending if name in spec)
            context.journal.save(record)


async def list_own(context: Context, blueprint: Blueprint) -> dict[str, list[Found]]:
    """Lists what carries the environment's id, by site. A new environment has nothing to find."""
    if not context.environment.epoch:
        return {}
    kinds = sweeping.kinds_made(context)
    sites = {place_of(site): site for site in kinds}
    for options in blueprint.options.values():
        for node in options[0]:
            if node.site and node.external is not True:
                kinds.setdefault(sites.setdefault(place_of(node.site), node.site), set()).add(node.kind)
    asked = [site for site in kinds if not context.maker_of(site)]
    listings = await together(
        sweeping.find(context.cloud(site), context.selector, sorted(kinds[site] - {MARKER}), outputs=True)
        for site in asked
    )
    return dict(zip(asked, listings, strict=True))


def unrecorded(
    context: Context, listings: Mapping[str, list[Found]], standing: Standing = Standing.UNRECORDED
) -> list[tuple[str, Found]]:
    """What is alive in those listings and has no record, each with its site."""
    return [
        (site, found)
        for site, listed in listings.items()
        for found in sweeping.strays(listed, context.records.values(), context.environment.discarded)
        if found.standing == standing and found.observed.phase != Phase.DELETING
    ]


def is_vacant(context: Context, node: Node, seen: Mapping[str, Sighting]) -> bool:
    """Whether it is ours to make in a cloud, and no live resource is recorded for it."""
    if node.site is None or node.external is True:
        return False
    record = context.records.get(node.key)
    if record is None:
        return True
    sighting = seen.get(record.token)
    # With no id, nothing has ever shown that its create was carried out.
    return sighting is not None and sighting.found is None and (sighting.settled or record.id is None)


def adopt_unrecorded(
    context: Context,
    blueprint: Blueprint,
    choices: dict[str, int],
    candidates: Iterable[tuple[str, Found]],
    seen: dict[str, Sighting],
) -> None:
    """Records each candidate that the file wants and that no live resource stands for, in `seen` too."""
    by_node = {(place_of(site), found.kind, found.key): found for site, found in candidates}
    if not by_node:
        return

    def candidate(node: Node) -> Found | None:
        if not is_vacant(context, node, seen):
            return None
        return by_node.get((place_of(node.site), node.kind, label_value(node.key)))

    for key, options in blueprint.options.items():
        matching = [n for n, nodes in enumerate(options) if any(node.key == key and candidate(node) for node in nodes)]
        if matching and choices.get(key, 0) not in matching:
            choices[key] = matching[0]
    for node in blueprint.graph(choices).values():
        found = candidate(node)
        if found:
            record = _adopt(context, node, found)
            if not found.is_retained:
                take_later_end(context.environment, end_in(record.labels))
            seen[record.token] = Sighting(found.observed, [found.observed], settled=True)
            message = f"adopted {found.observed.id} as it is, since this state had no record of it"
            context.journal.save(record, RecordState.PENDING, message, "warning")


def _adopt(context: Context, node: Node, found: Found) -> Record:
    record = context.new_record(node, fill_known(node.spec, context.records)[0], found.token)
    record.id, record.labels = found.observed.id, dict(found.observed.labels)
    record.proven = record.adopted = True
    making.note(record, found.observed)
    making.note_kind(context, record)
    context.ready_before.add(record.token)
    return record


async def adopt_retained(context: Context, blueprint: Blueprint) -> None:
    """Finds by their labels the retained resources that this state has never heard of, unless they are in use."""

    async def adopt(node: Node) -> None:
        labels = {**_namesakes(context), Label.RESOURCE: label_value(node.key), Label.RETAIN: "true"}
        listed = await sweeping.find_twice(context.cloud(node.site), labels, [node.kind], outputs=True)
        discarded = context.environment.discarded
        user = None
        for found in listed:
            if found.observed.phase == Phase.DELETING or found.token in discarded:
                continue
            user = await _other_user(context, node.site, found.observed.labels)
            if user is None:
                record = _adopt(context, node, found)
                record.state = RecordState.RETAINED
                context.journal.save(record)
                return
        if user:
            message = (
                f"the retained one is in use by {user}, an environment of this name from another state, so this gets "
                f"a new one. `encamp down --id {user} --provider {name_of(node.site)}` removes that environment"
            )
            context.journal.say(node.key, "warning", message, "warning")

    nodes = [node for options in blueprint.options.values() for node in options[0] if node.retain and not node.external]
    await together(adopt(node) for node in nodes if node.key not in context.records and context.can_reach(node.site))


async def find_other_users(context: Context, records: Iterable[Record]) -> None:
    """Notes in `context.used_by` which of these are retained, and have been taken by another state."""

    async def check(record: Record) -> None:
        user = await _other_user(context, record.site, record.labels)
        if user:
            context.used_by[record.token] = user

    retained = (record for record in records if record.retain and record.is_ours and (record.id or record.creates))
    await together(check(record) for record in retained if context.can_reach(record.site))


async def _other_user(context: Context, site: str | None, labels: Mapping[str, str]) -> str | None:
    """The id of another live environment that may be using the retained resource with these labels.

    One that has just gone down is still listed for a while, so a user counts only if it outlasts that.
    """
    if await _listed_user(context, site, labels) is None:
        return None
    await asyncio.sleep(context.cloud(site).provider.grace)
    return await _listed_user(context, site, labels)


async def _listed_user(context: Context, site: str | None, labels: Mapping[str, str]) -> str | None:
    cloud = context.cloud(site)
    live, have_their_own = set(), set()
    for found in await sweeping.find_twice(cloud, _namesakes(context), list(filter(cloud.holds_data, cloud.kinds))):
        environment = found.observed.labels[Label.ID]
        if not found.is_retained and found.observed.phase != Phase.DELETING:
            live.add(environment)
        elif found.key == labels.get(Label.RESOURCE) and found.token != labels[Label.TOKEN]:
            have_their_own.add(environment)
    return min(live - have_their_own - {context.environment.id}, default=None)


def _namesakes(context: Context) -> dict[str, str]:
    """The labels that this environment shares with those of its owner and name in other states."""
    return {Label.OWNER: label_value(context.environment.owner), Label.ENV: context.environment.name}
