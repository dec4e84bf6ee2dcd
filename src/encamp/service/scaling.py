"""Resizes groups and clusters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from encamp.clusters import resizing
from encamp.clusters.records import ClusterRecords
from encamp.engine.context import Context
from encamp.errors import InputError
from encamp.service.desired import Desired
from encamp.service.report import Status
from encamp.service.runtime import Runtime
from encamp.service.status import recorded_status
from encamp.spec.blueprint import MAX_RESOURCES
from encamp.spec.clusters import node_group
from encamp.text import listed, suggest


async def scale(runtime: Runtime, name: str, counts: Mapping[str, int], remove: Sequence[str]) -> Status:
    for group, count in counts.items():
        if not 0 <= count <= MAX_RESOURCES:
            raise InputError(f"{group}={count}: a count is from 0 to the limit of 10,000 resources")
    async with runtime.turn(name, "scale"), runtime.writing(runtime.stored(name)) as context:
        wanted = Desired.from_store(context)
        if remove and any(f"machines.{group}" in wanted.blueprint.asks for group in counts):
            raise InputError("--remove does not go with hosts from the pool, where the highest numbers go first")
        groups, others = dict(counts), list(remove)
        for cluster in wanted.blueprint.clusters:
            others = await _scale_cluster(context, wanted, cluster, groups, others)
        for unknown in () if groups else others:
            nodes = [node for each in wanted.blueprint.clusters.values() for node in each.nodes]
            raise InputError(f"--remove {unknown}: it is no node of {listed(counts)}; {suggest(unknown, nodes)}")
        wanted.overrides.scale(wanted.blueprint, groups, others)
        wanted.compile()
        await wanted.apply()
    return recorded_status(context)


async def _scale_cluster(
    context: Context, wanted: Desired, name: str, counts: dict[str, int], remove: list[str]
) -> list[str]:
    """Takes the cluster's count out of `counts`, and returns the rest of `remove`."""
    cluster, group = ClusterRecords(context, name), node_group(name)
    if f"{name}-master" in counts:
        raise InputError(f"the masters of {name} cannot change; `encamp scale {name}=N` resizes its nodes")
    if (count := counts.pop(name, counts.pop(group, None))) is None:
        return remove
    members = {each: resizing.member_called(cluster, each) for each in remove}
    indexes = await resizing.choose(context, cluster, count, [member for member in members.values() if member])
    wanted.overrides.set("scale", group, indexes, wanted.blueprint.counts[group])
    return [each for each, member in members.items() if member is None]
