"""Finds the Neutron network that a `discover.yaml` describes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from encamp.compat.driver import documents
from encamp.compat.driver.wire import Request
from encamp.errors import InputError
from encamp.providers.openstack.api import Service
from encamp.providers.openstack.collection import ApiCollection
from encamp.text import suggest

_TYPES = {"tosca.nodes.network.Network", "os.ext.nodes.network.Network"}
# Each attribute by Neutron's name for it, on the network, its first subnet or that one's first pool.
_ATTRIBUTES = {
    "network_id": "id",
    "network_name": "name",
    "dhcp_enabled": "enable_dhcp",
    "start_ip": "start",
    "end_ip": "end",
    **{name: name for name in ("ip_version", "cidr", "gateway_ip")},
    **{name: f"provider:{name}" for name in ("segmentation_id", "physical_network", "network_type")},
}


class Search:
    def __init__(self, request: Request) -> None:
        name = documents.named(request.files, "discover") or "discover.yaml"
        tosca = documents.Tosca(request.files, name, {"instance_name": request.instance_name})
        node = next(iter(tosca.nodes), "")
        if len(tosca.nodes) != 1 or not _TYPES.intersection(tosca.lineage(node)):
            raise InputError(f"{name} must have one node, of the type tosca.nodes.network.Network")
        given = tosca.properties(tosca.nodes[node])
        if list(given) not in (["network_name"], ["network_id"]):
            raise InputError(f"{name}: a network is found by `network_name` or `network_id`, and nothing else")
        self._wanted, self._outputs = str(*given.values()), tosca.outputs()
        for of_node, what in self._outputs.values():
            if of_node and what not in _ATTRIBUTES:
                raise InputError(f"{name}: a network has no attribute {what!r}; {suggest(what, _ATTRIBUTES)}")

    async def among(self, neutron: Service) -> Mapping[str, Any] | None:
        network = await ApiCollection(neutron, "network", "/networks", "networks").find(self._wanted, "")
        if not network:
            return None
        subnets = ApiCollection(neutron, "subnet", "/subnets", "subnets")
        subnet = (await subnets.by_id(network["subnets"][0]) if network.get("subnets") else None) or {}
        known = {**next(iter(subnet.get("allocation_pools") or ()), {}), **subnet, **network}
        outputs = {name: known.get(_ATTRIBUTES[what]) if node else what for name, (node, what) in self._outputs.items()}
        return {"resourceId": network["id"], "outputs": outputs, "associatedTopology": {}}
