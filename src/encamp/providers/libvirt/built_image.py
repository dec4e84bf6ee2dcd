"""What the file's `images` become: a copy of the builder's disk that needs no other file."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from encamp.provider import Kind, Observed, PermanentError, Phase, Query, Request, SettingError, TransientError
from encamp.providers.libvirt import notes
from encamp.providers.libvirt.domains import domain, domains
from encamp.providers.libvirt.images import Image
from encamp.providers.libvirt.storage import Pool
from encamp.providers.libvirt.tags import Tags
from encamp.providers.libvirt.virsh import Virsh, attribute

if TYPE_CHECKING:
    from encamp.providers.libvirt import LibvirtProvider  # noqa: F401 (named as text below)

PREFIX = "built:"  # before its id, in a machine's `image`

_HEADING = "encamp-image"


async def resolve(virsh: Virsh, name: str) -> Image:
    written = await Tags(virsh, _HEADING).read(name.removeprefix(PREFIX))
    if written and written["is_made"]:
        pool = Pool(virsh, written["pool"])
        await pool.open()
        if (volume := await pool.describe(written["file"])) is not None:
            return {"id": name, "size": int(volume.findtext("capacity", "0")), "path": written["path"]}
    raise SettingError("image", f"this host has no image {name}; name one of `images`, as in ${{images.base.id}}")


class BuiltImage(Kind["LibvirtProvider"]):
    outputs = frozenset({"image"})
    idempotent = relabels = deletes_at_once = True
    holds_data = False

    @property
    def _tags(self) -> Tags:
        return Tags(self.provider.virsh, _HEADING)

    async def observe(self, query: Query) -> Iterable[Observed]:
        return [await self._observed(*each) for each in (await self._tags.find(query.labels)).items()]

    async def observe_by_id(self, request: Request) -> Observed | None:
        written = await self._tags.read(request.id or "")
        return await self._observed(request.id or "", written) if written else None

    async def _observed(self, uuid: str, written: notes.Notes) -> Observed:
        if not written["is_made"]:
            return Observed(uuid, Phase.INCOMPLETE, written["labels"])
        files = await Pool(self.provider.virsh, written["pool"]).files(refresh=True)
        if files is not None and written["file"] not in files:
            return Observed(uuid, Phase.FAILED, written["labels"], message=f"its file {written['path']} is gone")
        return Observed(uuid, Phase.READY, written["labels"], {"image": PREFIX + uuid})

    async def create(self, request: Request) -> Observed:
        """Labels the image. Its file comes next, so that a kill leaves none that no labels lead to."""
        uuid, file = notes.id_for(request.token), f"{request.name}.qcow2"
        written = await self._tags.read(uuid)
        if written is None:
            builder = await domain(self.provider.virsh, request.spec["machine"])
            if builder is None:
                raise PermanentError("the machine that has built it is gone")
            root = attribute(builder.xml, "devices/disk/source", "file")
            path = f"{root.rpartition('/')[0]}/{file}"
            written = notes.new(request, pool=builder.notes["pool"], file=file, path=path, source=root, is_made=False)
            await self._tags.write(uuid, written)
        return await self._observed(uuid, written)

    async def update(self, request: Request, observed: Observed) -> Observed | None:
        if "labels" in request.changed:
            await self._tags.relabel(observed.id, request.labels)
            return None
        written = await self._tags.read(observed.id)
        if written and not written["is_made"]:
            pool = Pool(self.provider.virsh, written["pool"])
            await pool.delete(written["file"])  # what an earlier call has left may be half of it
            await pool.copy(written["source"], written["file"])
            await self._tags.write(observed.id, written | {"is_made": True})
        return None

    async def delete(self, observed: Observed) -> None:
        virsh, written = self.provider.virsh, await self._tags.read(observed.id)
        if written is None:
            return
        if user := await _user(virsh, written["path"]):  # libvirt would delete it all the same
            raise TransientError(f"the domain {user} is made from it", refused=True)
        await Pool(virsh, written["pool"]).delete(written["file"])
        await self._tags.remove(observed.id)


async def _user(virsh: Virsh, path: str) -> str | None:
    """The name of anybody's domain that has this file under a disk, or is about to."""
    for each in await domains(virsh):
        files = {source.get("file") for source in each.xml.iterfind("devices/disk//source")}
        # Only while it runs does its definition show what is under a disk.
        volumes = await virsh.ask(*(["vol-dumpxml", file] for file in files if file and not each.is_active))
        bases = {ElementTree.fromstring(volume).findtext("backingStore/path") for volume in volumes if volume}
        if path in {*files, *bases, each.notes.get("first_boot", {}).get("base")}:
            return each.name
    return None
