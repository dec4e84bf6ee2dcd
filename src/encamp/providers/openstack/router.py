"""The router of one network, with its interfaces."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from encamp.provider import Lookups, Observed, Phase, Request
from encamp.providers.openstack import placement
from encamp.providers.openstack.api import Item
from encamp.providers.openstack.base import Expected, NeutronKind, labels_of, ports_of, token_of
from encamp.providers.openstack.network import RouterSpec, gateway_address

_INTERFACES = (
    "network:router_interface",
    "network:router_interface_distributed",
    "network:ha_router_replicated_interface",
)


class Router(NeutronKind):
    updatable = frozenset({"public"})
    noun, path = "router", "/routers"

    async def resolve(self, request: Request[RouterSpec], lookups: Lookups) -> Mapping[str, Any]:
        gateway = await placement.public_network(self.provider, lookups) if request.spec["public"] else None
        return {"gateway": gateway, "needs": {"routers": 1, "ports": 1}}

    async def find(self, request: Request[RouterSpec]) -> Observed | None:
        return Observed(request.spec["network"], Phase.READY) if request.spec["managed"] is False else None

    async def translate(self, items: list[Item], expected: Expected[RouterSpec], outputs: bool) -> Iterable[Observed]:
        wanted = {each["id"]: expected[token_of(each)] for each in items if token_of(each) in expected}
        loose = await self._unrouted(wanted) if outputs else {}
        return [self.observed({**each, "loose": loose.get(each["id"])}, None) for each in items]

    async def _unrouted(self, wanted: Mapping[str, Request[RouterSpec]]) -> dict[str, list[Item]]:
        """Returns, for each router, the subnets of its network that it has no interface on."""
        networks = {request.spec["network"] for request in wanted.values()}
        subnets = await self.api.neutron.pages_for("/subnets", "subnets", "network_id", networks)
        ports = await ports_of(self.api, wanted)
        return {
            router: [
                subnet
                for subnet in subnets
                if subnet["network_id"] == request.spec["network"]
                and not any(fixed["subnet_id"] == subnet["id"] for port in ports[router] for fixed in port["fixed_ips"])
            ]
            for router, request in wanted.items()
        }

    def observed(self, item: Item, request: Request[RouterSpec] | None) -> Observed:
        phase, message = (Phase.INCOMPLETE, "it lacks an interface") if item.get("loose") else (Phase.READY, "")
        return Observed(item["id"], phase, labels_of(item), message=message)

    async def create(self, request: Request[RouterSpec]) -> Observed:
        made = await self.make(request, external_gateway_info=_gateway(request) or None)
        return self.observed({**made, "loose": True}, None)

    async def update_settings(self, request: Request[RouterSpec], observed: Observed) -> Observed:
        if "public" in request.changed:
            body = {"router": {"external_gateway_info": _gateway(request)}}
            await self.api.neutron.call("PUT", f"{self.path}/{observed.id}", body, transient=[409])
        for subnet in (await self._unrouted({observed.id: request}))[observed.id]:
            if not subnet["gateway_ip"]:  # it was made with no router
                gateway = {"subnet": {"gateway_ip": gateway_address(subnet["cidr"])}}
                await self.api.neutron.call("PUT", f"/subnets/{subnet['id']}", gateway)
            path = f"{self.path}/{observed.id}/add_router_interface"
            await self.api.neutron.call("PUT", path, {"subnet_id": subnet["id"]})
        return Observed(observed.id, Phase.READY, request.labels)

    async def delete(self, observed: Observed) -> None:
        for port in (await ports_of(self.api, [observed.id]))[observed.id]:
            if port["device_owner"] in _INTERFACES:
                path = f"{self.path}/{observed.id}/remove_router_interface"
                await self.api.neutron.try_call("PUT", path, {"port_id": port["id"]}, transient=[409])
        await super().delete(observed)


def _gateway(request: Request[RouterSpec]) -> dict[str, str]:
    return {"network_id": request.resolved["gateway"]} if request.resolved["gateway"] else {}
