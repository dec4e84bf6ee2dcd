"""A booking is an aggregate that holds its hypervisors, and that only servers with its hint can reach."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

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
)
from encamp.providers.openstack import labels
from encamp.providers.openstack.api import Item
from encamp.providers.openstack.base import Base, Expected
from encamp.providers.openstack.hypervisors import BOOKED_ZONE, Hosts, is_healthy, services
from encamp.text import counted

_OWNER = "blazar:owner"  # the project whose servers the scheduler lets in


class Aggregate(Base):
    understands = frozenset({"where"})
    outputs = frozenset({"reservation", "hosts"})
    updatable = frozenset({"hosts"})
    booked = relabels = True

    @property
    def hosts(self) -> Hosts:
        return self.provider.hosts

    def expand(self, declared: Declared[Booking]) -> Iterable[Resource]:
        return [Resource(declared.key, "booking", {"hosts": sorted(declared.hosts)})]

    async def resolve(self, request: Request, lookups: Lookups) -> Mapping[str, Any]:
        try:
            listed = await lookups.once("hypervisors", self.hosts.listed)
        except PermanentError as error:
            raise SettingError("", str(error)) from error
        return {"services": sorted(services(listed, request.spec["hosts"]))}

    async def look(self, query: Query, expected: Expected) -> Iterable[Observed]:
        aggregates, project = await self.hosts.aggregates(), await self.api.project()
        free = {
            host for each in aggregates if each["name"] == self.provider.options.free_pool for host in each["hosts"]
        }
        found = []
        for aggregate in aggregates:
            metadata = aggregate["metadata"]
            # The create call takes only a name, which holds the labels until the first update moves them.
            ours = labels.among(metadata) or labels.unpacked(aggregate["name"])
            if ours and metadata.get(_OWNER, project) == project:
                request, held = expected.get(ours.get(Label.TOKEN, "")), set(aggregate["hosts"])
                whole = not request or (
                    aggregate["name"] == request.name and held == set(request.resolved["services"]) and not held & free
                )
                outputs = {"reservation": aggregate["name"], "hosts": request.spec["hosts"]} if request else None
                found.append(Observed(str(aggregate["id"]), Phase.READY if whole else Phase.INCOMPLETE, ours, outputs))
        return found

    async def create(self, request: Request) -> Observed:
        body = {"aggregate": {"name": labels.packed(request.labels), "availability_zone": BOOKED_ZONE + request.token}}
        made = await self.hosts.api.nova.call("POST", "/os-aggregates", body)
        return Observed(str(made["aggregate"]["id"]), Phase.INCOMPLETE, request.labels)

    async def update(self, request: Request, observed: Observed) -> None:
        nova, path = self.hosts.api.nova, f"/os-aggregates/{observed.id}"
        metadata = {**request.labels, _OWNER: await self.api.project()}
        aggregate = (await nova.call("POST", f"{path}/action", {"set_metadata": {"metadata": metadata}}))["aggregate"]
        if request.changed == {"labels"}:
            return
        if aggregate["name"] != request.name:
            await nova.call("PUT", path, {"aggregate": {"name": request.name}})
        pool, wanted = await self.hosts.free_pool(), request.resolved["services"]
        for host in wanted:
            await self.hosts.move(host, pool, aggregate)
        if dropped := set(aggregate["hosts"]).difference(wanted):
            healthy = {each["service"]["host"] for each in (await self.hosts.listed()).values() if is_healthy(each)}
            for host in sorted(dropped):
                # A failed host is let go with what it runs, as nothing can be deleted or moved there.
                if host in healthy and (servers := await self._servers(aggregate, host)):
                    raise PermanentError(
                        f"{host} still runs {counted(len(servers), 'server')}; remove those before its host"
                    )
                await self.hosts.move(host, aggregate, pool)

    async def delete(self, observed: Observed) -> None:
        """A host goes back only once it is empty, and the aggregate goes last. What is left is asked for again."""
        nova, path = self.hosts.api.nova, f"/os-aggregates/{observed.id}"
        if (answer := await nova.attempt("GET", path)) is None:
            return
        aggregate, busy = answer["aggregate"], False
        for host in aggregate["hosts"]:
            servers = await self._servers(aggregate, host)
            for server in (server for server in servers if server["OS-EXT-STS:task_state"] != "deleting"):
                await nova.attempt("DELETE", f"/servers/{server['id']}")
            if not servers:
                await self.hosts.move(host, aggregate, await self.hosts.free_pool())
            busy = busy or bool(servers)
        if not busy:
            await nova.attempt("DELETE", path)

    async def _servers(self, aggregate: Item, host: str) -> list[Item]:
        """Those of the booking: its project's, made since it began. Nova ignores a filter it does not allow."""
        project = aggregate["metadata"].get(_OWNER)
        listed = await self.hosts.api.nova.pages("/servers/detail", "servers", {"all_tenants": 1, "host": host})
        return [
            server
            for server in listed
            if (server.get("OS-EXT-SRV-ATTR:host"), server["tenant_id"]) == (host, project)
            and server["created"][:19] >= aggregate["created_at"][:19]
        ]
