"""Virtual networks: a bridge on the host with DHCP, DNS and NAT."""

from __future__ import annotations

import ipaddress
import random
import struct
from collections.abc import Iterable, Mapping
from contextlib import suppress
from ipaddress import IPv4Network
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import Element

from encamp.provider import (
    Declared,
    Kind,
    Label,
    Lookups,
    Network,
    NoCapacityError,
    Observed,
    Phase,
    Query,
    Request,
    Resource,
    SettingError,
    TransientError,
    is_pending,
)
from encamp.providers.libvirt import notes
from encamp.providers.libvirt.options import NetworkOptions
from encamp.providers.libvirt.specs import NetworkSpec
from encamp.providers.libvirt.virsh import STDIN, RefusalError, Virsh, element

if TYPE_CHECKING:
    from encamp.providers.libvirt import LibvirtProvider  # noqa: F401 (named as text below)

_DUMP = ["net-dumpxml", "--inactive"]  # labels change there alone while it runs


class VirtualNetwork(Kind["LibvirtProvider"]):
    understands = frozenset({"cidr"})
    Options = NetworkOptions
    outputs = frozenset({"cidr", "gateway", "maker"})
    idempotent = relabels = True
    holds_data = False
    timeout = 120.0

    def expand(self, declared: Declared[Network]) -> Iterable[Resource]:
        cidr = declared.settings.cidr
        if cidr and not is_pending(cidr):
            subnet = ipaddress.ip_network(cidr)
            if subnet.version != 4 or not 16 < subnet.prefixlen < 30:
                raise SettingError("cidr", "libvirt's DHCP takes an IPv4 range from /17 to /29, such as 10.10.0.0/24")
        holders: dict[str, str] = {}
        for user in declared.users:
            for each in user.settings.networks:
                is_fixed_here = each.address and each.network == declared.name
                if is_fixed_here and (first := holders.setdefault(str(each.address), user.name)) != user.name:
                    raise SettingError("", f"{first} and {user.name} both ask for {each.address}; give each its own")
        return [Resource(declared.key, "network", NetworkSpec(cidr=cidr, internal=declared.options.internal))]

    async def check(self, request: Request[NetworkSpec], lookups: Lookups) -> Mapping[str, Any]:
        cidr = request.spec["cidr"]
        if not cidr or is_pending(cidr):
            return {}
        wanted, existing = IPv4Network(cidr), await lookups.once("networks", lambda: _documents(self.provider.virsh))
        leaving = {
            each.id for each in lookups.held if each.key == request.key or lookups.planned(each.key) != each.spec
        }
        staying = (xml for xml in existing if xml.findtext("uuid") not in leaving)
        asked = await lookups.once("subnets asked for", _nothing_yet)
        others = {**{f"libvirt's network {xml.findtext('name')}": subnet_of(xml) for xml in staying}, **asked}
        for name, subnet in others.items():
            if subnet and subnet.overlaps(wanted) and name != request.key:
                fix = "choose another, or leave it out for a free one"
                raise SettingError("cidr", f"overlaps {subnet} of {name}; {fix}")
        asked[request.key] = wanted
        if self.provider.options.host:  # whose routes are not this computer's
            return {}
        bridges = set(map(subnet_of, existing))
        for route in _routed_here():
            if route.overlaps(wanted) and route not in bridges:
                message = f"overlaps this computer's route to {route}, and would cut it off from what is there"
                lookups.warn(request, "cidr", f"{message}; choose another, or leave it out for a free one")
        return {}

    async def find(self, request: Request) -> Observed | None:
        name = request.spec["name"]
        found = next((each for each in await self._all() if name in (each.id, each.raw.findtext("name"))), None)
        if found and found.phase != Phase.READY:
            raise SettingError("external", f"it is not running; start it with `virsh net-start {name}`")
        return found

    async def observe(self, query: Query) -> Iterable[Observed]:
        return await self._all()

    async def observe_by_id(self, request: Request) -> Observed | None:
        return await self._one(request.id or "")

    async def _one(self, uuid: str) -> Observed | None:
        return next(iter(await self._all(uuid)), None)

    async def _all(self, only: str | None = None) -> list[Observed]:
        virsh = self.provider.virsh
        running = (await virsh.run("net-list", "--uuid")).split()
        return [_observed(xml, xml.findtext("uuid") in running) for xml in await _documents(virsh, only)]

    async def create(self, request: Request[NetworkSpec]) -> Observed:
        async with self.provider.choosing:
            others = await _documents(self.provider.virsh)
            made = next((xml for xml in others if xml.findtext("uuid") == notes.id_for(request.token)), None)
            return _observed(made if made is not None else await self._define(request, others), False)

    async def _define(self, request: Request[NetworkSpec], others: list[Element]) -> Element:
        subnet = IPv4Network(request.spec["cidr"]) if request.spec["cidr"] else self._free_subnet(request, others)
        addresses = element("range", start=subnet[2], end=subnet[-2])
        xml = element(
            "network",
            element("name", request.name),
            element("uuid", notes.id_for(request.token)),
            notes.as_metadata(notes.new(request)),
            None if request.spec["internal"] else element("forward", mode="nat"),
            element("bridge", name=f"vir-{request.token}"[:15], stp="off", delay=0),
            element("ip", element("dhcp", addresses), address=subnet[1], prefix=subnet.prefixlen),
        )
        await self.provider.virsh.send("net-define", STDIN, xml=xml)
        return xml

    def _free_subnet(self, request: Request[NetworkSpec], others: list[Element]) -> IPv4Network:
        """A random one, since another command may be choosing at this moment."""
        options = self.provider.options
        taken = [*filter(None, map(subnet_of, others)), *([] if options.host else _routed_here())]
        taken += map(IPv4Network, request.resolved.get("promised", ()))
        free = [
            subnet
            for subnet in IPv4Network(options.subnets).subnets(new_prefix=24)
            if not any(map(subnet.overlaps, taken))
        ]
        if not free:
            raise NoCapacityError(f"the host uses every /24 of {options.subnets}; give the provider other `subnets`")
        return random.choice(free)

    async def update(self, request: Request[NetworkSpec], observed: Observed) -> Observed | None:
        virsh = self.provider.virsh
        # Read again, under the lock: the definition is written whole, and machines add their addresses to it.
        async with self.provider.choosing:
            found = await self._one(observed.id)
            if found is None:
                return None
            if "labels" in request.changed:
                found.raw.remove(found.raw.find("metadata"))
                found.raw.append(notes.as_metadata(notes.new(request)))
                await virsh.send("net-define", STDIN, xml=found.raw)
            if found.phase != Phase.READY:
                await self._start(request, found.raw)
        return _observed(found.raw, True)

    async def _start(self, request: Request[NetworkSpec], xml: Element) -> None:
        virsh, uuid = self.provider.virsh, xml.findtext("uuid", "")
        try:
            await virsh.run("net-autostart", uuid)
            await virsh.run("net-start", uuid)
        except RefusalError as error:
            if uuid in (await virsh.run("net-list", "--uuid")).split():  # a killed command's call has got there
                return
            others = [each for each in await _documents(virsh) if each.findtext("uuid") != uuid]
            is_unused = xml.find("ip/dhcp/host") is None
            if request.spec["cidr"] or not is_unused or subnet_of(xml) not in map(subnet_of, others):
                raise
            await self._define(request, others)  # another command has chosen the same subnet
            raise TransientError(str(error), refused=True) from None

    async def delete(self, observed: Observed) -> None:
        virsh = self.provider.virsh
        if observed.id not in (await virsh.run("net-list", "--all", "--uuid")).split():
            return
        (name,) = (xml.findtext("name") for xml in await virsh.documents(_DUMP, [observed.id]))
        # libvirt would pull the bridge from under anybody's guests.
        for domain in await virsh.documents(["dumpxml"], (await virsh.run("list", "--all", "--uuid")).split()):
            if any(source.get("network") == name for source in domain.iterfind("devices/interface/source")):
                raise TransientError(f"the domain {domain.findtext('name')} is still on it", refused=True)
        await virsh.ask(["net-destroy", observed.id])  # which fails if it is not running
        await virsh.run("net-undefine", observed.id)


