"""A floating IP, and its association with a server. Nova hears of both late, so only Neutron is asked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from encamp.provider import Lookups, Observed, PermanentError, Phase, Request
from encamp.providers.openstack import placement
from encamp.providers.openstack.api import Item
from encamp.providers.openstack.base import LinkSpec, NeutronKind, ServerLink, if_match, labels_of, ports_of
from encamp.providers.openstack.errors import RefusalError


class FloatingIp(NeutronKind):
    outputs = frozenset({"managed", "address"})
    noun, path, name_field = "floating IP", "/floatingips", "floating_ip_address"

    async def resolve(self, request: Request, lookups: Lookups) -> Mapping[str, Any]:
        return {"network": await placement.public_network(self.provider, lookups), "needs": {"floating IPs": 1}}

    def observed(self, item: Item, request: Request | None) -> Observed:
        return Observed(item["id"], Phase.READY, labels_of(item), {"managed": True, "address": item[self.name_field]})

    async def create(self, request: Request) -> Observed:
        return self.observed(await self.make(request, floating_network_id=request.resolved["network"]), request)


class AssociationSpec(LinkSpec):
    ip: str  # its id
    address: str
    to: str  # a fixed address, or a network's id


class Association(ServerLink):
    ends_with_machine = False  # a port that existed before the server outlives it, address and all
    setting, missing = "public_ip", "{address} does not lead to the machine"

    async def links(self, requests: list[Request[AssociationSpec]]) -> list[Observed]:
        ids = {request.spec["ip"] for request in requests}
        addresses = await self.api.neutron.pages_for("/floatingips", "floatingips", "id", ids)
        targets = {ip["id"]: ip["port_id"] for ip in addresses}
        ports = await ports_of(self.api, {request.spec["server"] for request in requests})
        return [
            _observed(request, port["id"])
            for request in requests
            for port in ports[request.spec["server"]]
            if port["id"] == targets.get(request.spec["ip"])
        ]

    async def create(self, request: Request[AssociationSpec]) -> Observed:
        spec, path = request.spec, f"/floatingips/{request.spec['ip']}"
        port, fixed = _target((await ports_of(self.api, [spec["server"]]))[spec["server"]], spec["to"])
        ip = (await self.api.neutron.call("GET", path))["floatingip"]
        if ip["port_id"] not in (None, port):  # Neutron would take it from whichever machine has it
            holder = f"the port {ip['port_id']}"
            raise PermanentError(f"{spec['address']} leads to {holder}; free it, or name another address")
        try:
            body = {"floatingip": {"port_id": port, "fixed_ip_address": fixed}}
            await self.api.neutron.call("PUT", path, body, headers=if_match(ip))
        except RefusalError as error:
            if error.status != 404:
                raise
            raise PermanentError(f"{error}; give that network a router, or set `openstack.public_to`") from error
        return _observed(request, port)

    async def delete(self, observed: Observed) -> None:
        ip, _, port = observed.id.partition(":")
        answer = await self.api.neutron.try_call("GET", f"/floatingips/{ip}")
        if answer and answer["floatingip"]["port_id"] == port:
            body = {"floatingip": {"port_id": None}}
            await self.api.neutron.try_call("PUT", f"/floatingips/{ip}", body, headers=if_match(answer["floatingip"]))


def _target(ports: Sequence[Item], wanted: str) -> tuple[str, str]:
    """The port and IPv4 address to lead to. `wanted` is a fixed address of either family, or a network's id."""
    for port in ports:
        addresses = [fixed["ip_address"] for fixed in port["fixed_ips"]]
        usable = [address for address in addresses if ":" not in address]
        if usable and wanted in (port["network_id"], *addresses):
            return port["id"], wanted if wanted in usable else usable[0]
    raise PermanentError(f"the machine has no IPv4 address at {wanted}; set `openstack.public_to` to one that it has")


def _observed(request: Request[AssociationSpec], port: str) -> Observed:
    address = request.spec["address"]
    outputs = {"address": address, "addresses": {"public": address}}
    return Observed(f"{request.spec['ip']}:{port}", Phase.READY, request.labels, outputs)
