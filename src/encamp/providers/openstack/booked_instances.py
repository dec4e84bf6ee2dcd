"""Booked instances: a private flavor that takes one unit of a resource class, of which its hosts have only so many.

Placement therefore refuses one server too many, and one on any other host, so affinity needs no server group.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from encamp.provider import PermanentError, SettingError, TransientError, counted, suggest
from encamp.providers.openstack.api import Item
from encamp.providers.openstack.hypervisors import NESTED, Hosts, services
from encamp.providers.openstack.server import delete_server

_EPHEMERAL = "OS-FLV-EXT-DATA:ephemeral"
_BEYOND_COUNTING = re.compile(r"(trait|resources)[\w-]*:|pci_passthrough:|accel:|hw:cpu_policy=(dedicated|mixed)")


def shape_of(flavor: Item) -> list[int]:
    """The vCPUs, MiB of memory and GiB of disk that Nova takes from a host for it."""
    disk = flavor["disk"] + flavor.get(_EPHEMERAL, 0) + math.ceil((flavor.get("swap") or 0) / 1024)
    return [flavor["vcpus"], flavor["ram"], disk]


def uncounted(flavor: Item) -> str | None:
    """What a flavor asks of its host that the pool keeps no count of."""
    specs = flavor.get("extra_specs", {})
    return next((key for key, value in specs.items() if _BEYOND_COUNTING.match(f"{key}={value}")), None)


def flavor_name(reservation: str) -> str:
    return f"reservation:{reservation}"


def _class_of(reservation: str) -> str:
    return f"CUSTOM_RESERVATION_{reservation.upper().replace('-', '_')}"


class Instances:
    """Every step is safe to repeat. A host is in the aggregate for as long as it may have the class."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts, self._nova, self._placement = hosts, hosts.api.nova, hosts.api.placement

    async def flavors(self) -> list[Item]:
        return await self._nova.pages("/flavors/detail", "flavors", {"is_public": "None"})

    async def source(self, project: str, name: str) -> dict[str, Any]:
        """The flavor to copy, if the project may use it."""
        flavors = await self.flavors()
        found = next((each for each in flavors if name in (each["id"], each["name"])), None)
        if found and not found["os-flavor-access:is_public"]:
            access = (await self._nova.call("GET", f"/flavors/{found['id']}/os-flavor-access"))["flavor_access"]
            found = found if any(each["tenant_id"] == project for each in access) else None
        if found is None:
            public = [each["name"] for each in flavors if each["os-flavor-access:is_public"]]
            raise SettingError("size", f"there is no flavor {name!r}; {suggest(name, public)}")
        specs = await self._nova.call("GET", f"/flavors/{found['id']}/os-extra_specs")
        flavor = {key: value for key, value in {**found, **specs}.items() if key != "links"}
        if uncounted(flavor):
            raise SettingError(
                "size",
                f"the flavor {flavor['name']} asks for {uncounted(flavor)}, and hosts are shared only by vCPUs, "
                "memory and disk; book whole hosts for it",
            )
        return flavor

    async def fill(self, aggregate: Item, reservation: str, project: str, flavor: Item, places: Sequence[str]) -> None:
        """Makes room for the booked instances.

        `places` has a hypervisor's name for each instance. The project gets the flavor last, once it is of use.
        """
        name, path = _class_of(reservation), f"/flavors/{reservation}"
        listed, pool, wanted = await self._hosts.listed(), await self._hosts.free_pool(), Counter(places)
        await self._placement.call("PUT", f"/resource_classes/{name}", headers=NESTED)
        sizes = {key: flavor[key] for key in ("vcpus", "ram", "disk", _EPHEMERAL, "swap") if flavor.get(key)}
        private = {"id": reservation, "name": flavor_name(reservation), "os-flavor-access:is_public": False}
        await self._nova.try_call("POST", "/flavors", {"flavor": {"disk": 0, **sizes, **private}}, ignore=[409])
        own = {"aggregate_instance_extra_specs:reservation": reservation, f"resources:{name}": "1"}
        await self._nova.call("POST", f"{path}/os-extra_specs", {"extra_specs": flavor.get("extra_specs", {}) | own})
        for hypervisor in wanted.keys() - listed.keys():
            raise PermanentError(f"Nova no longer has the hypervisor {hypervisor}")
        for host in sorted(services(listed, wanted)):
            if host not in (*pool["hosts"], *aggregate["hosts"]):
                raise TransientError(f"{host} has not come back to {pool['name']} from its last booking", refused=True)
            await self._hosts.add(aggregate, host)
        for hypervisor, found in listed.items():
            if hypervisor in wanted or found["service"]["host"] in aggregate["hosts"]:
                await self._stock(found, name, wanted[hypervisor])
        for host in sorted(set(aggregate["hosts"]) - services(listed, wanted)):
            await self._hosts.remove(aggregate, host)
        await self._nova.try_call("POST", f"{path}/action", {"addTenantAccess": {"tenant": project}}, ignore=[409])

    async def _stock(self, hypervisor: Item, name: str, total: int, *, is_ending: bool = False) -> None:
        provider = await self._hosts.provider_under(hypervisor, make=total > 0)
        if provider is None:
            return
        path = f"/resource_providers/{provider}"
        stock = await self._placement.call("GET", f"{path}/inventories", headers=NESTED)
        had = stock["inventories"].pop(name, {}).get("total", 0)
        if total < had and not is_ending:
            used = (await self._placement.call("GET", f"{path}/usages", headers=NESTED))["usages"].get(name, 0)
            if used > total:
                runs = f"{hypervisor['hypervisor_hostname']} runs {counted(used, 'server')} of this booking"
                raise PermanentError(f"{runs}, and would keep room for {total}; remove those first")
        if total:
            stock["inventories"][name] = {"total": total, "max_unit": 1}
        if total != had:
            # A 409 is another booking's change to the same host, or a deleted server that has not let go yet.
            await self._placement.call("PUT", f"{path}/inventories", stock, headers=NESTED, transient=[409])

    async def empty(self, aggregate: Item, reservation: str, project: str) -> bool:
        """Returns False while servers of the flavor are still on their way out."""
        name, path = _class_of(reservation), f"/flavors/{reservation}"
        await self._nova.try_call("POST", f"{path}/action", {"removeTenantAccess": {"tenant": project}})
        listed = await self._nova.pages("/servers/detail", "servers", {"all_tenants": 1, "flavor": reservation})
        servers = [each for each in listed if each["flavor"].get("original_name") == flavor_name(reservation)]
        for server in servers:
            if server["OS-EXT-STS:task_state"] != "deleting":
                await delete_server(self._nova, server["id"])
        if servers:
            return False
        for found in (await self._hosts.listed()).values():
            if found["service"]["host"] in aggregate["hosts"]:
                await self._stock(found, name, 0, is_ending=True)
        for host in aggregate["hosts"]:
            await self._hosts.remove(aggregate, host)
        await self._nova.try_call("DELETE", path)
        await self._placement.try_call("DELETE", f"/resource_classes/{name}", headers=NESTED, transient=[409])
        return True
