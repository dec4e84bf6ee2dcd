"""Compares what is wanted with what is there. `plan` prints these decisions and `up` acts on the same ones."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from encamp.engine.acting import has_seen_old_addresses
from encamp.engine.context import Context, fill_known
from encamp.engine.sighting import Sighting
from encamp.model import Phase
from encamp.provider import Observed
from encamp.records import MARKER, Node, Record, RecordState, hosts_in, machine_key, place_of
from encamp.text import listed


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
    changed: frozenset[str] = frozenset()  # the spec's keys that call for it
    broken: bool = False  # the cause is in the cloud, not in the file


@dataclass
class Plan:
    graph: dict[str, Node]
    decisions: dict[str, Decision] = field(default_factory=dict)
    unknown: set[str] = field(default_factory=set)  # keys whose outputs are about to change

    def renews(self, key: str | None) -> bool:
        decision = self.decisions.get(key or "")
        return decision is not None and decision.verb in (Verb.CREATE, Verb.REPLACE)


def unwanted(context: Context, graph: Collection[str]) -> list[Record]:
    """The records that have left the file or their group.

    An abort takes the stored file back, so only a command that has read the user's can say so of what that spared.
    """
    outside = [record for record in context.records.values() if record.key not in graph and record.kind != MARKER]
    left = [each for each in outside if not each.on_request and (context.consent.from_file or not each.spared)]
    keys = {record.key for record in left}
    return left + [each for each in outside if each.on_request and not keys.isdisjoint(each.uses)]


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

    def is_in_the_way(part: Record) -> bool:
        if any(thing(key, context.records) in claimed for key in part.uses):
            return True
        return part.part_of in graph and not context.holds_work(part)

    parts = [record for record in unwanted(context, graph) if record.part_of]
    claimed = {thing(key, graph) for node in graph.values() for key in new_uses(node)} if parts else set()
    links = [part for part in parts if is_in_the_way(part)]
    # An action that `uses` its machine, such as a mount, may stand on one of these.
    machines = {*graph, *(link.part_of for link in links)}
    actions = [record for record in unwanted(context, graph) if record.site is None and record.uses]
    return links + [action for action in actions if machines.issuperset(map(machine_key, hosts_in(action.spec)))]


def keep_ahead(context: Context, key: str, spec: dict[str, Any]) -> dict[str, Any]:
    """`spec`, with the changes that an aborted `up` made and could not undo. Only the user's file overrules them."""
    record = context.records.get(key)
    if record is None or not record.ahead or context.consent.from_file:
        return spec
    kept = {name: value for name, value in record.spec.items() if name in record.ahead}
    return {name: value for name, value in spec.items() if name not in record.ahead} | kept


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
    trouble = None if mendable else _trouble(record, observed)
    if trouble:
        return trouble
    if node.external is True:
        return Decision(Verb.REPLACE, "it is now external")
    if place_of(record.site) != place_of(node.site) or record.kind != node.kind:
        return Decision(Verb.REPLACE, "its provider changed")
    keys = (spec.keys() | record.spec.keys()).difference(pending)
    changed = frozenset(key for key in keys if spec.get(key) != record.spec.get(key))
    kind = context.kind(node)
    fixed = changed - kind.updatable
    if fixed:
        return Decision(Verb.REPLACE, f"{listed(sorted(fixed))} changed", fixed)
    if changed or mendable:
        reason = f"{listed(sorted(changed))} changed" if changed else "its last change failed"
        return Decision(Verb.UPDATE, reason, changed or kind.updatable)
    if observed and record.proven and kind.stoppable:
        if observed.phase == (Phase.STOPPED if node.running else Phase.READY):
            return Decision(Verb.START if node.running else Verb.STOP)
        # The listing may be from before it was stopped, as a restore may have done too.
        is_restored = context.environment.restore and context.cloud(node.site).provider.grace
        if node.running and (record.state == RecordState.STOPPED or is_restored):
            return Decision(Verb.START)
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
        return Decision(Verb.REPLACE, observed.message or "it failed", broken=True)
    return None


def make_plan(context: Context, graph: dict[str, Node], seen: Mapping[str, Sighting], replace: Collection[str]) -> Plan:
    plan = Plan(graph)
    replaced: set[str] = set()
    for key, node in graph.items():
        spec, pending = fill_known(node.spec, context.records, plan.unknown)
        spec = keep_ahead(context, key, spec)
        record = context.records.get(key)
        if node.site is None:
            decision = _decide_action(context, node, spec, bool(pending) or key in replace, plan.unknown)
        elif record and not context.can_reach(record.site):
            decision = Decision(Verb.FINISH, f"{context.maker_of(record.site)} is not up")
        else:
            sighting = seen.get(record.token) if record else None
            decision = decide(context, node, spec, pending, sighting.found if sighting else None)
        if record and record.is_ours and decision.verb not in (Verb.CREATE, Verb.REPLACE):
            lost = [other for other in record.holds if other in replaced]
            if key in replace:
                decision = Decision(Verb.REPLACE, "asked for")
            elif lost:
                decision = Decision(Verb.REPLACE, f"{lost[0]} is replaced")
            elif context.holds_work(record) and plan.renews(record.part_of):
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


def plan_by_records(context: Context, graph: dict[str, Node]) -> Plan:
    """The plan if all that is recorded is there and runs. It asks no cloud."""
    records = context.records.values()
    present = {each.token: Sighting(Observed(each.id or "", Phase.READY), [], True) for each in records}
    return make_plan(context, graph, present, ())


def _decide_action(
    context: Context, node: Node, spec: Mapping[str, Any], forced: bool, unknown: Collection[str]
) -> Decision:
    record = context.records.get(node.key)
    if record is None:
        return Decision(Verb.RUN)
    if record.state != RecordState.READY:
        return Decision(Verb.RUN, "it did not finish")
    if has_seen_old_addresses(context, record):
        return Decision(Verb.RUN, "a machine's address has changed")
    new_hosts = any(machine_key(name) in unknown for name in hosts_in(spec))
    if forced or new_hosts or record.kind != node.kind:
        return Decision(Verb.RUN, node.why_again)
    actor = context.actor(context, record)
    if actor.is_done(spec):
        return Decision(Verb.KEEP)
    edits = actor.edits(spec)
    return Decision(Verb.RUN, f"{listed(edits)} changed" if edits else node.why_again)
