"""A Nova server as a machine."""

from __future__ import annotations

import asyncio
import dataclasses
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from encamp.provider import (
    Declared,
    Label,
    Lookups,
    Machine,
    Observed,
    PermanentError,
    Phase,
    Query,
    Request,
    Resource,
    SettingError,
    TransientError,
)
from encamp.providers.openstack import booting, labels, placing, refusals, specs
from encamp.providers.openstack.api import Item
from encamp.providers.openstack.base import Expected, Named, address_of, ports_of
from encamp.providers.openstack.names import Listing
from encamp.providers.openstack.options import MachineOptions

_AT_REST = {"ACTIVE": Phase.READY, "SHUTOFF": Phase.STOPPED}
# Somebody has put it aside. It still holds their work, so it is not a failure to mend by replacing it.
_SET_ASIDE = ("PAUSED", "SUSPENDED", "SHELVED", "SHELVED_OFFLOADED", "RESCUE", "VERIFY_RESIZE")
_FAULT_LAG = 15.0  # seconds
_POWER_TASKS = ("powering-on", "powering-off")


class _Servers(Listing):
    async def all(self, **query: Any) -> list[Item]:
        if "name" in query:  # Nova takes it as a pattern
            query["name"] = re.sub(r"[^\w -]", ".", query["name"])
        return await super().all(**query)


class Server(Named):
    understands = frozenset(
        {"image", "size", "networks", "volumes", "security_groups", "public_ip", "user_data", "password", "booking"}
    )
    Options = MachineOptions
    outputs = frozenset(
        {"managed", "private_address", "ipv6_addresses", "all_addresses", "devices", "zone", "image_properties"}
    )
    # These matter only at boot. From then on, its links see to ports and groups.
    updatable = frozenset({"boot_order", "security_groups", "key_name", "hostname", "ip_version"})
    stoppable = relabels = is_everywhere = True
    timeout = 900.0

    @property
    def listing(self) -> Listing:
        return _Servers(self.api.nova, "server", "/servers/detail", "servers")

    def expand(self, declared: Declared[Machine]) -> Iterable[Resource]:
        return specs.resources(declared, self.provider.options)

    def adopt(self, declared: Declared[Machine], itself: Resource) -> Iterable[Resource]:
        return specs.adopted(declared, self.provider.options, itself)

    async def resolve(self, request: Request, lookups: Lookups) -> Mapping[str, Any]:
        return await booting.resolve(self.provider, request.spec, lookups)

    async def describe(self, item: Item, request: Request) -> Observed:
        spec = request.spec
        if "ip_version" not in spec:  # not a machine of a file: only its id is wanted
            return _read(item)
        if item["status"] != "ACTIVE":
            raise SettingError("external", f"the server is {item['status']}, and Encamp does not start an external one")
        if (pair := spec["openstack"].get("key_pair")) and pair != item["key_name"]:
            raise SettingError(
                "openstack.key_pair", f"the server's key pair is {item['key_name']!r}; name that, or none"
            )
        ports = (await ports_of(self.api, [item["id"]]))[item["id"]]
        networks = await self.api.neutron.pages_for(
            "/networks", "networks", "id", {port["network_id"] for port in ports}
        )
        names = {network["id"]: network["name"] or network["id"] for network in networks}
        management = spec["management_network"] and await placing.networks(self.api).find(
            spec["management_network"], ""
        )
        named = [(str(names.get(port["network_id"], port["network_id"])), port) for port in ports]
        outputs = _outputs(item, named, management["id"] if management else None, spec["ip_version"])
        for public in [each["addr"] for each in _addresses(item) if each.get("OS-EXT-IPS:type") == "floating"][:1]:
            outputs |= {"address": public, "addresses": {**outputs["addresses"], "public": public}}
        found = dataclasses.replace(_read(item), outputs=outputs)
        return await self._with_password(found) if spec["password"] else found

    async def look(self, query: Query, expected: Expected) -> Iterable[Observed]:
        servers = await self.listing.all(tags=",".join(booting.tags(query.labels)))
        servers = await asyncio.gather(*(self._with_fault(server, expected) for server in servers))
        found = {server["id"]: _read(server) for server in servers}
        wanted = {
            server["id"]: (server, request)
            for server in servers
            if query.outputs
            and found[server["id"]].phase in _AT_REST.values()
            and (request := expected.get(found[server["id"]].labels.get(Label.TOKEN, "")))
        }
        # Nova gives addresses by network name, which two networks may share, so Neutron is asked.
        ports = await ports_of(self.api, wanted)

        async def complete(server: Item, request: Request) -> None:
            ours = _our_outputs(server, ports[server["id"]], request)
            whole = dataclasses.replace(found[server["id"]], outputs=ours)
            waits = request.spec["password"] and whole.phase == Phase.READY
            found[server["id"]] = await self._with_password(whole) if waits else whole

        await asyncio.gather(*(complete(*each) for each in wanted.values()))
        return found.values()

    async def _with_fault(self, server: Item, expected: Expected) -> Item:
        """A listing leaves out the fault of a server that never reached a host."""
        if server["status"] == "ERROR" and "fault" not in server and server["metadata"].get(Label.TOKEN) in expected:
            return await self.listing.by_id(server["id"]) or server
        return server

    async def _with_password(self, running: Observed) -> Observed:
        answer = await self.api.nova.attempt("GET", f"/servers/{running.id}/os-server-password")
        if password := (answer or {}).get("password"):
            return dataclasses.replace(running, outputs={**(running.outputs or {}), "encrypted_password": password})
        return dataclasses.replace(running, phase=Phase.PENDING, message="waiting for its password")

    async def create(self, request: Request) -> Observed:
        body, root = booting.body(request, await self.api.nova.microversion()), request.spec["volumes"] or {}
        if "id" in root:  # the server before this one may not have let go of it yet
            status = (await self.api.cinder.call("GET", f"/volumes/{root['id']}"))["volume"]["status"]
            if status in ("creating", "downloading", "detaching"):
                raise TransientError(f"its boot volume is {status}", refused=True)
        made = await self.api.nova.call("POST", "/servers", body)
        return Observed(made["server"]["id"], Phase.PENDING, request.labels, message="it is in BUILD")

    async def update(self, request: Request, observed: Observed) -> None:
        path = f"/servers/{observed.id}"
        if "labels" in request.changed:
            # One that is building or failed takes none. The latest expiry among the others speaks for it.
            await self.api.nova.attempt("POST", f"{path}/metadata", {"metadata": dict(request.labels)}, [404, 409])
        elif observed.phase == Phase.INCOMPLETE:
            raise PermanentError(f"{observed.message}, which Encamp does not undo; make it ACTIVE or SHUTOFF again")
        elif not request.changed:
            # A 409 is a server that is there already, or on its way. A 404 is one that has only just been built.
            action = {"os-start" if request.running else "os-stop": None}
            await self.api.nova.attempt("POST", f"{path}/action", action, [409], passing=[404])

    async def delete(self, observed: Observed) -> None:
        await self.api.nova.attempt("DELETE", f"/servers/{observed.id}")


