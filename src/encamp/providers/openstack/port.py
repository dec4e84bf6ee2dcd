"""A port, and its place on a server. A server's first interface needs neither: Nova makes and deletes that one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypedDict

from encamp.provider import Lookups, Observed, PermanentError, Phase, Request, SettingError, listed
from encamp.providers.openstack import placement
from encamp.providers.openstack.api import Item
from encamp.providers.openstack.base import NeutronKind, ServerLink, address_of, labels_of, ports_of
from encamp.providers.openstack.security_group import default_groups

# One interface. It has a "network", or "one_of" several, or an existing "port" with the network that this is "on".
Wiring = TypedDict(
    "Wiring",
    {"as": str, "network": str, "one_of": list[str], "address": str | None, "port": str, "on": str},
    total=False,
)
InterfaceSpec = TypedDict("InterfaceSpec", {"as": str, "server": str, "port": str, "ip_version": int})


class ExternalInterfacesSpec(TypedDict):
    server: str
    managed: bool | str
    interfaces: list[Wiring]
    ip_version: int


class PortSpec(Wiring):
    security_groups: list[str]


class Port(NeutronKind):
    outputs = frozenset({"managed", "network", "network_name"})
    updatable = frozenset({"security_groups"})  # they matter at its start; from then on, memberships see to them
    always_offered = True
    noun, path = "port", "/ports"

    async def resolve(self, request: Request[PortSpec], lookups: Lookups) -> Mapping[str, Any]:
        return {
            "offers": [await placement.offers(self.api, lookups, request.spec)],
            "groups": await default_groups(self.api, lookups, self.provider.options.default_groups),
            "needs": {"ports": 1},
        }

    def observed(self, item: Item, request: Request[PortSpec] | None) -> Observed:
        offers = request.resolved["offers"][0] if request and request.resolved else ()  # an adopted one has none
        names = {offer["id"]: offer["name"] for offer in offers}
        network = item["network_id"]
        outputs = {"managed": True, "network": network, "network_name": names.get(network, item["name"] or item["id"])}
        return Observed(item["id"], Phase.READY, labels_of(item), outputs)

    async def create(self, request: Request[PortSpec]) -> Observed:
        network, address = request.resolved["offers"][0][0]["id"], request.spec["address"]
        groups = list(dict.fromkeys([*request.resolved["groups"], *request.spec["security_groups"]]))
        guarded = (await placement.networks(self.api).by_id(network) or {}).get("port_security_enabled", True)
        fixed = [{"ip_address": address}] if address else None
        made = await self.make(
            request, network_id=network, fixed_ips=fixed, security_groups=groups if guarded and groups else None
        )
        return self.observed(made, request)


class Interface(ServerLink):
    """A port on a server. A new server boots with its ports, so this makes a call only for one that runs already."""

    updatable = frozenset({"ip_version"})

    async def links(self, requests: list[Request[InterfaceSpec]]) -> list[Observed]:
        ports = await ports_of(self.api, {request.spec["server"] for request in requests})
        return [
            _observed(request, port)
            for request in requests
            for port in ports[request.spec["server"]]
            if port["id"] == request.spec["port"]
        ]

    async def find(self, request: Request[ExternalInterfacesSpec]) -> Observed:
        """Checks that an external server has all the interfaces that the file gives it. It may have more."""
        spec = request.spec
        ports = {port["id"]: port for port in (await ports_of(self.api, [spec["server"]]))[spec["server"]]}
        if spec["managed"]:
            return Observed(spec["server"], Phase.READY)
        missing, addresses = [], {}
        # Ports first: a network needs a port of its own, apart from those that are named.
        for each in sorted(spec["interfaces"], key=lambda each: "port" not in each):
            networks = [each["network"]] if "network" in each else []
            for name in each.get("one_of", ()):
                networks.append((await placement.networks(self.api).require(name, "networks"))["id"])
            fitting = [key for key, port in ports.items() if key == each.get("port") or port["network_id"] in networks]
            if fitting:
                addresses[each["as"]] = address_of(ports.pop(fitting[0]), spec["ip_version"])
            else:
                missing.append(each["as"])
        if missing:
            fix = "Encamp does not change an external machine's interfaces, so attach them yourself"
            raise SettingError("networks", f"the machine is not on {listed(missing, 20)}; {fix}")
        return Observed(spec["server"], Phase.READY, outputs={"addresses": addresses})

    async def create(self, request: Request[InterfaceSpec]) -> Observed:
        server, port_id = request.spec["server"], request.spec["port"]
        port = (await self.api.neutron.call("GET", f"/ports/{port_id}"))["port"]
        if port["device_id"] not in ("", server):
            raise PermanentError(f"port {port_id} is in use by {port['device_id']}; free it, or name another")
        if not port["device_id"]:
            body = {"interfaceAttachment": {"port_id": port_id}}
            await self.api.nova.call("POST", f"/servers/{server}/os-interface", body, transient=[409])
        return _observed(request, port)

    async def delete(self, observed: Observed) -> None:
        port, _, server = observed.id.partition(":")
        await self.api.nova.try_call("DELETE", f"/servers/{server}/os-interface/{port}", transient=[409])


def _observed(request: Request[InterfaceSpec], port: Item) -> Observed:
    spec, ipv6 = request.spec, address_of(port, 6)
    outputs = {
        "addresses": {spec["as"]: address_of(port, spec["ip_version"])},
        "ipv6_addresses": {spec["as"]: ipv6} if ":" in (ipv6 or "") else {},
    }
    return Observed(f"{port['id']}:{spec['server']}", Phase.READY, request.labels, outputs)
