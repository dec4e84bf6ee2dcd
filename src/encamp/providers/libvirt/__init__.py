"""Virtual machines from cloud images, on this computer or another, through libvirt."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from socket import if_nameindex
from typing import Any, ClassVar
from urllib.parse import parse_qs, urlsplit

from encamp.provider import Kind, Lookups, Machine, Provider, Request, Resource, is_pending
from encamp.providers.libvirt import host, snapshot
from encamp.providers.libvirt.built_image import BuiltImage
from encamp.providers.libvirt.machine import Guest
from encamp.providers.libvirt.network import VirtualNetwork
from encamp.providers.libvirt.options import LibvirtOptions
from encamp.providers.libvirt.storage import Pool
from encamp.providers.libvirt.virsh import Virsh
from encamp.providers.libvirt.volume import Attachment, Disk

_BUILT_HERE = re.compile(r"\$\{\s*images\.[\w-]+\.id\s*\}")


class LibvirtProvider(Provider):
    Options = LibvirtOptions
    kinds: ClassVar[dict[str, type[Kind[Any]]]] = {
        "image": BuiltImage,
        "network": VirtualNetwork,
        "volume": Disk,
        "machine": Guest,
        "attachment": Attachment,
        "snapshot": snapshot.Snapshot,
    }
    harmless_options = frozenset({"checksum", "firmware", "internal"})
    risky_settings: ClassVar[dict[str, str]] = {"image": "is read from the server's disk, or fetched by the server"}
    # Listings do not lag, but virsh and libvirt go on with a call whose caller has died.
    grace = 2.0
    id_lag = 0.0
    pace = (0.1, 2.0)
    call_timeout = 180.0
    patience = 10.0
    # A call is a connection, and sshd lets ten log in at once.
    concurrency = delete_concurrency = 6

    options: LibvirtOptions

    def __init__(self, options: LibvirtOptions, home: Path) -> None:
        super().__init__(options, home)
        self.virsh = Virsh(options.uri)
        self.pool = Pool(self.virsh, options.pool)
        self.choosing = asyncio.Lock()  # held from seeing that a subnet, address or slot is free until it is taken

    @property
    def place(self) -> str:
        """The daemon, whoever logs in to it and however."""
        socket = parse_qs(urlsplit(self.options.uri).query).get("socket", [""])[0]
        return f"{self.options.host or ''}:{urlsplit(self.options.uri).port or ''}:{socket}"

    @classmethod
    def risks(cls, declaration: Any, options: Mapping[str, Any]) -> Iterator[str]:
        yield from super().risks(declaration, options)
        if isinstance(declaration, Machine) and declaration.image and not _BUILT_HERE.fullmatch(declaration.image):
            yield "image"

    async def diagnose(self) -> str:
        hypervisor = await host.describe(self.virsh)
        await self.pool.folder()
        version = (await self.virsh.run("version", "--daemon")).split()[-1]
        found = f"libvirt {version} at {self.options.uri}"
        found += ", with KVM" if hypervisor.has_kvm else f". {host.NO_KVM}"
        has_docker = not self.options.host and "docker0" in dict(if_nameindex()).values()
        return f"{found}. {host.DOCKER}" if has_docker else found

    def snapshot(self, own: Sequence[Request], kept: Sequence[Request]) -> Iterable[Resource]:
        return snapshot.parts(own)

    async def admit(self, requests: Sequence[Request], lookups: Lookups) -> Mapping[str, Mapping[str, Any]]:
        """Keeps those that take any address or subnet from taking one that the others have fixed."""
        machines = [request for request in requests if request.kind == "machine"]
        fixed = [each["address"] for request in machines for each in request.spec["networks"] if each["address"]]
        cidrs = [request.spec["cidr"] for request in requests if request.kind == "network"]
        promised = {"machine": fixed, "network": [cidr for cidr in cidrs if cidr and not is_pending(cidr)]}
        return {request.key: {"promised": promised[request.kind]} for request in requests if request.kind in promised}