async def _nothing_yet() -> dict[str, IPv4Network]:
    """What the checks of one file share, so that each sees the subnets of those before it."""
    return {}


async def _documents(virsh: Virsh, only: str | None = None) -> list[Element]:
    uuids = (await virsh.run("net-list", "--all", "--uuid")).split()
    return await virsh.documents(_DUMP, [uuid for uuid in uuids if only in (None, uuid)])


def _interface(xml: Element) -> ipaddress.IPv4Interface | None:
    """The host's own place on a network. One that only leads to an existing bridge has none."""
    for ip in xml.iterfind("ip"):
        if ip.get("family", "ipv4") == "ipv4":
            return ipaddress.IPv4Interface(f"{ip.get('address')}/{ip.get('prefix') or ip.get('netmask') or 24}")
    return None


def subnet_of(xml: Element) -> IPv4Network | None:
    interface = _interface(xml)
    return interface.network if interface else None


def _observed(xml: Element, is_running: bool) -> Observed:
    interface = _interface(xml)
    outputs = {
        "name": xml.findtext("name"),
        "cidr": str(interface.network) if interface else "",
        "gateway": str(interface.ip) if interface else "",
        "maker": notes.labels(xml).get(Label.ID, ""),
    }
    phase = Phase.READY if is_running else Phase.INCOMPLETE
    return Observed(xml.findtext("uuid", ""), phase, notes.labels(xml), outputs, raw=xml)


def _routed_here() -> list[IPv4Network]:
    """The private ranges that this computer has routes to, such as a VPN's."""
    routed = []
    with suppress(OSError):
        for line in Path("/proc/net/route").read_text("ascii", "replace").splitlines()[1:]:
            device, start, *_, mask = line.split()[:8]
            address, netmask = (ipaddress.IPv4Address(struct.pack("=I", int(each, 16))) for each in (start, mask))
            route = IPv4Network(f"{address}/{netmask}")
            if device != "*" and route.prefixlen >= 8:  # neither a dead end, nor a way to everywhere
                routed.append(route)
    return routed
