"""A Nova server as a machine."""

from __future__ import annotations

import asyncio
import dataclasses
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from encamp.provider import (
    Declared,
    Fault,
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
from encamp.providers.openstack import boot_request, errors, labels, placement, server_spec
from encamp.providers.openstack.api import Item, Nova
from encamp.providers.openstack.base import Expected, NamedKind, address_of, ports_of
from encamp.providers.openstack.collection import ApiCollection
from encamp.providers.openstack.options import MachineOptions
from encamp.providers.openstack.server_spec import ExternalServerSpec, ServerSpec

if TYPE_CHECKING:
    from encamp.providers.openstack import OpenStackProvider

_AT_REST = {"ACTIVE": Phase.READY, "SHUTOFF": Phase.STOPPED, "PAUSED": Phase.STOPPED}
# Somebody has put it aside. It still holds their work, so it is not a failure to mend by replacing it.
_SET_ASIDE = ("SUSPENDED", "SHELVED", "SHELVED_OFFLOADED", "RESCUE", "VERIFY_RESIZE")
_FAULT_LAG = 15.0  # seconds
_POWER_TASKS = ("powering-on", "powering-off", "pausing")
_FAULTS = {
    Fault.PAUSE: {"pause": None},
    Fault.REBOOT: {"reboot": {"type": "SOFT"}},
    Fault.HARD_REBOOT: {"reboot": {"type": "HARD"}},
}


class _Servers(ApiCollection):
    async def all(self, **query: Any) -> list[Item]:
        if "name" in query:  # Nova takes it as a pattern
            query["name"] = re.sub(r"[^\w -]", ".", query["name"])
        return await super().all(**query)

    async def by_id(self, item_id: str) -> Item | None:
        server = await super().by_id(item_id)
        if server and server["status"] == "UNKNOWN":  # listings leave it out meanwhile, and still answer 200
            raise TransientError("Nova cannot tell how the server is, as its cell is down")
        return server


class Server(NamedKind):
    understands = frozenset(
        {"image", "size", "networks", "volumes", "security_groups", "public_ip", "user_data", "password", "booking"}
    )
    Options = MachineOptions
    outputs = frozenset(
        {"managed", "private_address", "ipv6_addresses", "all_addresses", "devices", "zone", "image_properties"}
    )
    # These matter only at boot. From then on, its links see to ports, groups and volumes.
    updatable = frozenset({"boot_order", "security_groups", "data_volumes", "key_name", "hostname", "ip_version"})
    boots_a_guest = holds_data = stoppable = relabels = always_offered = True
    faults = frozenset(_FAULTS)  # no hard stop: Nova's only stop asks the guest to shut down first
    timeout = 900.0

    def __init__(self, provider: OpenStackProvider) -> None:
        super().__init__(provider)
        # That is a setting of the whole cloud, so one server's delete tells for all.
        self._deletes_are_hard, self._finding_out = False, asyncio.Lock()

    @property
    def collection(self) -> ApiCollection:
        return _Servers(self.api.nova, "server", "/servers/detail", "servers")

    def expand(self, declared: Declared[Machine]) -> Iterable[Resource]:
        return server_spec.resources(declared, self.provider.options)

    def adopt(self, declared: Declared[Machine], itself: Resource) -> Iterable[Resource]:
        return server_spec.adopted(declared, self.provider.options, itself)

    async def resolve(self, request: Request[ServerSpec], lookups: Lookups) -> Mapping[str, Any]:
        if not request.notes:  # it stands. A change of volumes needs no new look at its image, which may be gone
            held = next((each for each in lookups.held if each.key == request.key and each.resolved), None)
            if held and {**held.spec, "data_volumes": request.spec.get("data_volumes")} == request.spec:
                return held.resolved
        return await boot_request.resolve(self.provider, request, lookups)

    async def describe(self, item: Item, request: Request[ExternalServerSpec]) -> Observed:
        spec = request.spec
        if "ip_version" not in spec:  # not a machine of a file: only its id is wanted
            return _observed(item)
        if item["status"] != "ACTIVE":
            raise SettingError("external", f"the server is {item['status']}, and Encamp does not start an external one")
        pair = item["key_name"]
        if spec["openstack"].get("key_pair") not in (None, pair):
            raise SettingError("openstack.key_pair", f"the server's key pair is {pair!r}; name that, or none")
        ports = (await ports_of(self.api, [item["id"]]))[item["id"]]
        network_ids = {port["network_id"] for port in ports}
        networks = await self.api.neutron.pages_for("/networks", "networks", "id", network_ids)
        names = {network["id"]: network["name"] or network["id"] for network in networks}
        management = None
        if spec["management_network"]:
            management = await placement.networks(self.api).find(spec["management_network"], "")
        named = [(str(names.get(port["network_id"], port["network_id"])), port) for port in ports]
        outputs = _outputs(item, named, management["id"] if management else None, spec["ip_version"])
        public = _floating_address(item)
        if public:
            outputs |= {"address": public, "addresses": {**outputs["addresses"], "public": public}}
        found = dataclasses.replace(_observed(item), outputs=outputs)
        return await self._with_password(found) if spec["password"] else found

    async def ours(self, query: Query) -> list[Item]:
        return await self.collection.all(tags=",".join(boot_request.tags(query.labels)))

    async def translate(self, items: list[Item], expected: Expected[ServerSpec], outputs: bool) -> Iterable[Observed]:
        # Nova gives addresses by network name, which two networks may share, so Neutron is asked of all but the plain.
        at_rest = [each for each in items if outputs and _token_of(each) in expected and each["status"] in _AT_REST]
        ports = {each["id"]: _only_port(each, expected[_token_of(each)]) for each in at_rest}
        ports |= await ports_of(self.api, [server for server, found in ports.items() if not found])

        async def translate_one(server: Item) -> Observed:
            request = expected.get(_token_of(server))
            if request and server["status"] == "ERROR" and "fault" not in server:
                # A listing leaves out the fault of a server that never reached a host.
                server = await self.collection.by_id(server["id"]) or server
            found = _observed(server)
            if not outputs or found.phase not in _AT_REST.values():
                return found
            if request is None or not request.resolved:
                return dataclasses.replace(found, outputs=_adopted_outputs(server))
            found = dataclasses.replace(found, outputs=_our_outputs(server, ports[server["id"]], request))
            awaits_password = request.spec["password"] and found.phase == Phase.READY
            return await self._with_password(found) if awaits_password else found

        return await asyncio.gather(*map(translate_one, items))

    async def _with_password(self, running: Observed) -> Observed:
        answer = await self.api.nova.try_call("GET", f"/servers/{running.id}/os-server-password")
        password = (answer or {}).get("password")
        if password:
            return dataclasses.replace(running, outputs={**(running.outputs or {}), "encrypted_password": password})
        return dataclasses.replace(running, phase=Phase.PENDING, message="waiting for its password")

    async def create(self, request: Request[ServerSpec]) -> Observed:
        root, free = (request.spec["volumes"] or {}).get("id"), []
        for volume_id in filter(None, [root, *(request.spec.get("data_volumes") or ())]):
            volume = (await self.api.cinder.call("GET", f"/volumes/{volume_id}"))["volume"]
            # The server before this one may not have let go of it yet.
            if volume["status"] in ("creating", "downloading", "detaching"):
                raise TransientError(f"its volume {volume['name'] or volume_id} is {volume['status']}", refused=True)
            # Any other is left to its attachment, which waits its turn or says who has it.
            if volume_id != root and volume["status"] == "available" and not volume.get("multiattach"):
                free.append(volume_id)
        body = boot_request.body(request, await self.api.nova.microversion(), free)
        made = await self.api.nova.call("POST", "/servers", body)
        return Observed(made["server"]["id"], Phase.PENDING, request.labels, message="it is in BUILD")

    async def update(self, request: Request[ServerSpec], observed: Observed) -> None:
        path = f"/servers/{observed.id}"
        if "labels" in request.changed:
            # One that is building or failed takes none. The latest expiry among the others speaks for it.
            await self.api.nova.try_call("POST", f"{path}/metadata", {"metadata": dict(request.labels)}, [404, 409])
        elif observed.phase == Phase.INCOMPLETE:
            raise PermanentError(f"{observed.message}, which Encamp does not undo; make it ACTIVE or SHUTOFF again")
        elif not request.changed:
            # A 409 is a server that is there already, or on its way. A 404 is one that has only just been built.
            action = "unpause" if observed.raw == "PAUSED" else "os-start" if request.running else "os-stop"
            await self.api.nova.try_call("POST", f"{path}/action", {action: None}, [409], transient=[404])

    async def inflict(self, request: Request[ServerSpec], fault: Fault) -> Observed | None:
        server = await self.collection.by_id(str(request.id)) if fault == Fault.PAUSE else None
        if server and server["status"] == "PAUSED":  # Nova refuses a second pause
            return _observed(server)
        await self.api.nova.call("POST", f"/servers/{request.id}/action", _FAULTS[fault], transient=[409])
        return None

    async def console(self, request: Request[ServerSpec]) -> str:
        action: Item = {"os-getConsoleOutput": {}}
        return str((await self.api.nova.call("POST", f"/servers/{request.id}/action", action))["output"] or "")

    async def delete(self, observed: Observed) -> None:
        if observed.phase not in _AT_REST.values():  # it may never have run, and such a one is not kept on any cloud
            await delete_server(self.api.nova, observed.id)
            return
        await self.api.nova.try_call("DELETE", f"/servers/{observed.id}")
        async with self._finding_out:
            if not self._deletes_are_hard:
                self._deletes_are_hard = not await _force_if_kept(self.api.nova, observed.id)


async def delete_server(nova: Nova, server_id: str) -> None:
    """Deletes a server for good. Where deletes are soft, it would be hidden, and keep its ports and volumes."""
    await nova.try_call("DELETE", f"/servers/{server_id}")
    await _force_if_kept(nova, server_id)


async def _force_if_kept(nova: Nova, server_id: str) -> bool:
    """Follows a delete with a real one if it was soft, and says whether it was."""
    path = f"/servers/{server_id}"
    server = (await nova.try_call("GET", path) or {}).get("server", {})
    is_kept = server.get("status") == "SOFT_DELETED" or server.get("OS-EXT-STS:task_state") == "soft-deleting"
    if is_kept:
        await nova.try_call("POST", f"{path}/action", {"forceDelete": None}, transient=[409])
    return bool(is_kept)


def _token_of(server: Item) -> str:
    return labels.among(server.get("metadata")).get(Label.TOKEN) or str(server["id"])


def _observed(server: Item) -> Observed:
    status, task = server["status"], server.get("OS-EXT-STS:task_state")
    found = labels.among(server.get("metadata"))
    doing = f"it is in {status}" + (f", {task}" if task else "")
    if task == "deleting" or status == "DELETED":
        return Observed(server["id"], Phase.DELETING, found, message=doing)
    if status == "SOFT_DELETED":
        return Observed(server["id"], Phase.FAILED, found, message=f"{doing}, and Nova can still restore it")
    if status == "ERROR" and not _fault_is_to_come(server):
        fault = " ".join(server.get("fault", {}).get("message", "Nova gives no reason").split()).rstrip(".")
        return Observed(server["id"], Phase.FAILED, found, None, f"{doing}: {fault}", errors.as_no_capacity(fault))
    # While it has any task, such as the end of a snapshot, a paused one cannot be resumed.
    if status in _AT_REST and task not in _POWER_TASKS and not (task and status == "PAUSED"):
        return Observed(server["id"], _AT_REST[status], found, raw=status)
    phase = Phase.INCOMPLETE if status in _SET_ASIDE and not task else Phase.PENDING
    return Observed(server["id"], phase, found, message=doing, raw=status)


def _fault_is_to_come(server: Item) -> bool:
    """Whether Nova has recorded ERROR and not yet the fault, which alone tells a lack of room from a failure."""
    return "fault" not in server and time.time() - datetime.fromisoformat(server["updated"]).timestamp() < _FAULT_LAG


def _is_floating(address: Item) -> bool:
    return address.get("OS-EXT-IPS:type") == "floating"


def _floating_address(server: Item) -> str | None:
    addresses = [address for network in server["addresses"].values() for address in network]
    return next((each["addr"] for each in addresses if _is_floating(each)), None)


def _only_port(server: Item, request: Request[ServerSpec]) -> list[Item]:
    """Returns the port of a server that was given one network and has one port, as far as Nova tells of it."""
    offers = request.resolved.get("offers", ())
    fixed = [each for network in server.get("addresses", {}).values() for each in network if not _is_floating(each)]
    if len(offers) != 1 or len(offers[0]) != 1 or len({each.get("OS-EXT-IPS-MAC:mac_addr") for each in fixed}) != 1:
        return []
    return [{"id": "", "network_id": offers[0][0]["id"], "fixed_ips": [{"ip_address": each["addr"]} for each in fixed]}]


def _our_outputs(server: Item, ports: Sequence[Item], request: Request[ServerSpec]) -> dict[str, Any]:
    resolved, named = request.resolved, []
    by_id = {each["port"] for each in resolved["interfaces"] if "port" in each}
    oldest_first = sorted(ports, key=lambda port: (port.get("created_at", ""), port["id"]))
    others = [port for port in oldest_first if port["id"] not in by_id]
    for each, offered in zip(resolved["interfaces"], resolved["offers"], strict=True):
        names = {offer["id"]: offer["name"] for offer in offered}
        port = next((port for port in others if port["network_id"] in names), None)
        if "port" in each:
            named += [(each["as"], port) for port in ports if port["id"] == each["port"]]
        elif port:
            others.remove(port)
            named.append((names[port["network_id"]], port))
    image = resolved["image"]
    user = image.get("user") or "cloud-user"
    if request.spec["connection"] == "winrm":
        user = image.get("named_user") or "Admin"  # cloudbase-init makes this account, and posts its password
    outputs = _outputs(server, named, (resolved["management"] or {}).get("id"), request.spec["ip_version"])
    return {**outputs, "managed": True, "user": user, "image_properties": image.get("properties", {})}


def _adopted_outputs(server: Item) -> dict[str, Any]:
    """Returns the outputs of a server that this state did not make, and so never checked.

    Its networks go by their names in the cloud.
    """
    named = [
        (
            name,
            {
                "network_id": name,
                "fixed_ips": [{"ip_address": each["addr"]} for each in addresses if not _is_floating(each)],
            },
        )
        for name, addresses in server.get("addresses", {}).items()
    ]
    return {**_outputs(server, named, None, 4), "managed": True}


def _outputs(server: Item, named: Sequence[tuple[str, Item]], management: str | None, version: int) -> dict[str, Any]:
    addresses = {name: address_of(port, version) for name, port in named if port["fixed_ips"]}
    managing = next((addresses.get(name) for name, port in named if port["network_id"] == management), None)
    return {
        **({"address": managing} if managing else {"candidates": list(addresses.values())}),
        "name": server["name"],
        "private_address": managing or next(iter(addresses.values()), None),
        "addresses": addresses,
        "ipv6_addresses": {name: address_of(port, 6) for name, port in named if ":" in (address_of(port, 6) or "")},
        "all_addresses": [fixed["ip_address"] for _, port in named for fixed in port["fixed_ips"]],
        "devices": {},
        "zone": server.get("OS-EXT-AZ:availability_zone") or "",
        "disposable": True,
    }
