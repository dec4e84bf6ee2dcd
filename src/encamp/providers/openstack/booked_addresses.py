"""Booked floating IPs. Their project can edit or delete them, so what is ours is noted on the booking's aggregate."""

from __future__ import annotations

from collections.abc import Sequence
from ipaddress import ip_address, ip_network

from encamp.provider import PermanentError, SettingError, TransientError
from encamp.providers.openstack.api import Item
from encamp.providers.openstack.hypervisors import Hosts

_NOTE = "encamp:address:"  # and the address. Its value is the floating IP's id, or until that is known, _ASKED_FOR
_ASKED_FOR = "asked for"
_MARK = "encamp booking "  # and the aggregate's name, as the floating IP's description


class Addresses:
    """Every step is safe to repeat."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts, self._neutron = hosts, hosts.api.neutron

    async def subnet_of(self, network: str, address: str) -> str | None:
        found = await self._neutron.pages_for("/networks", "networks", "id", [network])
        if not found:
            return None
        if not found[0].get("router:external"):
            raise SettingError("network", f"{network} is no external network, so it has no floating IPs")
        wanted = ip_address(address)
        for subnet in await self._neutron.pages_for("/subnets", "subnets", "network_id", [network]):
            whole = ip_network(subnet["cidr"])
            if wanted in whole:
                pools = ((ip_address(each["start"]), ip_address(each["end"])) for each in subnet["allocation_pools"])
                kept = (subnet["gateway_ip"], str(whole.network_address), str(whole.broadcast_address))
                if address in kept or any(int(first) <= int(wanted) <= int(last) for first, last in pools):
                    fix = "choose one outside its allocation pools that is not its gateway"
                    raise SettingError("address", f"Neutron itself uses {address} in the subnet {subnet['id']}; {fix}")
                return str(subnet["id"])
        raise SettingError("subnet", f"no subnet of the network {network} has {address}")

    async def fill(self, aggregate: Item, reservation: str, project: str, network: str, wanted: Sequence[str]) -> None:
        for address in wanted:
            found = await self._ours(aggregate, address) or await self._make(aggregate, project, network, address)
            await self._hosts.note(aggregate, {_NOTE + address: found["id"]})
            tags = {"tags": ["blazar", f"reservation:{reservation}"]}
            await self._neutron.call("PUT", f"/floatingips/{found['id']}/tags", tags)
        await self.empty(aggregate, but=wanted)

    async def _make(self, aggregate: Item, project: str, network: str, address: str) -> Item:
        where = {"floating_network_id": network, "floating_ip_address": address}
        for other in await self._neutron.pages("/floatingips", "floatingips", where):
            if other["description"].startswith(_MARK):
                raise TransientError(f"{address} has not come back from its last booking", refused=True)
            raise PermanentError(f"{address} exists already, in the project {other['project_id']}; delete it there")
        await self._hosts.note(aggregate, {_NOTE + address: _ASKED_FOR})
        body = {"floatingip": {**where, "project_id": project, "description": _MARK + aggregate["name"]}}
        made: Item = (await self._neutron.call("POST", "/floatingips", body, transient=[409]))["floatingip"]
        return made

    async def _ours(self, aggregate: Item, address: str) -> Item | None:
        """The floating IP that this booking has made at an address. Never another that has the same address."""
        noted = aggregate["metadata"].get(_NOTE + address)
        if noted is None:
            return None
        found = await self._neutron.pages_for("/floatingips", "floatingips", "floating_ip_address", [address])
        if noted == _ASKED_FOR:
            return next((each for each in found if each["description"] == _MARK + aggregate["name"]), None)
        return next((each for each in found if each["id"] == noted), None)

    async def empty(self, aggregate: Item, but: Sequence[str] = ()) -> None:
        for address in [key.removeprefix(_NOTE) for key in aggregate["metadata"] if key.startswith(_NOTE)]:
            found = None if address in but else await self._ours(aggregate, address)
            if found:
                await self._neutron.try_call("DELETE", f"/floatingips/{found['id']}")
