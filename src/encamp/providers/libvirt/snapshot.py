"""One machine's part of a snapshot.

With memory, it is a snapshot of libvirt's, inside the machine's disks. That holds every disk or none, and libvirt takes
none under UEFI. So a machine with UEFI, or with a disk that is never rolled back, gets copies of its own disks instead.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from encamp.provider import (
    Kind,
    NoCapacityError,
    Observed,
    PermanentError,
    Phase,
    Query,
    Request,
    Resource,
    Rollback,
    TransientError,
)
from encamp.providers.libvirt import notes
from encamp.providers.libvirt.domains import State, domain, power
from encamp.providers.libvirt.specs import SnapshotSpec
from encamp.providers.libvirt.storage import Pool
from encamp.providers.libvirt.tags import Tags
from encamp.providers.libvirt.virsh import STDIN, RefusalError, attribute

if TYPE_CHECKING:
    from encamp.providers.libvirt import LibvirtProvider  # noqa: F401 (named as text below)

_SECONDS_TO_SHUT_DOWN = 60.0
_ROOT = "vda"


def parts(own: Sequence[Request]) -> Iterator[Resource]:
    keys, machines = {each.key for each in own}, [each for each in own if each.kind == "machine"]
    room = sum(machine.spec["memory"] for machine in machines)
    for machine in machines:
        name = machine.key.partition(".")[2]
        links = [each.spec for each in own if each.kind == "attachment" and each.spec["machine"] == machine.id]
        volumes = {
            link["path"]: key
            for link in links
            for key in (f"volumes.{link['as']}", f"volumes.{link['as']}@{name}")
            if key in keys
        }
        keeps_disks = len(volumes) < len(links)
        firmware = machine.resolved.get("firmware") or machine.spec["libvirt"].get("firmware")
        memory = firmware != "uefi" and not keeps_disks
        spec = SnapshotSpec(
            machine=machine.id or "",
            volumes=list(volumes),
            memory=memory,
            flush=not memory,
            keeps_disks=keeps_disks,
            room=room,
        )
        yield Resource(name, "snapshot", spec, uses=(machine.key, *volumes.values()))


class Snapshot(Kind["LibvirtProvider"]):
    idempotent = relabels = deletes_at_once = True
    holds_data = False

    @property
    def _tags(self) -> Tags:
        return Tags(self.provider.virsh, "encamp-snapshot")

    async def observe(self, query: Query) -> Iterable[Observed]:
        return await self._all(query.labels)

    async def observe_by_id(self, request: Request) -> Observed | None:
        return next(iter(await self._all({}, request.id)), None)

    async def _all(self, labels: Mapping[str, str], only: str | None = None) -> list[Observed]:
        virsh, found = self.provider.virsh, await self._tags.find(labels, only)
        names = await virsh.ask(*(["snapshot-list", each["machine"], "--name"] for each in found.values()))
        files: set[str] = set()
        for pool in {copy["pool"] for each in found.values() for copy in each["copies"]}:
            files |= await Pool(virsh, pool).open(refresh=True)

        def is_whole(written: notes.Notes) -> bool:
            if written["copies"]:
                return bool(written["is_copied"]) and files.issuperset(copy["file"] for copy in written["copies"])
            return any(written["name"] in each.split() for each in names)

        return [
            Observed(uuid, Phase.READY if is_whole(each) else Phase.INCOMPLETE, each["labels"])
            for uuid, each in found.items()
        ]

    async def create(self, request: Request[SnapshotSpec]) -> Observed:
        """Labels the snapshot, and asks in the same call what `update` has to know."""
        uuid, pool = notes.id_for(request.token), self.provider.pool.name
        questions = (["pool-refresh", pool], ["pool-dumpxml", pool], ["dumpxml", request.spec["machine"]])
        _, *answers = await self._tags.write(uuid, _first_notes(request), *questions)
        return Observed(uuid, Phase.INCOMPLETE, request.labels, raw=answers)

    async def update(self, request: Request[SnapshotSpec], observed: Observed) -> Observed | None:
        if "labels" in request.changed:
            await self._tags.relabel(observed.id, request.labels)
            return None
        pool, definition = observed.raw or (await self.create(request)).raw
        if not definition:
            raise PermanentError("its domain is gone")
        disks = _disks(ElementTree.fromstring(definition))
        own = {target: path for target, path in disks.items() if target == _ROOT or path in request.spec["volumes"]}
        if len(own) <= len(request.spec["volumes"]) or (len(own) < len(disks) and not request.spec["keeps_disks"]):
            fix = "undo that, or name an added disk as an `external` volume"
            raise PermanentError(f"the disks of the domain {request.spec['machine']} have been changed by hand; {fix}")
        if request.spec["memory"]:
            _require_room(pool, request.spec["room"])
            await self._save_with_memory(request)
        else:
            await self._copy(request, observed.id, own)
        return Observed(observed.id, Phase.READY, request.labels, {"memory": request.spec["memory"]})

    async def _save_with_memory(self, request: Request[SnapshotSpec]) -> None:
        machine = request.spec["machine"]
        try:
            await self.provider.virsh.run("snapshot-create-as", machine, request.name)
        except RefusalError:
            if request.name not in await self._snapshots_of(machine):  # or else an earlier call has made it
                raise

    async def _snapshots_of(self, machine: str) -> list[str]:
        return (await self.provider.virsh.run("snapshot-list", machine, "--name")).splitlines()

    async def _copy(self, request: Request[SnapshotSpec], uuid: str, disks: Mapping[str, str]) -> None:
        """QEMU has to do it, as it locks the files. Of an overlay it copies only what differs from the image."""
        virsh, machine = self.provider.virsh, request.spec["machine"]
        pools = await virsh.ask(*(["vol-pool", path] for path in disks.values()))
        copies = [
            {"of": path, "pool": pool or self.provider.pool.name, "file": f"{request.name}.{target}.qcow2"}
            for (target, path), pool in zip(disks.items(), pools, strict=True)
        ]
        written = _first_notes(request) | {"copies": copies}
        await self._tags.write(uuid, written)
        await self._remove_copies(written)  # what an earlier call has left may be half of one
        for copy in copies:
            path = f"{copy['of'].rpartition('/')[0]}/{copy['file']}"
            how = ("--format", "qcow2", "--shallow", "--transient-job", "--wait", "--finish")
            try:
                await virsh.run("blockcopy", machine, copy["of"], path, *how)
            except RefusalError as error:
                raise PermanentError(f"cannot copy {copy['of']}: {error}; see that its pool has room") from None
        await self._tags.write(uuid, written | {"is_copied": True})

    async def prepare_restore(self, rollback: Rollback) -> bool:
        """Stops it, so that no machine that is back already hears from one that is not."""
        virsh, spec = self.provider.virsh, rollback.snapshot.spec
        found = await domain(virsh, spec["machine"]) if spec["keeps_disks"] else None
        # What it has written to a disk that is kept must get there. A guest that hangs cannot hold the restore up.
        if found and found.is_active:
            if found.state == State.PAUSED:
                await power(virsh, found.uuid, "resume")
            if time.time() < rollback.notes.setdefault("patient_until", time.time() + _SECONDS_TO_SHUT_DOWN):
                await power(virsh, found.uuid, "shutdown")
                return False
        await power(virsh, spec["machine"], "destroy")
        return True

    async def restore(self, rollback: Rollback) -> Mapping[str, str] | None:
        await (self._revert if rollback.snapshot.spec["memory"] else self._copy_back)(rollback.snapshot)
        return {}

    async def _revert(self, request: Request[SnapshotSpec]) -> None:
        """Leaves it paused, so that all machines run on together."""
        virsh, machine = self.provider.virsh, request.spec["machine"]
        answers = await virsh.ask_then(["dumpxml", machine], ["snapshot-dumpxml", machine, request.name])
        today, saved = map(ElementTree.fromstring, answers)
        # A revert brings back the definition too. Today's labels go in first, so that no `gc` ever sees an old expiry.
        text = today.findtext(f"metadata/{notes.TAG}")
        stale = [each for each in saved.iter(notes.TAG) if each.text != text]
        for each in stale:
            each.text = text
        if stale:
            await virsh.send("snapshot-create", machine, STDIN, "--redefine", xml=saved)
        await virsh.run("snapshot-revert", machine, request.name, "--paused")

    async def _copy_back(self, request: Request[SnapshotSpec]) -> None:
        virsh, machine = self.provider.virsh, request.spec["machine"]
        written, found = await self._tags.read(request.id or ""), await domain(virsh, machine)
        if not (written and found):
            raise PermanentError("the snapshot or its domain is gone")
        if not {copy["of"] for copy in written["copies"]} <= set(_disks(found.xml).values()):
            raise PermanentError(f"the disks of the domain {found.name} have been changed by hand; undo that")
        if found.is_active:  # it was started while a killed restore waited to be finished
            await power(virsh, machine, "destroy")
        for name in filter(None, await self._snapshots_of(machine)):  # they are inside the files that now go
            await virsh.run("snapshot-delete", machine, name, "--metadata")
        for copy in written["copies"]:
            file = copy["of"].rpartition("/")[2]
            await Pool(virsh, copy["pool"]).delete(file)
            await virsh.run("vol-clone", "--pool", copy["pool"], copy["file"], file)

    async def delete(self, observed: Observed) -> None:
        virsh, written = self.provider.virsh, await self._tags.read(observed.id)
        if written is None:
            return
        if written["copies"]:
            await self._remove_copies(written)
        elif await domain(virsh, written["machine"]) and written["name"] in await self._snapshots_of(
            written["machine"]
        ):
            try:
                await virsh.run("snapshot-delete", written["machine"], written["name"])
            except RefusalError as error:  # a killed command's save may still be under way
                raise TransientError(str(error)) from None
        await self._tags.remove(observed.id)

    async def _remove_copies(self, written: notes.Notes) -> None:
        virsh, found = self.provider.virsh, await domain(self.provider.virsh, written["machine"])
        under_way = [each.get("file", "") for each in found.xml.iterfind("devices/disk/mirror/source")] if found else []
        for copy in written["copies"]:
            if any(path.endswith(f"/{copy['file']}") for path in under_way):
                await virsh.ask(["blockjob", written["machine"], copy["of"], "--abort"])  # which may have just ended
            await Pool(virsh, copy["pool"]).delete(copy["file"])


def _first_notes(request: Request[SnapshotSpec]) -> notes.Notes:
    return notes.new(request, machine=request.spec["machine"], name=request.name, copies=[], is_copied=False)


def _disks(xml: Element) -> dict[str, str]:
    """The paths of the disks that a guest can write to, by target."""
    writable = (disk for disk in xml.iterfind("devices/disk") if disk.find("readonly") is None)
    return {attribute(disk, "target", "dev"): attribute(disk, "source", "file") for disk in writable}


def _require_room(described: str, needed: int) -> None:
    """QEMU never gives back what a failed save has taken, so the guest would be left with a full disk."""
    pool = ElementTree.fromstring(described or "<pool/>")
    free = int(pool.findtext("available", needed))
    if free < needed:
        lack = f"has {free >> 20}MiB free, and the machines' memory may take {needed >> 20}MiB"
        raise NoCapacityError(f"the pool {pool.findtext('name')} {lack}; make room")
