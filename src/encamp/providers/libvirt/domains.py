"""Lists domains, and switches them on and off."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from encamp.providers.libvirt import notes
from encamp.providers.libvirt.virsh import RefusalError, Virsh

# Whether it is active, and whether it is paused, once each has worked.
_OUTCOMES = {
    "start": (True, False),
    "resume": (True, False),
    "suspend": (True, True),
    "shutdown": (False, False),
    "destroy": (False, False),
}


@dataclass(frozen=True)
class Domain:
    """One entry of a listing."""

    xml: Element
    is_paused: bool = False

    @property
    def uuid(self) -> str:
        return self.xml.findtext("uuid", "")

    @property
    def name(self) -> str:
        return self.xml.findtext("name", "")

    @property
    def is_active(self) -> bool:
        return self.xml.get("id") is not None

    @property
    def notes(self) -> notes.Notes:
        return notes.read(self.xml)


async def domains(virsh: Virsh, expected: Iterable[str] = (), *, others: bool = True) -> list[Domain]:
    """Lists the guests. It takes one call if there are none but the `expected`, or the `others` are not wanted."""
    asked = list(dict.fromkeys(expected))
    dumps = (["dumpxml", uuid] for uuid in asked)
    *texts, paused, every = await virsh.ask_then(
        *dumps, ["list", "--state-paused", "--uuid"], ["list", "--all", "--uuid"]
    )
    uuids = [uuid for uuid in every.split() if others or uuid in asked]
    read = {uuid: ElementTree.fromstring(text) for uuid, text in zip(asked, texts, strict=True) if text}
    unread = [uuid for uuid in uuids if uuid not in read]
    read.update(zip(unread, await virsh.documents(["dumpxml"], unread), strict=True))
    return [Domain(read[uuid], uuid in paused) for uuid in uuids]


async def domain(virsh: Virsh, uuid: str) -> Domain | None:
    return next(iter(await domains(virsh, [uuid], others=False)), None)


async def power(virsh: Virsh, uuid: str, verb: str) -> None:
    try:
        await virsh.run(verb, uuid)
    except RefusalError:
        now = await domain(virsh, uuid)
        # The guest itself, or a killed command's last call, may have got there first.
        if now and (now.is_active, now.is_paused) != _OUTCOMES[verb]:
            raise
