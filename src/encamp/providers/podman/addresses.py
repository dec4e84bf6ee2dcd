"""Chooses a container's addresses before it exists, as Podman would give it new ones at each start.

Podman knows only of the addresses of running containers, so each of ours claims its own in a label.
"""

from __future__ import annotations

import itertools
import json
import random
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from ipaddress import ip_address, ip_network
from typing import Any, TypedDict

from encamp.provider import Label, NoCapacityError, PermanentError, Request, digest, is_pending
from encamp.providers.podman import tagged
from encamp.providers.podman.api import Api, is_ours, segment
from encamp.providers.podman.specs import ContainerSpec, Interface

CLAIM = "encamp.addresses"
_MOST_ADDRESSES = 2**16  # of a subnet's, since one of IPv6 is endless
_CHOICES = 64


class Attachment(TypedDict):
    """A container's place on one network, in the words of a create request."""

    static_mac: str | None
    static_ips: list[str]


Attachments = dict[str, Attachment]  # by the network's name in Podman


def as_label(attachments: Attachments) -> str:
    """Writes them as a label.

    It has no quote or space, which each version of Podman reads in its own way when it commits.
    """
    return ";".join(",".join([name, at["static_mac"] or "", *at["static_ips"]]) for name, at in attachments.items())


def claimed(labels: Mapping[str, str]) -> Attachments:
    entries = (entry.split(",") for entry in labels.get(CLAIM, "").split(";") if "," in entry)
    return {name: Attachment(static_mac=mac or None, static_ips=ips) for name, mac, *ips in entries}


def in_use(container: Mapping[str, Any]) -> Attachments:
    """What a running container has, whoever chose it."""
    return {
        name: Attachment(
            static_mac=at.get("MacAddress") or None,
            static_ips=[at[key] for key in ("IPAddress", "GlobalIPv6Address") if at.get(key)],
        )
        for name, at in ((container.get("NetworkSettings") or {}).get("Networks") or {}).items()
    }


def share_out(requests: Sequence[Request], held: Sequence[Request]) -> dict[str, dict[str, Any]]:
    """Numbers the new machines on each network. Where nothing else chooses addresses, a number is all it takes."""
    new = [each for each in requests if each.kind == "machine"]
    before = {each.key: each for each in held if each.kind == "machine"}
    own = {each.key.partition("@")[0] for each in (*requests, *held) if each.kind == "network"}
    interfaces = [interface for each in (*new, *before.values()) for interface in each.spec["networks"]]
    fixed = sorted({each["address"] for each in interfaces if each["address"] and not is_pending(each["address"])})
    is_alone = all(f"networks.{each['as']}" in own and not each["address"] for each in interfaces)
    is_alone = is_alone and all(each.resolved.get("is_alone") for each in before.values())
    used = {place for each in before.values() for place in each.resolved.get("numbers", {}).items()}
    counters: dict[str, Iterator[int]] = defaultdict(itertools.count)
    placed = {}
    for machine in new:
        kept = before[machine.key].resolved.get("numbers", {}) if machine.key in before else {}
        numbers = {
            name: kept[name] if name in kept else next(n for n in counters[name] if (name, n) not in used)
            for name in (each["as"] for each in machine.spec["networks"])
        }
        placed[machine.key] = {"numbers": numbers, "is_alone": is_alone, "promised": fixed}
    return placed


class _Range:
    """The addresses that a subnet hands out. Podman's own choices, and people's, start at its low end."""

    def __init__(self, subnet: Mapping[str, Any]) -> None:
        self.network, lease = ip_network(subnet["subnet"]), subnet.get("lease_range") or {}
        self._gateway = subnet.get("gateway")
        self._first = ip_address(lease.get("start_ip") or self.network[0] + 1)
        last = ip_address(lease.get("end_ip") or self.network[-1] - 1)
        self._size = min(int(last) - int(self._first) + 1, _MOST_ADDRESSES)
        self._middle, self._top = self._size // 2, self._size - self._size // 4

    def numbered(self, number: int) -> str | None:
        """The top quarter is for the machines of the environment that has made the network."""
        index = self._size - 1 - number
        return str(self._first + index) if index >= self._top else None

    def free(self, taken: Collection[str], wish: int) -> str:
        """Picks a free address. With `wish`, the machines of one command keep out of each other's way."""
        shared = range(self._middle, self._top)
        wished = str(self._first + shared[wish % len(shared)]) if shared else None
        if wished and wished not in taken and wished != self._gateway:
            return wished
        order = itertools.chain(shared, reversed(range(self._middle)), range(self._top, self._size))
        addresses = (str(self._first + index) for index in order)
        free = list(itertools.islice((at for at in addresses if at not in taken and at != self._gateway), _CHOICES))
        if not free:
            raise NoCapacityError(f"{self.network} has no address left; give its network a larger `cidr`")
        return random.choice(free)