def _read(server: Item) -> Observed:
    status, task, found = server["status"], server.get("OS-EXT-STS:task_state"), labels.among(server.get("metadata"))
    doing = f"it is in {status}" + (f", {task}" if task else "")
    if task == "deleting" or status in ("DELETED", "SOFT_DELETED"):
        return Observed(server["id"], Phase.DELETING, found, message=doing)
    if status == "ERROR" and not _fault_is_to_come(server):
        fault = " ".join(server.get("fault", {}).get("message", "Nova gives no reason").split()).rstrip(".")
        return Observed(server["id"], Phase.FAILED, found, None, f"{doing}: {fault}", refusals.lack_of_room(fault))
    if status in _AT_REST and task not in _POWER_TASKS:
        return Observed(server["id"], _AT_REST[status], found)
    return Observed(
        server["id"], Phase.INCOMPLETE if status in _SET_ASIDE and not task else Phase.PENDING, found, message=doing
    )


def _fault_is_to_come(server: Item) -> bool:
    """Nova records the state first. Only the fault tells a lack of room from a failure."""
    return "fault" not in server and time.time() - datetime.fromisoformat(server["updated"]).timestamp() < _FAULT_LAG


def _addresses(server: Item) -> list[Item]:
    return [address for network in server["addresses"].values() for address in network]


def _our_outputs(server: Item, ports: Sequence[Item], request: Request) -> dict[str, Any]:
    resolved, named = request.resolved, []
    by_id = {each["port"] for each in resolved["interfaces"] if "port" in each}
    others = [
        port
        for port in sorted(ports, key=lambda port: (port.get("created_at", ""), port["id"]))
        if port["id"] not in by_id
    ]
    for each, offered in zip(resolved["interfaces"], resolved["offers"], strict=True):
        names = {offer["id"]: offer["name"] for offer in offered}
        if "port" in each:
            named += [(each["as"], port) for port in ports if port["id"] == each["port"]]
        elif port := next((port for port in others if port["network_id"] in names), None):
            others.remove(port)
            named.append((names[port["network_id"]], port))
    image = resolved["image"]
    # cloudbase-init makes an account of its own, and posts that one's password.
    user = (
        image.get("named_user") or "Admin"
        if request.spec["connection"] == "winrm"
        else image.get("user") or "cloud-user"
    )
    outputs = _outputs(server, named, (resolved["management"] or {}).get("id"), request.spec["ip_version"])
    return {**outputs, "managed": True, "user": user, "image_properties": image.get("properties", {})}


def _outputs(server: Item, named: Sequence[tuple[str, Item]], management: str | None, version: int) -> dict[str, Any]:
    addresses = {name: address for name, port in named if (address := address_of(port, version))}
    managing = next((addresses.get(name) for name, port in named if port["network_id"] == management), None)
    return {
        **({"address": managing} if managing else {"candidates": list(addresses.values())}),
        "name": server["name"],
        "private_address": managing or next(iter(addresses.values()), None),
        "addresses": addresses,
        "ipv6_addresses": {name: address for name, port in named if ":" in (address := address_of(port, 6) or "")},
        "all_addresses": [fixed["ip_address"] for _, port in named for fixed in port["fixed_ips"]],
        "devices": {},
        "zone": server.get("OS-EXT-AZ:availability_zone") or "",
        "disposable": True,
    }
