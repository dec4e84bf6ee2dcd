"""Hypervisors and the aggregates that hold them. These calls are for administrators."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Collection, Mapping, Sequence

from encamp.provider import Hypervisor, PermanentError
from encamp.providers.openstack.api import Api, Item
from encamp.providers.openstack.errors import RefusalError

# The scheduler's BlazarFilter keeps servers off the free pool, and off any aggregate in a zone with this prefix.
BOOKED_ZONE = "blazar_"
BOOKED_BY = "encamp:booking"  # on a flavor: the token of the one booking whose machines may take it
NESTED = {"OpenStack-API-Version": "placement 1.20"}
_LAST_WITH_CPU_INFO = 87  # microversion
_CAPACITY = {"VCPU": "vcpus", "MEMORY_MB": "memory_mb", "DISK_GB": "local_gb"}
_CALLS_AT_ONCE = 8


class Hosts:
    """The cloud's hypervisors. Users give one's own name, and aggregates take that of its service: the "host"."""

    def __init__(self, api: Api, free_pool: str) -> None:
        self.api, self._free_pool = api, free_pool

    async def listed(self) -> dict[str, Item]:
        found: dict[str, Item] = {}
        nova, marker = self.api.nova, None
        try:
            while True:
                query = {"with_servers": "true", "marker": marker}
                page = await nova.call(
                    "GET", "/os-hypervisors/detail", query=query, headers=await nova.headers(_LAST_WITH_CPU_INFO)
                )
                found |= {each["hypervisor_hostname"]: each for each in page["hypervisors"]}
                if not (page["hypervisors"] and page.get("hypervisors_links")):
                    return found
                marker = page["hypervisors"][-1]["id"]
        except RefusalError as error:
            if error.status != 403:
                raise
            raise PermanentError(
                "only an administrator can book hypervisors; set the provider's `admin_cloud`"
            ) from error

    async def described(self) -> list[Hypervisor]:
        listed, slots = await self.listed(), asyncio.Semaphore(_CALLS_AT_ONCE)
        zones = {
            host: aggregate["availability_zone"]
            for aggregate in await self.aggregates()
            if aggregate["availability_zone"] and not _is_booking(aggregate)
            for host in aggregate["hosts"]
        }

        async def describe(name: str, found: Item) -> Hypervisor:
            async with slots:
                answer = await self.api.placement.try_call("GET", f"/resource_providers/{found['id']}/inventories")
            stock, cpu = (answer or {}).get("inventories", {}), found.get("cpu_info")
            properties = {
                **{key: stock[resource]["total"] for resource, key in _CAPACITY.items() if resource in stock},
                **{f"reserved_{key}": stock.get(resource, {}).get("reserved") for resource, key in _CAPACITY.items()},
                **{key: found.get(key) for key in ("hypervisor_type", "hypervisor_version")},
                "service_name": found["service"]["host"],
                "availability_zone": zones.get(found["service"]["host"]),
                "cpu_info": cpu if isinstance(cpu, str) else cpu and json.dumps(cpu, sort_keys=True),
            }
            texts = {key: str(value) for key, value in properties.items() if value}
            return Hypervisor(name, texts, _is_up(found), len(found.get("servers") or ()))

        return await asyncio.gather(*(describe(name, found) for name, found in listed.items()))

    async def is_healthy(self, host: str) -> bool:
        return any(each["service"]["host"] == host and _is_up(each) for each in (await self.listed()).values())

    async def aggregates(self) -> list[Item]:
        return await self.api.nova.pages("/os-aggregates", "aggregates")

    async def free_pool(self) -> Item:
        """The aggregate of hosts that wait for a booking. It is made if it is missing."""
        for aggregate in await self.aggregates():
            if aggregate["name"] == self._free_pool:
                return aggregate
        body = {"aggregate": {"name": self._free_pool}}
        made = await self.api.nova.call("POST", "/os-aggregates", body, transient=[409])
        return {"hosts": [], **made["aggregate"]}

    async def note(self, aggregate: Item, metadata: Mapping[str, str]) -> Item:
        answer = await self.api.nova.call("POST", _action(aggregate), {"set_metadata": {"metadata": dict(metadata)}})
        changed: Item = answer["aggregate"]
        return changed

    async def provider_under(self, hypervisor: Item, *, make: bool = False) -> str | None:
        """The id of the resource provider for a hypervisor's booked instances. Nova rewrites its own one's stock."""
        placement, named = self.api.placement, {"name": f"blazar_{hypervisor['hypervisor_hostname']}"}
        found = (await placement.call("GET", "/resource_providers", query=named, headers=NESTED))["resource_providers"]
        if make and not found:
            body = {**named, "parent_provider_uuid": hypervisor["id"]}
            found = [await placement.call("POST", "/resource_providers", body, headers=NESTED, transient=[409])]
        return found[0]["uuid"] if found else None

    async def add(self, aggregate: Item, host: str) -> None:
        if host not in aggregate["hosts"]:
            # A 409 is also a host that is still in the zone of the booking before.
            await self.api.nova.call("POST", _action(aggregate), {"add_host": {"host": host}}, transient=[409])

    async def remove(self, aggregate: Item, host: str) -> None:
        if host in aggregate["hosts"]:
            await self.api.nova.try_call("POST", _action(aggregate), {"remove_host": {"host": host}})

    async def move(self, host: str, source: Item, target: Item) -> None:
        """Moves a host between aggregates: in before out, so that a kill in between leaves it open to nobody."""
        await self.add(target, host)
        await self.remove(source, host)

    async def enrol(self, names: Sequence[str]) -> None:
        pool = await self.free_pool()
        booked = {host for each in await self.aggregates() if _is_booking(each) for host in each["hosts"]}
        for host in sorted(services(await self.listed(), names) - booked):
            await self.add(pool, host)

    async def withdraw(self, names: Sequence[str]) -> None:
        pool, listed = await self.free_pool(), await self.listed()
        for name in listed.keys() & names:
            provider = await self.provider_under(listed[name])
            if provider:
                await self.api.placement.try_call("DELETE", f"/resource_providers/{provider}", headers=NESTED)
        for host in sorted(services(listed, names)):
            await self.remove(pool, host)


def services(listed: dict[str, Item], names: Collection[str]) -> set[str]:
    return {listed[name]["service"]["host"] for name in names if name in listed}


def _action(aggregate: Item) -> str:
    return f"/os-aggregates/{aggregate['id']}/action"


def _is_booking(aggregate: Item) -> bool:
    return str(aggregate["availability_zone"]).startswith(BOOKED_ZONE)


def _is_up(hypervisor: Item) -> bool:
    return (hypervisor["state"], hypervisor["status"]) == ("up", "enabled")
