"""Compares what is wanted with what is there. `plan` prints these decisions and `up` acts on the same ones."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from encamp.engine.context import Context, Sighting, fill_known
from encamp.engine.pacing import Deadline, together
from encamp.model import Phase
from encamp.provider import Observed
from encamp.records import Node, Record, RecordState, place_of
from encamp.text import listed

MARKER = "marker"
_HOLDS_WORK = ("machine", "volume", "disk", "stack")
_WHY_AGAIN = dict.fromkeys(("authority", "drain", "cluster"), "the cluster changes")


class Verb(StrEnum):
    KEEP = "keep"
    CREATE = "create"
    USE = "use"  # an external resource
    FINISH = "finish"  # an earlier command left it under way
    UPDATE = "update"
    START = "start"
    STOP = "stop"
    REPLACE = "replace"
    RUN = "run"
    DELETE = "delete"
    RETAIN = "retain"


@dataclass(frozen=True, slots=True)
class Decision:
    verb: Verb
    reason: str = ""
    changed: frozenset[str] = frozenset()
    broken: bool = False  # what it replaces is past saving


@dataclass
class Plan:
    graph: dict[str, Node]
    decisions: dict[str, Decision] = field(default_factory=dict)
    unknown: set[str] = field(default_factory=set)  # keys whose outputs are about to change

    def renews(self, key: str | None) -> bool:
        decision = self.decisions.get(key or "")
        return decision is not None and decision.verb in (Verb.CREATE, Verb.REPLACE)


def is_precious(record: Record) -> bool:
    return record.kind in _HOLDS_WORK and record.proven and not record.external and record.state != RecordState.DELETING


def is_ours(record: Record) -> bool:
    return record.site is not None and not record.external


def unwanted(context: Context, graph: Collection[str]) -> list[Record]:
    return [record for record in context.records.values() if record.key not in graph and record.kind != MARKER]


def in_the_way(context: Context, graph: Mapping[str, Node]) -> list[Record]:
    """The unwanted links that go before anything is made, so that a volume or an address can move between machines.

    A leaving machine keeps its others: it may yet be drained or uninstalled, and abort may go back to it.
    """

    def thing(key: str, among: Mapping[str, Node] | Mapping[str, Record]) -> object:
        used = among.get(key)  # an external one may go by another key for each machine
        return (used.kind, used.spec["name"]) if used and used.external and "name" in used.spec else key

    def new_uses(node: Node) -> set[str]:
        record = context.records.get(node.key)
        return set(node.uses).difference(record.uses if record else (), [context.maker_of(node.site)])

    links = [record for record in unwanted(context, graph) if record.part_of and not is_precious(record)]
    claimed = {thing(key, graph) for node in graph.values() for key in new_uses(node)} if links else set()
    return [
        link
        for link in links
        if link.part_of in graph or any(thing(key, context.records) in claimed for key in link.uses)
    ]


async def survey(context: Context, records: Iterable[Record], *, patient: bool = True) -> dict[str, Sighting]:
    """Looks at every record, by token. If `patient`, a new one that is not listed gets its grace period."""

    async def look(record: Record) -> Sighting:
        sighting = await context.sight(record)
        deadline = Deadline(float("inf"), context.cloud(record.site).provider.pace)
        while (
            patient and record.id and record.state != RecordState.DELETING and not (sighting.found or sighting.settled)
        ):
            sighting = await context.sight(record, min(deadline.pause(""), record.settles - context.clock()))
        return sighting

    ours = [record for record in records if is_ours(record) and context.can_reach(record.site)]
    return dict(zip((record.token for record in ours), await together(map(look, ours)), strict=True))


async def survey_all(context: Context, *, patient: bool) -> dict[str, Sighting]:
    """As `survey`, but a cluster that has lost a master or its stack is not asked, so that `up` can mend it."""
    guests = [record for record in context.records.values() if context.maker_of(record.site)]
    seen = await survey(
        context, (each for each in context.records.values() if not context.maker_of(each.site)), patient=patient
    )

    def is_lost(key: str) -> bool:
        sighting = seen.get(context.records[key].token) if key in context.records else None
        return sighting is not None and not (sighting.found and sighting.found.phase == Phase.READY)

    for key in {context.maker_of(record.site) or "" for record in guests if context.can_reach(record.site)}:
        cluster = context.records[key]
        ground = [cluster.spec["maker"], *(f"machines.{name}" for name in cluster.spec["masters"])]
        if lost := list(filter(is_lost, ground)):
            cluster.state, cluster.message = RecordState.PENDING, f"it needs {listed(lost)}"
    return seen | await survey(context, guests, patient=patient)


def decide(
    context: Context, node: Node, spec: Mapping[str, Any], pending: Collection[str], observed: Observed | None
) -> Decision:
    """What to do about a cloud resource. `pending` are the spec's keys that are not known yet."""
    record = context.records.get(node.key)
    if record is None or record.external:
        if node.external is True or (node.external and record):
            return Decision(Verb.KEEP if record and record.state == RecordState.READY else Verb.USE)
        return Decision(Verb.CREATE)
    has_failed = observed is not None and observed.phase == Phase.FAILED
    mendable = has_failed and record.proven and record.state != RecordState.DELETING and context.kind(record).mends
    if not mendable and (trouble := _trouble(record, observed)):
        return trouble
    if node.external is True:
        return Decision(Verb.REPLACE, "it is now external")
    if place_of(record.site) != place_of(node.site) or record.kind != node.kind:
        return Decision(Verb.REPLACE, "its provider changed")
    keys = (spec.keys() | record.spec.keys()).difference(pending)
    changed = frozenset(key for key in keys if spec.get(key) != record.spec.get(key))
    kind = context.kind(node)
    if fixed := changed - kind.updatable:
        return Decision(Verb.REPLACE, f"{listed(sorted(fixed))} changed")
    if changed or mendable:
        reason = f"{listed(sorted(changed))} changed" if changed else "its last change failed"
        return Decision(Verb.UPDATE, reason, changed or kind.updatable)
    if (
        observed
        and record.proven
        and kind.stoppable
        and observed.phase == (Phase.STOPPED if node.running else Phase.READY)
    ):
        return Decision(Verb.START if node.running else Verb.STOP)
    at_rest = observed and observed.phase in (Phase.READY, Phase.STOPPED)
    if not at_rest or record.state != (RecordState.READY if node.running else RecordState.STOPPED):
        return Decision(Verb.FINISH, "it was retained" if record.state == RecordState.RETAINED else "")
    return Decision(Verb.KEEP)


