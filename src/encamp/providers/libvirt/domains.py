"""Lists domains, and switches them on and off."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from encamp.provider import TransientError
from encamp.providers.libvirt import notes
from encamp.providers.libvirt.virsh import RefusalError, Virsh


class State(Enum):
    RUNNING = auto()
    PAUSED = auto()
    HALTED = auto()  # by the guest itself, with QEMU still there. After a shutdown, that is writing its disks
    OFF = auto()


# The states in which nothing is left for each verb to do.
_OUTCOMES = {
    "start": {State.RUNNING},
    "resume": {State.RUNNING},
    "suspend": {State.PAUSED},
    "shutdown": {State.HALTED, State.OFF},
    "destroy": {State.OFF},
}


@dataclass(frozen=True)
class Domain:
    """One entry of a listing."""

    xml: Element
    state: State

    @property
    def uuid(self) -> str:
        return self.xml.findtext("uuid", "")

    @property
    def name(self) -> str:
        return self.xml.findtext("name", "")

    @property
    def is_active(self) -> bool:
        return self.state != State.OFF

    @property
    def notes(self) -> notes.Notes:
        return notes.read(self.xml)


async def domains(virsh: Virsh, expected: Iterable[str] = (), *, others: bool = True) -> list[Domain]:
    """Lists the guests. It takes one call if there are none but the `expected`, or the `others` are not wanted."""
    asked = list(dict.fromkeys(expected))
    dumps = (["dumpxml", uuid] for uuid in asked)
    listings = (["list", which, "--uuid"] for which in ("--state-running", "--state-paused", "--all"))
    *texts, running, paused, every = await virsh.ask_then(*dumps, *listings)
    uuids = [uuid for uuid in every.split() if others or uuid in asked]
    read = {uuid: ElementTree.fromstring(text) for uuid, text in zip(asked, texts, strict=True) if text}
    unread = [uuid for uuid in uuids if uuid not in read]
    read.update(zip(unread, await virsh.documents(["dumpxml"], unread), strict=True))

    def state_of(uuid: str) -> State:
        if read[uuid].get("id") is None:
            return State.OFF
        if uuid in running:
            return State.RUNNING
        # One that has changed between these answers passes for halted too, and is looked at again.
        return State.PAUSED if uuid in paused else State.HALTED

    return [Domain(read[uuid], state_of(uuid)) for uuid in uuids]


async def domain(virsh: Virsh, uuid: str) -> Domain | None:
    return next(iter(await domains(virsh, [uuid], others=False)), None)


async def run_live(virsh: Virsh, command: str, uuid: str, *words: str) -> None:
    """Runs a command that needs the guest's QEMU. If that has ended meanwhile, the caller has to look again."""
    try:
        await virsh.run(command, uuid, *words)
    except RefusalError as error:
        now = await domain(virsh, uuid)
        if now and now.state in (State.RUNNING, State.PAUSED):
            raise
        raise TransientError(str(error), refused=True) from None


async def power(virsh: Virsh, uuid: str, verb: str) -> None:
    try:
        await virsh.run(verb, uuid)
    except RefusalError:
        now = await domain(virsh, uuid)
        # The guest itself, or a killed command's last call, may have got there first.
        if now and now.state not in _OUTCOMES[verb]:
            raise
