"""Resizes groups and clusters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from encamp.environments.report import Status
from encamp.environments.state import State
from encamp.environments.status import recorded_status
from encamp.environments.wanting import Wanted
from encamp.errors import InputError
from encamp.spec.blueprint import MAX_RESOURCES


async def scale(state: State, name: str, counts: Mapping[str, int], remove: Sequence[str]) -> Status:
    for group, count in counts.items():
        if not 0 <= count <= MAX_RESOURCES:
            raise InputError(f"{group}={count}: a count is from 0 to the limit of 10,000 resources")
    async with state.turn(name, "scale"), state.writing(state.stored(name)) as run:
        wanted = Wanted.from_store(run)
        if remove and any(f"machines.{group}" in wanted.blueprint.asks for group in counts):
            raise InputError("--remove does not go with hosts from the pool, where the highest numbers go first")
        wanted.overrides.scale(wanted.blueprint, counts, remove)
        wanted.compile()
        await wanted.apply()
    return recorded_status(run)