def _trouble(record: Record, observed: Observed | None) -> Decision | None:
    if record.state == RecordState.DELETING:
        return Decision(Verb.REPLACE, "it was being deleted", broken=True)
    if record.state == RecordState.FAILED and not record.proven:
        return Decision(Verb.REPLACE, record.message or "it failed", broken=True)
    if record.id and (observed is None or observed.phase == Phase.DELETING):
        return Decision(Verb.CREATE, "it is missing", broken=True)
    if observed and observed.phase == Phase.FAILED:
        # A failed volume may still hold data that somebody can rescue.
        return Decision(Verb.REPLACE, observed.message or "it failed", broken=record.kind not in ("volume", "disk"))
    return None


def make_plan(context: Context, graph: dict[str, Node], seen: Mapping[str, Sighting], replace: Collection[str]) -> Plan:
    plan = Plan(graph)
    replaced: set[str] = set()
    for key, node in graph.items():
        spec, pending = fill_known(node.spec, context.records, plan.unknown)
        record = context.records.get(key)
        if node.site is None:
            decision = _decide_action(context, node, spec, bool(pending) or key in replace, plan.unknown)
        elif record and not context.can_reach(record.site):
            decision = Decision(Verb.FINISH, "its cluster is not up")
        else:
            sighting = seen.get(record.token) if record else None
            decision = decide(context, node, spec, pending, sighting.found if sighting else None)
        if record and is_ours(record) and decision.verb not in (Verb.CREATE, Verb.REPLACE):
            if key in replace:
                decision = Decision(Verb.REPLACE, "asked for")
            elif lost := [other for other in record.holds if other in replaced]:
                decision = Decision(Verb.REPLACE, f"{lost[0]} is replaced")
            elif is_precious(record) and plan.renews(record.part_of):
                decision = Decision(Verb.REPLACE, f"{record.part_of} is made anew")
        if decision.verb == Verb.REPLACE:
            replaced.add(key)
        if decision.verb in (Verb.CREATE, Verb.REPLACE, Verb.USE, Verb.RUN) or not (record and record.proven):
            plan.unknown.add(key)
        plan.decisions[key] = decision
    for record in unwanted(context, graph):
        if record.state != RecordState.RETAINED:
            plan.decisions[record.key] = Decision(Verb.RETAIN if record.retain else Verb.DELETE, "not in the file")
    return plan


def _decide_action(
    context: Context, node: Node, spec: Mapping[str, Any], forced: bool, unknown: Collection[str]
) -> Decision:
    record = context.records.get(node.key)
    if record is None:
        return Decision(Verb.RUN)
    if record.state != RecordState.READY:
        return Decision(Verb.RUN, "it did not finish")
    new_hosts = any(f"machines.{name}" in unknown for name in spec["hosts"])
    if forced or new_hosts or record.kind != node.kind or not context.actor(context, record).is_done(spec):
        return Decision(Verb.RUN, _WHY_AGAIN.get(node.kind, "its files, variables or hosts changed"))
    return Decision(Verb.KEEP)
