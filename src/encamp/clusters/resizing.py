"""Decides which nodes a cluster keeps, and refuses every other change to one that stands."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from encamp.clusters.records import ClusterRecords
from encamp.engine.context import Context
from encamp.errors import InputError, ProviderError
from encamp.records import RecordState
from encamp.service.overrides import Overrides, resized
from encamp.service.workspace import Workspace
from encamp.spec.blueprint import Blueprint
from encamp.spec.clusters import node_group
from encamp.text import listed


def refuse_changes(context: Context, blueprint: Blueprint) -> None:
    problems = []
    for name, layout in blueprint.clusters.items():
        cluster = ClusterRecords(context, name)
        if cluster.authority and cluster.itself and cluster.itself.proven:
            was, now = cluster.authority.spec["fixed"], layout.fixed()
            message = "cannot change once the cluster stands, as only `nodes` can; undo that, or rename the cluster"
            changed = sorted(setting for setting in was.keys() | now.keys() if was.get(setting) != now.get(setting))
            problems += [layout.entry.origin().problem(message, setting) for setting in changed]
    if problems:
        raise InputError(problems)


async def follow_file(context: Context, blueprint: Blueprint, overrides: Overrides) -> bool:
    """Chooses which nodes stay, as the file says only how many. True if that changes what is wanted."""
    changed = False
    for name, layout in blueprint.clusters.items():
        cluster, group = ClusterRecords(context, name), node_group(name)
        if cluster.drain and group not in overrides.names("scale"):
            indexes = await choose(context, cluster, layout.settings.nodes, ())
            if indexes != layout.indexes:
                overrides.set("scale", group, indexes, layout.settings.nodes)
                changed = True
    return changed


def member_called(cluster: ClusterRecords, name: str) -> str | None:
    """The node with this name or address. One that is on its way out still counts, so a `scale` can be repeated."""
    known: Mapping[str, str] = {**(cluster.last("node_addresses") or {}), **cluster.addresses("node")}
    if name in (*known, *cluster.wanted("nodes")):
        return name
    by_address = [member for member, address in known.items() if address == name]
    if len(by_address) > 1:
        raise InputError(f"--remove {name}: that is the address of {listed(by_address)}; give the node's name")
    return next(iter(by_address), None)


async def choose(context: Context, cluster: ClusterRecords, count: int, remove: Collection[str]) -> list[int]:
    """The indexes of the nodes to have: `remove` go first, and then those with the fewest pods."""
    # One that a failed shrink has left standing is still there to keep.
    current = list(dict.fromkeys([*cluster.wanted("nodes"), *cluster.addresses("node").keys() & _last_ready(cluster)]))
    is_stopped = any(machine.state == RecordState.STOPPED for machine in cluster.machines("master"))
    if is_stopped and (remove or count != len(current)):
        raise InputError(f"the cluster {cluster.name} is stopped; run `encamp start` before you resize it")
    staying = [name for name in current if name not in remove]
    if len(staying) > count:
        pods, wanted, stood = await _pods_on(context, cluster), cluster.wanted("nodes"), set(_last_ready(cluster))
        staying.sort(
            key=lambda name: (name not in wanted and len(wanted) == count, -pods[name], name not in stood, _index(name))
        )
    return resized(list(map(_index, current)), list(map(_index, staying)), count)


def _last_ready(cluster: ClusterRecords) -> Sequence[str]:
    return list(cluster.last("node_addresses") or ())


def _index(member: str) -> int:
    return int(member.rpartition("-")[2])


async def _pods_on(context: Context, cluster: ClusterRecords) -> Counter[str]:
    from encamp.clusters.nodes import connect, node_of  # slow to import

    login = cluster.login()
    if login is None:
        return Counter()
    try:
        async with connect(login, Workspace(context.journal.store.home, context.environment).ensure()) as api:
            nodes, pods = await api.nodes(), Counter(pod.node for pod in await api.workload())
    except ProviderError as error:
        context.journal.say(
            f"clusters.{cluster.name}", "warning", f"cannot tell which nodes are empty: {error}", "warning"
        )
        return Counter()
    found = {name: node_of(nodes, name, address) for name, address in cluster.last("node_addresses").items()}
    # One that is not Ready does no work, whatever it holds.
    return Counter({name: pods[node.name] if node and node.ready else -1 for name, node in found.items()})
