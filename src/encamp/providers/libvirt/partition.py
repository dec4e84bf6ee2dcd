"""Cuts a guest off from others, by a network filter of its own that libvirt enforces on the host."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from encamp.provider import Observed, PermanentError, TransientError
from encamp.providers.libvirt import notes
from encamp.providers.libvirt.virsh import STDIN, Virsh, element


def _filter_of(uuid: str) -> str:
    """The domain's id is in the name, so whoever deletes the domain finds it."""
    return f"encamp-{uuid}"


async def cut_off(virsh: Virsh, uuid: str, peers: Sequence[Observed]) -> None:
    """Drops a guest's packets to and from its peers.

    It is in the stored definition too, so it holds from the first packet of the next boot.
    """
    name = _filter_of(uuid)
    stored, *others = await virsh.ask(["dumpxml", "--inactive", uuid], *(["dumpxml", peer.id] for peer in peers))
    if not stored:
        raise PermanentError("its domain is gone")
    if peers:
        rules = _rules(peers, [ElementTree.fromstring(each) for each in others if each])
        xml = element("filter", element("uuid", notes.id_for(name)), *rules, name=name, chain="root")
        await virsh.send("nwfilter-define", STDIN, xml=xml)
    for interface in ElementTree.fromstring(stored).iterfind("devices/interface"):
        interface[:] = [each for each in interface if each.get("filter") != name]
        if peers:
            interface.append(element("filterref", filter=name))
        await virsh.send("update-device", uuid, STDIN, "--persistent", xml=interface)
    if not peers:
        await remove_filter(virsh, uuid)


def _rules(peers: Sequence[Observed], definitions: Sequence[Element]) -> Iterator[Element]:
    """Yields the filter's rules.

    They keep no state, so they cut open connections too. MACs cover IPv6 and ARP, and addresses what is routed.
    """
    macs = [mac.get("address") for each in definitions for mac in each.iterfind("devices/interface/mac")]
    addresses = [address for peer in peers for address in (peer.outputs or {}).get("addresses", {}).values()]
    for direction, end in (("in", "src"), ("out", "dst")):
        for protocol, values in (("mac", macs), ("ip", addresses)):
            for value in values:
                match = element(protocol, **{f"{end}{protocol}addr": value})
                yield element("rule", match, action="drop", direction=direction)


async def remove_filter(virsh: Virsh, uuid: str) -> None:
    name = _filter_of(uuid)
    _, left = await virsh.ask(["nwfilter-undefine", name], ["nwfilter-list"])  # most have none
    if name in left:
        raise TransientError(f"libvirt does not let go of the network filter {name}", refused=True)
