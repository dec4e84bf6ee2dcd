"""Compares what is wanted with what is there. `plan` prints these decisions and `up` acts on the same ones."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from encamp.engine.pacing import Deadline, together
from encamp.engine.run import Run, Sighting, fill_known
from encamp.model import Phase
from encamp.provider import Observed
from encamp.records import Node, Record, State, place_of
from encamp.text import digest, listed

MARKER = "marker"
_HOLDS_WORK = ("machine", "volume", "disk", "stack")
_WHY_AGAIN = dict.fromkeys(("authority", "drain", "cluster"), "the cluster changes")


class Action(StrEnum):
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
    action: Action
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
        return decision is not None and decision.action in (Action.CREATE, Action.REPLACE)


def is_precious(record: Record) -> bool:
    return record.kind in _HOLDS_WORK and record.proven and not record.external and record.state != State.DELETING


def is_ours(record: Record) -> bool:
    return record.site is not None and not record.external


def unwanted(run: Run, graph: Collection[str]) -> list[Record]:
    return [record for record in run.records.values() if record.key not in graph and record.kind != MARKER]


def in_the_way(run: Run, graph: Mapping[str, Node]) -> list[Record]:
    """The unwanted links that go before anything is made, so that a volume or an address can move between machines.

    A leaving machine keeps its others: it may yet be drained or uninstalled, and abort may go back to it.
    """

    def thing(key: str, among: Mapping[str, Node] | Mapping[str, Record]) -> object:
        used = among.get(key)  # an external one may go by another key for each machine
        return (used.kind, used.spec["name"]) if used and used.external and "name" in used.spec else key

    def new_uses(node: Node) -> set[str]:
        record = run.records.get(node.key)
        return set(node.uses).difference(record.uses if record else (), [run.maker_of(node.site)])

    links = [record for record in unwanted(run, graph) if record.part_of and not is_precious(record)]
    claimed = {thing(key, graph) for node in graph.values() for key in new_uses(node)} if links else set()
    return [
        link for link in links if link.part_of in graph or any(thing(key, run.records) in claimed for key in link.uses)
    ]


async def survey(run: Run, records: Iterable[Record], *, patient: bool = True) -> dict[str, Sighting]:
    """Looks at every record, by token. If `patient`, a new one that is not listed gets its grace period."""

    async def look(record: Record) -> Sighting:
        sighting = await run.sight(record)
        deadline = Deadline(float("inf"), run.cloud(record.site).provider.pace)
        while patient and record.id and record.state != State.DELETING and not (sighting.found or sighting.settled):
            sighting = await run.sight(record, min(deadline.pause(""), record.settles - run.clock()))
        return sighting

    ours = [record for record in records if is_ours(record) and run.can_reach(record.site)]
    return dict(zip((record.token for record in ours), await together(map(look, ours)), strict=True))


async def survey_all(run: Run, *, patient: bool) -> dict[str, Sighting]:
    """As `survey`, but a cluster that has lost a master or its stack is not asked, so that `up` can mend it."""
    guests = [record for record in run.records.values() if run.maker_of(record.site)]
    seen = await survey(run, (each for each in run.records.values() if not run.maker_of(each.site)), patient=patient)

    def is_lost(key: str) -> bool:
        sighting = seen.get(run.records[key].token) if key in run.records else None
        return sighting is not None and not (sighting.found and sighting.found.phase == Phase.READY)

    for key in {run.maker_of(record.site) or "" for record in guests if run.can_reach(record.site)}:
        cluster = run.records[key]
        ground = [cluster.spec["maker"], *(f"machines.{name}" for name in cluster.spec["masters"])]
        if lost := list(filter(is_lost, ground)):
            cluster.state, cluster.message = State.PENDING, f"it needs {listed(lost)}"
    return seen | await survey(run, guests, patient=patient)


def fingerprint(spec: Mapping[str, Any], records: Mapping[str, Record]) -> str:
    """An action runs again when its files, its variables or its hosts change (rule 10)."""
    hosts = [records[f"machines.{name}"] for name in spec["hosts"]]
    return digest([spec, [[host.id, *((host.profile or {}).get(key) for key in ("vars", "groups"))] for host in hosts]])


def decide(
    run: Run, node: Node, spec: Mapping[str, Any], pending: Collection[str], observed: Observed | None
) -> Decision:
    """What to do about a cloud resource. `pending` are the spec's keys that are not known yet."""
    record = run.records.get(node.key)
    if record is None or record.external:
        if node.external is True or (node.external and record):
            return Decision(Action.KEEP if record and record.state == State.READY else Action.USE)
        return Decision(Action.CREATE)
    has_failed = observed is not None and observed.phase == Phase.FAILED
    mendable = has_failed and record.proven and record.state != State.DELETING and run.kind(record).mends
    if not mendable and (trouble := _trouble(record, observed)):
        return trouble
    if node.external is True:
        return Decision(Action.REPLACE, "it is now external")
    if place_of(record.site) != place_of(node.site) or record.kind != node.kind:
        return Decision(Action.REPLACE, "its provider changed")
    keys = (spec.keys() | record.spec.keys()).difference(pending)
    changed = frozenset(key for key in keys if spec.get(key) != record.spec.get(key))
    kind = run.kind(node)
    if fixed := changed - kind.updatable:
        return Decision(Action.REPLACE, f"{listed(sorted(fixed))} changed")
    if changed or mendable:
        reason = f"{listed(sorted(changed))} changed" if changed else "its last change failed"
        return Decision(Action.UPDATE, reason, changed or kind.updatable)
    if (
        observed
        and record.proven
        and kind.stoppable
        and observed.phase == (Phase.STOPPED if node.running else Phase.READY)
    ):
        return Decision(Action.START if node.running else Action.STOP)
    at_rest = observed and observed.phase in (Phase.READY, Phase.STOPPED)
    if not at_rest or record.state != (State.READY if node.running else State.STOPPED):
        return Decision(Action.FINISH, "it was retained" if record.state == State.RETAINED else "")
    return Decision(Action.KEEP)


