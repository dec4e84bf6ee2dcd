"""The pool's floating IPs, in Blazar's shapes."""

from __future__ import annotations

import functools
import uuid
from typing import Any

from encamp.compat.blazar.protocol import NewAddress, RefusalError
from encamp.errors import NotFoundError, SettingError
from encamp.pool import hypervisors, reassignment
from encamp.pool.ledger import Ledger
from encamp.pool.model import NETWORK, PoolHost
from encamp.records import Site
from encamp.server.server import Server


def every(ledger: Ledger) -> list[PoolHost]:
    return [each for each in ledger.hosts.values() if each.network]


def get(ledger: Ledger, address_id: str) -> PoolHost:
    for each in every(ledger):
        if _id_of(each.name) == address_id:
            return each
    raise NotFoundError(f"Floating IP {address_id!r:.80} not found")


def fields(address: PoolHost) -> dict[str, Any]:
    return {
        "id": _id_of(address.name),
        "floating_ip_address": address.name,
        "floating_network_id": address.network,
        "subnet_id": address.properties.get("subnet_id", ""),
        "reservable": address.quarantine is None,
    }


def _id_of(address: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, address))


async def locate(server: Server, wanted: NewAddress) -> tuple[Site, str] | None:
    """The cloud that has the network, and the address's subnet. None on a server that has no cloud to ask."""
    clouds = [(site, server.clouds.at(site)) for site in server.offer.sites.values()]
    lenders = [(site, cloud, lender) for site, cloud in clouds if (lender := hypervisors.lender_of(cloud))]
    for site, cloud, lender in lenders:
        try:
            ask = functools.partial(lender.subnet_of, wanted.floating_network_id, str(wanted.floating_ip_address))
            subnet = await cloud.call(ask)
        except SettingError as error:
            raise RefusalError(404 if error.setting == "subnet" else 400, str(error)) from None
        if subnet:
            return site, subnet
    if lenders:
        raise NotFoundError(f"Failed to find network {wanted.floating_network_id}; give an external network's id")
    return None


def add(ledger: Ledger, wanted: NewAddress, place: tuple[Site, str] | None) -> PoolHost:
    name = str(wanted.floating_ip_address)
    if name in ledger.hosts:
        raise RefusalError(409, f"{name} is enrolled already")
    properties = {"name": name, NETWORK: wanted.floating_network_id}
    if place:
        ledger.put_site(place[0])
        properties |= {"provider": place[0].name, "subnet_id": place[1]}
    ledger.put_host(PoolHost(name, properties))
    reassignment.refill(ledger)
    return ledger.host(name)
