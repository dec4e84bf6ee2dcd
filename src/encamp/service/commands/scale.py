"""`encamp scale`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from encamp.errors import InputError
from encamp.service.command import Command, Several, Words
from encamp.service.report import Status
from encamp.spec.blueprint import MAX_RESOURCES
from encamp.spec.clusters import node_group
from encamp.text import digest, listed, suggest

if TYPE_CHECKING:
    from encamp.service.desired import Desired
    from encamp.service.executor import Change

Count = Annotated[int, Field(ge=0, le=MAX_RESOURCES)]


@dataclass(frozen=True)
class Scale(Command[Status]):
    """Resizes groups and clusters."""

    counts: Annotated[dict[Words, Count], Field(min_length=1)]
    remove: Several = field(default_factory=list)

    action = "scale"

    def __post_init__(self) -> None:
        for group, count in self.counts.items():
            if not 0 <= count <= MAX_RESOURCES:
                raise InputError(f"{group}={count}: a count is from 0 to the limit of 10,000 resources")

    async def perform(self, change: Change) -> Status:
        # An attempt that was killed may have stored its choice, and those to remove are then out of the group.
        is_chosen = digest(change.environment.overrides) != change.before.overrides
        groups, remove = dict(self.counts), [] if is_chosen else self.remove
        desired = change.desired()
        blueprint = desired.blueprint
        if remove and any(f"machines.{group}" in blueprint.asks for group in groups):
            raise InputError("--remove does not go with hosts from the pool, where the highest numbers go first")
        for cluster in blueprint.clusters:
            remove = await _scale_cluster(change, desired, cluster, groups, remove)
        if remove and not groups:
            nodes = [node for each in blueprint.clusters.values() for node in each.nodes]
            hint = suggest(remove[0], nodes)
            raise InputError(f"--remove {remove[0]}: it is no node of {listed(self.counts)}; {hint}")
        desired.overrides.scale(blueprint, groups, remove)
        desired.compile()
        await desired.apply()
        return change.status()


async def _scale_cluster(
    change: Change, desired: Desired, name: str, counts: dict[str, int], remove: list[str]
) -> list[str]:
    """Chooses one cluster's nodes. It takes the cluster's count out of `counts`, and returns the rest of `remove`."""
    from encamp.clusters import resizing
    from encamp.clusters.records import ClusterRecords

    cluster, group = ClusterRecords(change.context, name), node_group(name)
    if f"{name}-master" in counts:
        raise InputError(f"the masters of {name} cannot change; `encamp scale {name}=N` resizes its nodes")
    count = counts.pop(name, counts.pop(group, None))
    if count is None:
        return remove
    members = {each: resizing.member_called(cluster, each) for each in remove}
    indexes = await resizing.choose(change.context, cluster, count, [member for member in members.values() if member])
    desired.overrides.set("scale", group, indexes, desired.blueprint.counts[group])
    return [each for each, member in members.items() if member is None]