def _trouble(record: Record, observed: Observed | None) -> Decision | None:
    if record.state == State.DELETING:
        return Decision(Action.REPLACE, "it was being deleted", broken=True)
    if record.state == State.FAILED and not record.proven:
        return Decision(Action.REPLACE, record.message or "it failed", broken=True)
    if record.id and (observed is None or observed.phase == Phase.DELETING):
        return Decision(Action.CREATE, "it is missing", broken=True)
    if observed and observed.phase == Phase.FAILED:
        # A failed volume may still hold data that somebody can rescue.
        return Decision(Action.REPLACE, observed.message or "it failed", broken=record.kind not in ("volume", "disk"))
    return None


def make_plan(run: Run, graph: dict[str, Node], seen: Mapping[str, Sighting], replace: Collection[str]) -> Plan:
    plan = Plan(graph)
    replaced: set[str] = set()
    for key, node in graph.items():
        spec, pending = fill_known(node.spec, run.records, plan.unknown)
        record = run.records.get(key)
        if node.site is None:
            decision = _decide_action(run, node, spec, bool(pending) or key in replace, plan.unknown)
        elif record and not run.can_reach(record.site):
            decision = Decision(Action.FINISH, "its cluster is not up")
        else:
            sighting = seen.get(record.token) if record else None
            decision = decide(run, node, spec, pending, sighting.found if sighting else None)
        if record and is_ours(record) and decision.action not in (Action.CREATE, Action.REPLACE):
            if key in replace:
                decision = Decision(Action.REPLACE, "asked for")
            elif lost := [other for other in record.holds if other in replaced]:
                decision = Decision(Action.REPLACE, f"{lost[0]} is replaced")
            elif is_precious(record) and plan.renews(record.part_of):
                decision = Decision(Action.REPLACE, f"{record.part_of} is made anew")
        if decision.action == Action.REPLACE:
            replaced.add(key)
        if decision.action in (Action.CREATE, Action.REPLACE, Action.USE, Action.RUN) or not (record and record.proven):
            plan.unknown.add(key)
        plan.decisions[key] = decision
    for record in unwanted(run, graph):
        if record.state != State.RETAINED:
            plan.decisions[record.key] = Decision(Action.RETAIN if record.retain else Action.DELETE, "not in the file")
    return plan


def _decide_action(run: Run, node: Node, spec: Mapping[str, Any], forced: bool, unknown: Collection[str]) -> Decision:
    record = run.records.get(node.key)
    if record is None:
        return Decision(Action.RUN)
    if record.state != State.READY:
        return Decision(Action.RUN, "it did not finish")
    new_hosts = any(f"machines.{name}" in unknown for name in spec["hosts"])
    if forced or new_hosts or record.id != fingerprint(spec, run.records):
        return Decision(Action.RUN, _WHY_AGAIN.get(node.kind, "its files, variables or hosts changed"))
    return Decision(Action.KEEP)
