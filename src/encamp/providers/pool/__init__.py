"""Whole hosts from the pool, as machines. Making one is handing it over, and deleting one is taking it back."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from functools import cached_property
from typing import Any, ClassVar, TypedDict

from encamp.pool.tenancies import Tenancies, Tenancy
from encamp.provider import Declared, Kind, Label, Machine, Observed, Phase, Provider, Query, Request, Resource, counted


class HostSpec(TypedDict):
    booking: str
    slot: int
    public_key: str | None


class WholeHost(Kind["PoolProvider"]):
    understands = frozenset({"where"})
    booked = idempotent = relabels = True
    timeout = 120.0

    def expand(self, declared: Declared[Machine]) -> Iterable[Resource]:
        # Not the host's name, which can change until the host has been handed over.
        spec = HostSpec(booking=declared.entry, slot=declared.index or 1, public_key=declared.public_key)
        return [Resource(declared.key, "machine", spec)]

    async def observe(self, query: Query) -> Iterable[Observed]:
        return map(_observed, self.provider.pool.find())

    async def observe_by_id(self, request: Request[HostSpec]) -> Observed | None:
        return next(map(_observed, self.provider.pool.find(token=request.token)), None)

    async def create(self, request: Request[HostSpec]) -> Observed:
        return _observed(self.provider.pool.claim(request.labels, request.spec["booking"], request.spec["slot"]))

    async def update(self, request: Request[HostSpec], observed: Observed) -> Observed:
        tenancy = dataclasses.replace(observed.raw, labels=dict(request.labels))
        if observed.phase == Phase.INCOMPLETE and not request.changed:
            return _observed(await self.provider.pool.hand_over(tenancy, request.spec["public_key"] or ""))
        return _observed(self.provider.pool.save(tenancy))

    async def delete(self, observed: Observed) -> None:
        await self.provider.pool.take_back(observed.labels[Label.TOKEN])


def _observed(tenancy: Tenancy) -> Observed:
    return Observed(tenancy.host, tenancy.phase, tenancy.labels, tenancy.outputs, tenancy.message, raw=tenancy)


class PoolProvider(Provider):
    """Lends hosts of the pool in the same state folder."""

    kinds: ClassVar[dict[str, type[Kind[Any]]]] = {"machine": WholeHost}
    grace = id_lag = 0.0
    pace = (0.02, 2.0)
    call_timeout = 3600.0  # the pool answers once its playbook has run, which may reinstall the host
    patience = 3600.0  # and the host may still be in its last holder's
    concurrency = delete_concurrency = 32

    @cached_property
    def pool(self) -> Tenancies:
        return Tenancies(self.home)

    async def diagnose(self) -> str:
        return f"{counted(self.pool.count_hosts(), 'host')}; `encamp pool add` adds one"

    async def close(self) -> None:
        self.pool.close()
