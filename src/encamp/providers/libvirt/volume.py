"""Volumes, and their attachments to machines."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import Element

from encamp.provider import (
    Declared,
    Kind,
    Label,
    Lookups,
    Observed,
    PermanentError,
    Phase,
    Query,
    Request,
    Resource,
    SettingError,
    TransientError,
    Volume,
    digest,
    listed,
)
from encamp.providers.libvirt import domain_xml, machine_spec, notes
from encamp.providers.libvirt.domains import Domain, domain, domains, run_live
from encamp.providers.libvirt.specs import AttachmentSpec, VolumeSpec
from encamp.providers.libvirt.storage import Pool
from encamp.providers.libvirt.tags import Tags
from encamp.providers.libvirt.virsh import STDIN, Virsh, attribute

if TYPE_CHECKING:
    from encamp.providers.libvirt import LibvirtProvider  # noqa: F401 (named as text below)

_SECTOR = 512
_NO_SHRINKING = "the volume has {}MiB and cannot shrink; undo the change, or use `--replace`, which empties it"


class Disk(Kind["LibvirtProvider"]):
    understands = updatable = frozenset({"size"})
    outputs = frozenset({"path", "serial"})
    idempotent = relabels = True
    timeout = 120.0

    @property
    def _tags(self) -> Tags:
        return Tags(self.provider.virsh, notes.HEADING)

    def expand(self, declared: Declared[Volume]) -> Iterable[Resource]:
        users = list(dict.fromkeys(user.name for user in declared.users))
        if len(users) > 1:
            raise SettingError("", f"{listed(users)} name it, but a disk can be in one machine only; give each its own")
        return [machine_spec.volume_of(declared.key, declared.settings.size)]

    async def check(self, request: Request[VolumeSpec], lookups: Lookups) -> Mapping[str, Any]:
        now = next((each.spec["size"] for each in lookups.held if each.key == request.key), 0)
        if request.spec["size"] < now and not request.notes:
            raise SettingError("size", _NO_SHRINKING.format(now >> 20))
        return {"folder": await lookups.once("pool", self.provider.pool.folder)}

    async def find(self, request: Request) -> Observed | None:
        name = request.spec["name"]
        for ours in await self._all(name):
            return ours
        volume = await self.provider.pool.describe(name)
        if volume is None:
            return None
        if attribute(volume, "target/format", "type") != "qcow2":
            raise SettingError("external", f"{name} is no qcow2 file; convert it with `qemu-img convert -O qcow2`")
        path = volume.findtext("target/path", "")
        return Observed(path, Phase.READY, outputs=_outputs(name, path))

    async def observe(self, query: Query) -> Iterable[Observed]:
        return await self._all(labels=query.labels)

    async def observe_by_id(self, request: Request) -> Observed | None:
        return next(iter(await self._all(request.id)), None)

    async def _all(self, only: str | None = None, labels: Mapping[str, str] | None = None) -> list[Observed]:
        virsh = self.provider.virsh
        written = await self._tags.find(labels or {}, only)
        files = {pool: await Pool(virsh, pool).files() for pool in {each["pool"] for each in written.values()}}
        return [_observed(uuid, each, files[each["pool"]]) for uuid, each in written.items()]

    async def create(self, request: Request[VolumeSpec]) -> Observed:
        uuid, file = notes.id_for(request.token), f"{request.name}.qcow2"
        written = await self._tags.read(uuid)
        if written is None:
            path = f"{request.resolved['folder']}/{file}"
            written = notes.new(request, pool=self.provider.pool.name, file=file, path=path, is_made=False)
            await self._tags.write(uuid, written)
        return Observed(uuid, Phase.INCOMPLETE, request.labels)

    async def update(self, request: Request[VolumeSpec], observed: Observed) -> Observed | None:
        if "labels" in request.changed:
            await self._tags.relabel(observed.id, request.labels)
            return None
        written = await self._tags.read(observed.id)
        if written is None:
            return None
        pool, size = Pool(self.provider.virsh, written["pool"]), -(-request.spec["size"] // _SECTOR) * _SECTOR
        await pool.open()
        if not written["is_made"]:
            await pool.create_disk(written["file"], size)
            written["is_made"] = True
            await self._tags.write(observed.id, written)
        if "size" in request.changed:
            await self._grow(pool, written, size)
        return _observed(observed.id, written, await pool.files())

    async def _grow(self, pool: Pool, written: notes.Notes, size: int) -> None:
        virsh, volume = self.provider.virsh, await pool.describe(written["file"])
        now = size if volume is None else int(volume.findtext("capacity", "0"))
        if size < now:  # somebody else has grown it
            raise PermanentError(_NO_SHRINKING.format(now >> 20))
        user = await _user(virsh, written["path"])
        if size > now and user and user.is_active:
            await run_live(virsh, "blockresize", user.uuid, written["path"], f"{size}B")
        elif size > now:
            await virsh.run("vol-resize", "--pool", pool.name, written["file"], f"{size}B")

    async def delete(self, observed: Observed) -> None:
        virsh = self.provider.virsh
        written = await self._tags.read(observed.id)
        if written is None:
            return
        pool = Pool(virsh, written["pool"])
        paths = await pool.with_overlays(written["path"])
        if user := await _user(virsh, *paths):  # libvirt would delete it all the same
            if user.notes.get("labels", {}).get(Label.ENV) == written["labels"][Label.ENV]:
                return  # its machine got no further than being defined, and is going too; this is asked again
            raise TransientError(f"the domain {user.name} still has it", refused=True)
        for path in reversed(paths):  # from the top, since only its base shows that an overlay is this volume's
            await pool.delete(path.rpartition("/")[2])
        await self._tags.remove(observed.id)


def _observed(uuid: str, written: notes.Notes, files: set[str] | None) -> Observed:
    if files is None or not written["is_made"]:
        return Observed(uuid, Phase.INCOMPLETE, written["labels"])
    if written["file"] not in files:
        return Observed(uuid, Phase.FAILED, written["labels"], message=f"its file {written['path']} is gone")
    return Observed(uuid, Phase.READY, written["labels"], _outputs(written["file"], written["path"]))


def _outputs(name: str, path: str) -> dict[str, str]:
    return {"name": name, "path": path, "serial": digest(name)[:20]}  # the most that virtio shows a guest


async def _user(virsh: Virsh, *paths: str) -> Domain | None:
    return next((each for each in await domains(virsh) for path in paths if _disk_in(each.xml, path) is not None), None)


def _disk_in(xml: Element, path: str) -> Element | None:
    """The disk that has this file, be it under the overlay of a snapshot."""
    disks = xml.iterfind("devices/disk")
    return next((disk for disk in disks if any(each.get("file") == path for each in disk.iter("source"))), None)


class Attachment(Kind["LibvirtProvider"]):
    """A volume in a machine. It takes no labels, and is found in its machine's definition."""

    idempotent = ends_with_machine = True
    holds_data = False
    timeout = 120.0

    async def observe(self, query: Query) -> Iterable[Observed]:
        if not query.expected:
            return []
        expected: Iterable[Request[AttachmentSpec]] = query.expected
        machines = [request.spec["machine"] for request in expected]
        by_id = {each.uuid: each for each in await domains(self.provider.virsh, machines, others=False)}
        return [
            _attached(request)
            for request in expected
            if (user := by_id.get(request.spec["machine"])) and _disk_in(user.xml, request.spec["path"]) is not None
        ]

    async def observe_by_id(self, request: Request) -> Observed | None:
        return next(iter(await self.observe(Query({}, [request]))), None)

    async def create(self, request: Request[AttachmentSpec]) -> Observed:
        virsh, spec = self.provider.virsh, request.spec
        async with self.provider.choosing:
            user = await _user(virsh, spec["path"])
            if user and user.uuid != spec["machine"]:
                raise PermanentError(
                    f"the volume {spec['as']} is in the domain {user.name}; detach it, or name another"
                )
            machine = user or await domain(virsh, spec["machine"])
            if machine is None:
                raise PermanentError("its machine is gone")
            if user is None:
                taken = {target.get("dev") for target in machine.xml.iterfind("devices/disk/target")}
                target = next(each for each in domain_xml.TARGETS if each not in taken)
                disk = domain_xml.disk(spec["path"], target, spec["serial"])
                await virsh.send("attach-device", machine.uuid, STDIN, "--persistent", xml=disk)
        return _attached(request)

    async def delete(self, observed: Observed) -> None:
        virsh, (uuid, _, path) = self.provider.virsh, observed.id.partition(":")
        machine = await domain(virsh, uuid)
        if machine is None or (disk := _disk_in(machine.xml, path)) is None:
            return
        target = attribute(disk, "target", "dev")
        # A running guest has to let go, which may take another call. The definition has lost the disk by then.
        await virsh.ask(["detach-disk", uuid, target, "--config"])
        if machine.is_active:
            await run_live(virsh, "detach-disk", uuid, target, "--live")


def _attached(request: Request[AttachmentSpec]) -> Observed:
    spec = request.spec
    devices = {spec["as"]: f"/dev/disk/by-id/virtio-{spec['serial']}"}
    return Observed(f"{spec['machine']}:{spec['path']}", Phase.READY, request.labels, {"devices": devices})
