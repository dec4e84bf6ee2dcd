"""Which network each interface is on: the management network, the project's only one, or one of a pool."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from encamp.provider import Lookups, NoCapacityError, Request, SettingError, is_pending, listed
from encamp.providers.openstack.api import Api, Item
from encamp.providers.openstack.base import labels_of
from encamp.providers.openstack.collection import ApiCollection

if TYPE_CHECKING:
    from encamp.providers.openstack import OpenStackProvider
    from encamp.providers.openstack.port import Wiring

Offer = Mapping[str, Any]  # a network's id and name, and its free addresses where the cloud tells


def networks(api: Api) -> ApiCollection:
    return ApiCollection(api.neutron, "network", "/networks", "networks")


async def named(api: Api, lookups: Lookups, name: str, setting: str = "networks") -> Offer:
    found = await lookups.pin("network", name, lambda name: networks(api).require(name, setting))
    return {"id": found["id"], "name": name}


async def only_network(api: Api, lookups: Lookups) -> Offer:
    """What Nova would choose, but for the networks of other environments."""

    async def find(pinned: str) -> Item:
        if pinned:
            return await networks(api).require(pinned, "networks")
        project = await api.project()
        usable = [
            each
            for each in await networks(api).all()
            if (each["shared"] or (each["project_id"] == project and not each.get("router:external")))
            and not labels_of(each)
        ]
        if len(usable) != 1:
            has = f"can use {_names(usable)}" if usable else "has no network"
            raise SettingError("networks", f"the project {has}; set `networks`, or the provider's `management_network`")
        return usable[0]

    found = await lookups.pin("only network", "", find)
    return {"id": found["id"], "name": found["name"] or found["id"]}


async def public_network(provider: OpenStackProvider, lookups: Lookups) -> str:
    name = provider.options.external_network
    if name:
        return str((await named(provider.api, lookups, name, "public_ip"))["id"])
    found = await lookups.once("public networks", lambda: networks(provider.api).all(**{"router:external": True}))
    chosen = [each for each in found if each.get("is_default")] or found
    if len(chosen) != 1:
        fix = f"set the provider's `external_network` to one of {_names(found)}" if found else "drop `public_ip`"
        raise SettingError("public_ip", f"this cloud has {'several' if found else 'no'} external networks; {fix}")
    return str(chosen[0]["id"])


def _names(found: Sequence[Item]) -> str:
    return listed(sorted(each["name"] or each["id"] for each in found), 20)


async def offers(api: Api, lookups: Lookups, interface: Wiring) -> list[Offer]:
    """The networks that an interface may be on, the emptiest first."""
    if "network" in interface:
        return [{"id": interface["network"], "name": interface["as"]}]
    if any(map(is_pending, interface["one_of"])):
        return []

    async def offer(name: str) -> Offer:
        network = await named(api, lookups, name)
        return {**network, "free": await lookups.once(f"free on {name}", lambda: _free_addresses(api, network["id"]))}

    return sorted([await offer(name) for name in interface["one_of"]], key=lambda each: -(each["free"] or 0))


async def _free_addresses(api: Api, network: str) -> int | None:
    """How many addresses a network has left. None if Neutron does not say, which by default it does to members."""
    answer = await api.neutron.try_call("GET", f"/network-ip-availabilities/{network}", ignore=(403, 404))
    if answer is None:
        return None
    subnets = answer["network_ip_availability"]["subnet_ip_availability"]
    counted = [subnet for subnet in subnets if subnet["ip_version"] == 4] or subnets
    return sum(subnet["total_ips"] - subnet["used_ips"] for subnet in counted)


def choose(requests: Sequence[Request], spread: str) -> dict[str, dict[str, Any]]:
    """Settles every `one_of`. Those with the same list share a network if one has room for them all."""
    wishes: dict[frozenset[str], list[tuple[Request, int]]] = {}
    for request in requests:
        for index, offered in enumerate(request.resolved.get("offers", ())):
            if offered and "free" in offered[0]:
                wishes.setdefault(frozenset(each["id"] for each in offered), []).append((request, index))
    taken: Counter[str] = Counter()
    placed: dict[str, dict[str, Any]] = {}

    def room(offer: Offer) -> float:
        return (float("inf") if offer["free"] is None else offer["free"]) - taken[offer["id"]]

    for wishing in wishes.values():
        offered = wishing[0][0].resolved["offers"][wishing[0][1]]
        needed = sum(request.id is None for request, _ in wishing)  # one that replaces another takes its address
        emptiest = max(offered, key=room)
        together = spread == "never" or (spread == "if-needed" and room(emptiest) >= needed)
        usable = [emptiest] if together else offered
        free = sum(map(room, usable))
        if free < needed:
            message = f"{listed(each['name'] for each in usable)}: {needed} addresses are needed, and {free} free"
            raise NoCapacityError(message, keys=[request.key for request, _ in wishing])
        for request, index in wishing:
            best = max(usable, key=lambda offer: (room(offer), -taken[offer["id"]]))
            taken[best["id"]] += 1
            choices = placed.setdefault(request.key, {"offers": list(request.resolved["offers"])})["offers"]
            choices[index] = [best, *(each for each in offered if each["id"] != best["id"])]
    return placed