async def choose(api: Api, request: Request[ContainerSpec]) -> tuple[Attachments, bool]:
    """A new container's addresses, and whether another command may be choosing the same at this moment."""
    attachments: Attachments = {}
    holders: dict[tuple[str, str], str] | None = None
    for wanted in request.spec["networks"]:
        network = await api.get(f"/libpod/networks/{segment(wanted['name'])}/json")
        ranges = [_Range(subnet) for subnet in network.get("subnets") or ()]
        number = request.resolved.get("numbers", {}).get(wanted["as"], 0)
        chosen = list(filter(None, (each.numbered(number) for each in ranges if request.resolved.get("is_alone"))))
        if len(chosen) < len(ranges):
            holders = await _holders(api, request) if holders is None else holders
            chosen = _beside(holders, request, wanted, ranges, number)
        has_own_mac = network.get("driver") != "ipvlan"
        mac = _mac(chosen, request.token + wanted["as"]) if has_own_mac else None
        attachments[wanted["name"]] = Attachment(static_mac=mac, static_ips=chosen)
    return attachments, holders is not None


def _beside(
    holders: Mapping[tuple[str, str], str], request: Request, wanted: Interface, ranges: list[_Range], number: int
) -> list[str]:
    taken = {address: holder for (network, address), holder in holders.items() if network == wanted["name"]}
    fixed = ip_address(wanted["address"]) if wanted["address"] else None
    if str(fixed) in taken:
        raise PermanentError(f"{taken[str(fixed)]} has the address {fixed} on {wanted['as']}; choose another")
    if fixed and not any(fixed in each.network for each in ranges):
        raise PermanentError(f"{fixed} is outside {wanted['as']}, which is {ranges[0].network}; set its `cidr`")
    avoided = {*taken, *(str(ip_address(each)) for each in request.resolved.get("promised", ()))}
    wish = zlib.crc32(request.labels[Label.ID].encode()) + number
    return [str(fixed) if fixed and fixed in each.network else each.free(avoided, wish) for each in ranges]


def _mac(addresses: Sequence[str], otherwise: str) -> str:
    """Derives a MAC address from the IP address, so that no neighbour remembers another for it."""
    end = ip_address(addresses[0]).packed[-4:] if addresses else bytes.fromhex(digest(otherwise)[:8])
    return f"02:65:{end.hex(':')}"


async def is_contested(api: Api, request: Request[ContainerSpec], attachments: Attachments) -> bool:
    """Asked after the create, so of two that have chosen one address, at least one sees the other."""
    holders = await _holders(api, request)
    return any((name, address) in holders for name, at in attachments.items() for address in at["static_ips"])


async def _holders(api: Api, request: Request[ContainerSpec]) -> dict[tuple[str, str], str]:
    """Who else has or claims each address of its networks."""
    filters = json.dumps({"network": [each["name"] for each in request.spec["networks"]]})
    claims = []
    for container in await api.get("/containers/json", all="true", filters=filters) or ():
        name, labels = container["Names"][0].lstrip("/"), container["Labels"]
        if not name.endswith(request.token):
            claims.append((f"the container {name}", in_use(container)))
            claims.append((f"the container {name}", claimed(labels) if is_ours(name, labels) else {}))
    # For a moment of its restore, a machine has no container.
    for found, image in await tagged.listed(api, tagged.SNAPSHOT, {}):
        if found.labels[Label.ID] != request.labels[Label.ID]:
            claims.append((f"a snapshot of {found.labels[Label.ENV]}", claimed(image["Labels"])))
    return {(name, ip): holder for holder, each in claims for name, at in each.items() for ip in at["static_ips"]}
