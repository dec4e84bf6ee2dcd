"""A network with its subnets, which go with it."""

from __future__ import annotations

import dataclasses
import ipaddress
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from encamp.provider import (
    Declared,
    Lookups,
    Machine,
    Network,
    Observed,
    Phase,
    Request,
    Resource,
    SettingError,
    is_pending,
    reference,
)
from encamp.providers.openstack import server_spec
from encamp.providers.openstack.api import Item
from encamp.providers.openstack.base import Expected, NeutronKind, labels_of
from encamp.providers.openstack.options import NetworkOptions


class NetworkSpec(TypedDict):
    cidr: str
    ipv6_cidr: str | None
    ipv6_mode: str
    dns: list[str]


class RouterSpec(TypedDict):
    network: str
    managed: bool | str  # whether that is ours
    public: bool


class NeutronNetwork(NeutronKind):
    understands = frozenset({"cidr"})
    Options = NetworkOptions
    outputs = frozenset({"managed", "cidr", "subnet", "gateway", "ipv6_cidr", "ipv6_subnet"})
    updatable = frozenset({"dns"})
    always_offered = True
    noun, path = "network", "/networks"

    def expand(self, declared: Declared[Network]) -> Iterable[Resource]:
        key, options = declared.key, declared.options
        cidr = declared.settings.cidr or f"10.99.{zlib.crc32(declared.name.encode()) % 256}.0/24"
        if ":" in cidr and options.ipv6_cidr:
            raise SettingError("cidr", "is IPv6, as `openstack.ipv6_cidr` is; for dual stack, make it IPv4")
        ipv6 = cidr if ":" in cidr else options.ipv6_cidr
        stateless = ipv6 and not is_pending(ipv6) and options.ipv6_mode != "dhcpv6-stateful"
        if stateless and ipaddress.ip_network(ipv6).prefixlen != 64:
            raise SettingError("openstack.ipv6_mode", f"{options.ipv6_mode} needs a /64; change one")
        spec = NetworkSpec(cidr=cidr, ipv6_cidr=options.ipv6_cidr, ipv6_mode=options.ipv6_mode, dns=list(options.dns))
        management = self.provider.options.management_network
        public = options.router or any(
            server_spec.public_network(user, management) == declared.name for user in declared.users
        )
        # Beside another interface, a default route that leads nowhere may be the one that the guest takes.
        is_beside = bool(declared.users) and all(
            _has_another(user, declared.name, management) for user in declared.users
        )
        no_gateway = is_beside and not (public or ipv6 or options.gateway)
        yield Resource(key, "network", spec, notes={"no_gateway": no_gateway})
        if public or ipv6:  # a guest learns its IPv6 prefix from the router
            router = RouterSpec(network=reference(key), managed=reference(key, "managed"), public=public)
            external = declared.settings.external  # a network that turns out to exist keeps its own routing
            yield Resource(server_spec.router_key(declared.name), "router", router, (key,), external=external)

    async def resolve(self, request: Request[NetworkSpec], lookups: Lookups) -> Mapping[str, Any]:
        return {"needs": {"networks": 1, "subnets": len(_cidrs(request))}, **request.notes}

    async def _with_subnets(self, networks: list[Item]) -> list[Item]:
        ids = {each["id"] for each in networks}
        subnets = await self.api.neutron.pages_for("/subnets", "subnets", "network_id", ids)
        return [{**each, "found": [sub for sub in subnets if sub["network_id"] == each["id"]]} for each in networks]

    async def translate(self, items: list[Item], expected: Expected[NetworkSpec], outputs: bool) -> Iterable[Observed]:
        if outputs:
            return await super().translate(await self._with_subnets(items), expected, outputs)
        return [dataclasses.replace(self.observed(each, None), outputs=None) for each in items]

    def observed(self, item: Item, request: Request[NetworkSpec] | None) -> Observed:
        subnets = sorted(item.get("found", ()), key=lambda subnet: (subnet["ip_version"], subnet["cidr"]))
        outputs: dict[str, Any] = {"managed": True, "name": item["name"]}
        ipv6 = next((subnet for subnet in subnets if subnet["ip_version"] == 6), None)
        if subnets:
            outputs |= {"cidr": subnets[0]["cidr"], "subnet": subnets[0]["id"], "gateway": subnets[0]["gateway_ip"]}
            if labels_of(item) and not outputs["gateway"]:
                outputs["gateway"] = gateway_address(subnets[0]["cidr"])
        if ipv6:
            outputs |= {"ipv6_cidr": ipv6["cidr"], "ipv6_subnet": ipv6["id"]}
        whole = request is None or set(_cidrs(request)) <= {subnet["cidr"] for subnet in subnets}
        phase, message = (Phase.READY, "") if whole else (Phase.INCOMPLETE, "it lacks a subnet")
        return Observed(item["id"], phase, labels_of(item), outputs, message, raw=item)

    async def create(self, request: Request[NetworkSpec]) -> Observed:
        return self.observed(await self.make(request), request)

    async def update_settings(self, request: Request[NetworkSpec], observed: Observed) -> Observed:
        [network] = await self._with_subnets([observed.raw])  # an unanswered call may have made one
        subnets = {subnet["cidr"]: subnet for subnet in network["found"]}
        for cidr in _cidrs(request):
            dns = [server for server in request.spec["dns"] if (":" in server) == (":" in cidr)]
            if cidr not in subnets:
                fields = {"name": request.name, "network_id": observed.id, "cidr": cidr, "dns_nameservers": dns}
                mode = request.spec["ipv6_mode"]
                ipv6 = {"ip_version": 6, "ipv6_ra_mode": mode, "ipv6_address_mode": mode}
                body = {**fields, **(ipv6 if ":" in cidr else {"ip_version": 4})}
                if request.resolved.get("no_gateway"):
                    addresses = ipaddress.ip_network(cidr)  # the first stays free, for a router that comes later
                    pool = {"start": str(addresses[2]), "end": str(addresses[-2])}
                    body |= {"gateway_ip": None, "allocation_pools": [pool]}
                subnets[cidr] = (await self.api.neutron.call("POST", "/subnets", {"subnet": body}))["subnet"]
            elif subnets[cidr]["dns_nameservers"] != dns:
                path = f"/subnets/{subnets[cidr]['id']}"
                await self.api.neutron.call("PUT", path, {"subnet": {"dns_nameservers": dns}})
        return self.observed({**network, "found": list(subnets.values())}, request)


def gateway_address(cidr: str) -> str:
    return str(ipaddress.ip_network(cidr)[1])


def _has_another(user: Declared[Machine], network: str, management: str | None) -> bool:
    """Whether a machine is on another network too."""
    return management not in (None, network) or any(each.network != network for each in user.settings.networks)


def _cidrs(request: Request[NetworkSpec]) -> list[str]:
    return [cidr for cidr in (request.spec["cidr"], request.spec["ipv6_cidr"]) if cidr]
