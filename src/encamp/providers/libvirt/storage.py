"""A storage pool's files. Only libvirt touches them, so the host may be remote, and the user need not be root."""

from __future__ import annotations

from collections.abc import AsyncIterable
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from encamp.provider import SettingError, TransientError, suggest
from encamp.providers.libvirt.options import OWN_POOL
from encamp.providers.libvirt.virsh import STDIN, RefusalError, Virsh, element

_OWN_FOLDER = "/var/lib/libvirt/images/encamp"  # where AppArmor and SELinux expect disks
_OF_FILES = ("dir", "fs", "netfs")


class Pool:
    def __init__(self, virsh: Virsh, name: str) -> None:
        self._virsh, self.name = virsh, name

    async def folder(self) -> str:
        """Where its files are on the host. Raises SettingError if it cannot hold ours."""
        pools, described = await self._virsh.ask(["pool-list", "--all", "--name"], ["pool-dumpxml", self.name])
        if not described and self.name == OWN_POOL:
            return _OWN_FOLDER
        if not described:
            fix = suggest(self.name, [*pools.split(), OWN_POOL])
            raise SettingError("provider", f"libvirt has no storage `pool` called {self.name!r}; {fix}")
        pool = ElementTree.fromstring(described)
        if pool.get("type") not in _OF_FILES:
            raise SettingError("provider", f"the `pool` {self.name} is of type {pool.get('type')}; name one of files")
        return pool.findtext("target/path", "")

    async def files(self, *, refresh: bool = False) -> set[str] | None:
        """The names of its files, or None if it is not running. `refresh` shows what libvirt itself did not make."""
        *_, listing, running = await self._virsh.ask(
            *([["pool-refresh", self.name]] if refresh else []), ["vol-list", self.name], ["pool-list", "--name"]
        )
        if self.name not in running.split():
            return None
        listing = listing or await self._virsh.run("vol-list", self.name)  # a failure must not pass for an empty pool
        return {line.partition(" /")[0].strip() for line in listing.splitlines() if line.strip()}  # a name, and a path

    async def open(self, *, refresh: bool = False) -> set[str]:
        """Lists the pool's files. It starts the pool if need be, and makes it if it is our own."""
        files = await self.files(refresh=refresh)
        if files is not None:
            return files
        if self.name == OWN_POOL:  # these fail where it is defined already
            define = ["pool-define-as", self.name, "dir", "--target", _OWN_FOLDER]
            await self._virsh.ask(define, ["pool-build", self.name], ["pool-autostart", self.name])
        try:
            await self._virsh.run("pool-start", self.name)
        except RefusalError:
            if await self.files() is None:  # or else somebody was quicker
                raise
        return await self.files() or set()

    async def create_disk(self, name: str, size: int, base: str | None = None) -> None:
        """Makes a qcow2 file, which with `base` is an overlay on that path."""
        qcow2 = element("format", type="qcow2")
        backing = element("backingStore", element("path", base), qcow2) if base else None
        await self._create(name, size, element("target", qcow2, element("compat", "1.1")), backing)

    async def create_empty(self, name: str) -> None:
        await self._create(name, 0, element("target", element("format", type="raw")))

    async def _create(self, name: str, size: int, *details: Element | None) -> None:
        volume = element("volume", element("name", name), element("capacity", str(size)), *details)
        try:
            await self._virsh.send("vol-create", self.name, STDIN, xml=volume)
        except RefusalError:
            if name not in (await self.files() or ()):
                raise

    async def copy(self, path: str, name: str) -> None:
        """Makes a qcow2 file that stands alone from a disk that nothing has open, and all that is under it."""
        target = element("target", element("format", type="qcow2"), element("compat", "1.1"))
        volume = element("volume", element("name", name), target)
        await self._virsh.send("vol-create-from", self.name, STDIN, path, xml=volume)

    async def write(self, name: str, content: bytes | AsyncIterable[bytes]) -> None:
        await self._virsh.run("vol-upload", "--pool", self.name, name, STDIN, stdin=content)

    async def read(self, name: str) -> str:
        return await self._virsh.run("vol-download", "--pool", self.name, name, "/dev/stdout")

    async def describe(self, name: str) -> Element | None:
        (described,) = await self._virsh.ask(["vol-dumpxml", "--pool", self.name, name])
        return ElementTree.fromstring(described) if described else None

    async def with_overlays(self, path: str) -> list[str]:
        """`path`, and then the overlays that snapshots have put on it, each after its base."""
        folder, _, file = path.rpartition("/")
        # libvirt names an overlay as its base, with the snapshot's name in place of the suffix.
        names = [name for name in await self.open(refresh=True) - {file} if name.startswith(file.removesuffix("qcow2"))]
        volumes = await self._virsh.documents(["vol-dumpxml", "--pool", self.name], names)
        bases = {f"{folder}/{each.findtext('name')}": each.findtext("backingStore/path") for each in volumes}
        paths = [path]
        for base in paths:
            paths += [overlay for overlay in bases if bases[overlay] == base]
        return paths

    async def delete(self, *names: str) -> None:
        """Deletes those of these files that exist."""
        for name in sorted((await self.open(refresh=True)).intersection(names)):
            try:
                await self._virsh.run("vol-delete", "--pool", self.name, name)
            except RefusalError as error:  # it may still be being made, or have just gone
                raise TransientError(str(error)) from None
