"""Gives guests their addresses.

On a network of ours an address is chosen before the guest exists, and DHCP keeps it for the guest's MAC. The MAC spells
the address, so the domain's definition is the claim to it, and a lease left by an earlier guest is no obstacle.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterable, Mapping
from ipaddress import IPv4Address, IPv4Network
from typing import Any, TypedDict
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from encamp.provider import Label, NoCapacityError, PermanentError, Request, SettingError, digest, is_pending
from encamp.providers.libvirt.specs import GuestSpec, Membership
from encamp.providers.libvirt.virsh import Virsh, element

_MAC = r"\b(?:[0-9a-f]{2}:){5}[0-9a-f]{2}\b"
_MAC_AND_ADDRESS = re.compile(rf"({_MAC})\s+ipv4\s+([0-9.]+)")


class Interface(TypedDict):
    name: str  # the network's, in the file
    network: str  # and in libvirt
    mac: str
    address: str | None  # None where somebody else's DHCP chooses it
    borrowed: bool  # the network is not ours


def check(wanted: Membership, planned: Mapping[str, Any] | None) -> None:
    """Refuses a fixed address that its network cannot give. `planned` is that network's spec, if we make it."""
    address, cidr = wanted["address"], planned["cidr"] if planned else wanted["cidr"]
    if not address or is_pending(address) or is_pending(cidr):
        return
    if not cidr:
        needs = "a `cidr`" if planned else "libvirt's own DHCP"
        raise SettingError("networks", f"a fixed `address` needs {needs} on the network {wanted['as']}")
    subnet = IPv4Network(cidr)
    if ":" in address or not subnet[1] < IPv4Address(address) < subnet[-1] or address == wanted["gateway"]:
        fix = f"choose one from {subnet[2]} to {subnet[-2]}"
        raise SettingError("networks", f"{wanted['as']} cannot give the address {address}; {fix}")


async def choose(virsh: Virsh, request: Request[GuestSpec], domains: Iterable[Element]) -> list[Interface]:
    """A new machine's interfaces, beside those of `domains`."""
    users = {
        (source.get("network"), mac.get("address")): domain.findtext("name")
        for domain in domains
        for interface in domain.iterfind("devices/interface")
        for source, mac in zip(interface.iterfind("source"), interface.iterfind("mac"), strict=False)
    }
    networks = request.spec["networks"]
    leases = await virsh.ask(*(["net-dhcp-leases", each["name"]] for each in networks))
    interfaces: list[Interface] = []
    for number, (wanted, leased) in enumerate(zip(networks, leases, strict=True)):
        network, address = wanted["name"], wanted["address"]
        borrowed = wanted["maker"] != request.labels[Label.ID]
        taken = {at: f"a guest with the MAC {mac}" for mac, at in _MAC_AND_ADDRESS.findall(leased) if mac != _mac(at)}
        taken |= {_address(mac): f"the domain {name}" for (on, mac), name in users.items() if on == network and mac}
        if address in taken:
            raise PermanentError(f"{taken[address]} has the address {address} on {wanted['as']}; choose another")
        if not (address or borrowed):
            address = _free(IPv4Network(wanted["cidr"]), {*taken, *request.resolved.get("promised", ())}, wanted["as"])
        mac = _mac(address) if address else "52:54:00:" + bytes.fromhex(digest([request.token, number])[:6]).hex(":")
        users[network, mac] = request.name
        interfaces.append(
            {"name": wanted["as"], "network": network, "mac": mac, "address": address, "borrowed": borrowed}
        )
    return interfaces


def _free(subnet: IPv4Network, taken: Collection[str], name: str) -> str:
    """Picks a free address from the middle up, as people choose fixed ones at the low end."""
    size = subnet.num_addresses
    for index in itertools.chain(range(size // 2, size - 1), range(size // 2 - 1, 1, -1)):
        if str(subnet[index]) not in taken:
            return str(subnet[index])
    raise NoCapacityError(f"the network {name} has no address left in {subnet}; give it a larger `cidr`", never=True)


def _mac(address: str) -> str:
    return f"52:54:{IPv4Address(address).packed.hex(':')}"


def _address(mac: str) -> str:
    return str(IPv4Address(bytes.fromhex(mac.replace(":", ""))[2:]))


async def reserve(virsh: Virsh, interfaces: Iterable[Interface]) -> None:
    for interface in interfaces:
        if interface["address"] and not await _is_reserved(virsh, interface):
            await _update(virsh, "add-last", interface)


async def release(virsh: Virsh, interfaces: Iterable[Interface]) -> None:
    """Leaves others' networks as they were. On ours, an entry suits whichever guest has that address next."""
    for interface in interfaces:
        if interface["address"] and interface["borrowed"] and await _is_reserved(virsh, interface):
            await _update(virsh, "delete", interface)


async def _is_reserved(virsh: Virsh, interface: Interface) -> bool:
    (network,) = await virsh.ask(["net-dumpxml", interface["network"]])
    path = f"ip/dhcp/host[@mac='{interface['mac']}']"
    return bool(network) and ElementTree.fromstring(network).find(path) is not None


async def _update(virsh: Virsh, verb: str, interface: Interface) -> None:
    host = ElementTree.tostring(element("host", mac=interface["mac"], ip=interface["address"]), "unicode")
    is_running = interface["network"] in (await virsh.run("net-list", "--name")).split()
    scope = ["--config", "--live"] if is_running else ["--config"]
    await virsh.run("net-update", interface["network"], verb, "ip-dhcp-host", host, *scope)


async def discover(virsh: Virsh, uuid: str) -> dict[str, str]:
    """A running guest's addresses by MAC. Where libvirt runs no DHCP, the guest's agent or the host's ARP may know."""
    answers = await virsh.ask(*(["domifaddr", uuid, "--full", "--source", each] for each in ("arp", "agent", "lease")))
    return {mac: at for answer in answers for mac, at in reversed(_MAC_AND_ADDRESS.findall(answer))}
