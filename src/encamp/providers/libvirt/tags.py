"""Labels for what cannot carry any, such as a file: each has a secret with no value, whose description holds them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from encamp.providers.libvirt import notes
from encamp.providers.libvirt.virsh import STDIN, Virsh, element


class Tags:
    """The labels of one kind, which `heading` tells from the rest."""

    def __init__(self, virsh: Virsh, heading: str) -> None:
        self._virsh, self._heading = virsh, heading

    async def find(self, labels: Mapping[str, str], only: str | None = None) -> dict[str, notes.Notes]:
        """The notes that have these labels, by id."""
        uuids = [line.split()[0] for line in (await self._virsh.run("secret-list")).splitlines() if line.strip()]
        secrets = await self._virsh.documents(["secret-dumpxml"], [uuid for uuid in uuids if only in (None, uuid)])
        read = {xml.findtext("uuid", ""): notes.read(xml, self._heading) for xml in secrets}
        return {uuid: each for uuid, each in read.items() if each and labels.items() <= each["labels"].items()}

    async def read(self, uuid: str) -> notes.Notes | None:
        return (await self.find({}, uuid)).get(uuid)

    async def write(self, uuid: str, written: notes.Notes, *questions: Sequence[str]) -> list[str]:
        """Returns the answers to `questions`, which share its call."""
        description = element("description", notes.as_text(written, self._heading))
        secret = element("secret", element("uuid", uuid), description, ephemeral="no", private="yes")
        return (await self._virsh.ask_then(*questions, ["secret-define", STDIN], xml=secret))[:-1]

    async def relabel(self, uuid: str, labels: Mapping[str, str]) -> None:
        if written := await self.read(uuid):
            await self.write(uuid, written | {"labels": dict(labels)})

    async def remove(self, uuid: str) -> None:
        await self._virsh.run("secret-undefine", uuid)
