"""A booking is an aggregate that holds its hypervisors, and that only servers with its hint can reach."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from encamp.provider import (
    Booking,
    Declared,
    Label,
    Lookups,
    Observed,
    PermanentError,
    Phase,
    Query,
    Request,
    Resource,
    SettingError,
    counted,
)
from encamp.providers.openstack import labels
from encamp.providers.openstack.api import Item
from encamp.providers.openstack.base import Expected, OpenStackKind
from encamp.providers.openstack.hypervisors import BOOKED_ZONE, Hosts, services
from encamp.providers.openstack.server import delete_server

_OWNER = "blazar:owner"  # the project whose servers the scheduler lets in


class BookingSpec(TypedDict):
    hosts: list[str]


class Aggregate(OpenStackKind):
    understands = frozenset({"where"})
    outputs = frozenset({"reservation", "hosts"})
    updatable = frozenset({"hosts"})
    booked = relabels = True

    @property
    def hosts(self) -> Hosts:
        return self.provider.hosts

    def expand(self, declared: Declared[Booking]) -> Iterable[Resource]:
        return [Resource(declared.key, "booking", BookingSpec(hosts=sorted(declared.hosts)))]

    async def resolve(self, request: Request[BookingSpec], lookups: Lookups) -> Mapping[str, Any]:
        try:
            listed = await lookups.once("hypervisors", self.hosts.listed)
        except PermanentError as error:
            raise SettingError("", str(error)) from error
        return {"services": sorted(services(listed, request.spec["hosts"]))}

    async def list_all(self, query: Query, expected: Expected[BookingSpec]) -> Iterable[Observed]:
        aggregates, project = await self.hosts.aggregates(), await self.api.project()
        pools = [each for each in aggregates if each["name"] == self.provider.options.free_pool]
        found = []
        for aggregate in aggregates:
            if aggregate["metadata"].get(_OWNER, project) == project:
                request = expected.get(_labels_of(aggregate).get(Label.TOKEN, ""))
                found.append(_observed(aggregate, request, pools[0]["hosts"] if pools else ()))
        return found

    async def observe_by_id(self, request: Request[BookingSpec]) -> Observed | None:
        answer = await self.hosts.api.nova.try_call("GET", f"/os-aggregates/{request.id}")
        return _observed(answer["aggregate"], request, ()) if answer else None

    async def create(self, request: Request[BookingSpec]) -> Observed:
        body = {"aggregate": {"name": labels.to_text(request.labels), "availability_zone": BOOKED_ZONE + request.token}}
        made = await self.hosts.api.nova.call("POST", "/os-aggregates", body)
        return Observed(str(made["aggregate"]["id"]), Phase.INCOMPLETE, request.labels)

    async def update(self, request: Request[BookingSpec], observed: Observed) -> None:
        nova, path = self.hosts.api.nova, f"/os-aggregates/{observed.id}"
        metadata = {**request.labels, _OWNER: await self.api.project()}
        aggregate = (await nova.call("POST", f"{path}/action", {"set_metadata": {"metadata": metadata}}))["aggregate"]
        if request.changed == {"labels"}:
            return
        if aggregate["name"] != request.name:
            await nova.call("PUT", path, {"aggregate": {"name": request.name}})
        pool, wanted = await self.hosts.free_pool(), request.resolved.get("services", aggregate["hosts"])
        for host in wanted:
            await self.hosts.move(host, pool, aggregate)
        for host in sorted(set(aggregate["hosts"]).difference(wanted)):
            # A failed host is let go with what it runs, as nothing can be deleted or moved there.
            servers = await self._servers(aggregate, host) if await self.hosts.is_healthy(host) else []
            if servers:
                running = counted(len(servers), "server")
                raise PermanentError(f"{host} still runs {running}; remove those before its host")
            await self.hosts.move(host, aggregate, pool)

    async def delete(self, observed: Observed) -> None:
        """Empties each host and gives it back, and then deletes the aggregate. What is left is asked for again."""
        nova, path = self.hosts.api.nova, f"/os-aggregates/{observed.id}"
        answer = await nova.try_call("GET", path)
        if answer is None:
            return
        aggregate, busy = answer["aggregate"], False
        for host in aggregate["hosts"]:
            servers = await self._servers(aggregate, host)
            for server in servers:
                if server["OS-EXT-STS:task_state"] != "deleting":
                    await delete_server(nova, server["id"])
            if not servers:
                await self.hosts.move(host, aggregate, await self.hosts.free_pool())
            busy = busy or bool(servers)
        if not busy:
            await nova.try_call("DELETE", path)

    async def _servers(self, aggregate: Item, host: str) -> list[Item]:
        """The booking's servers on a host: its project's, made since it began. Nova may ignore the filter."""
        project = aggregate["metadata"].get(_OWNER)
        listed = await self.hosts.api.nova.pages("/servers/detail", "servers", {"all_tenants": 1, "host": host})
        return [
            server
            for server in listed
            if (server.get("OS-EXT-SRV-ATTR:host"), server["tenant_id"]) == (host, project)
            and server["created"][:19] >= aggregate["created_at"][:19]
        ]


def _labels_of(aggregate: Item) -> dict[str, str]:
    # The create call takes only a name, which holds the labels until the first update moves them.
    return labels.among(aggregate["metadata"]) or labels.from_text(aggregate["name"])


def _observed(aggregate: Item, request: Request[BookingSpec] | None, free_hosts: Iterable[str]) -> Observed:
    held, phase, outputs = set(aggregate["hosts"]), Phase.READY, None
    if request:
        outputs = {"reservation": aggregate["name"], "hosts": request.spec["hosts"]}
        wanted = request.resolved.get("services", held)  # an adopted one has none
        has_its_hosts = held == set(wanted) and held.isdisjoint(free_hosts)
        if aggregate["name"] != request.name or not has_its_hosts:
            phase = Phase.INCOMPLETE
    return Observed(str(aggregate["id"]), phase, _labels_of(aggregate), outputs)
