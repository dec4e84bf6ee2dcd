"""Containers as machines, through Podman's REST API, rootful or rootless."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from encamp.provider import Change, Kind, Lookups, Machine, Provider, Request, Resource, is_pending
from encamp.providers.podman import addresses, snapshot
from encamp.providers.podman.api import Api, label_filter
from encamp.providers.podman.building import BuiltImage
from encamp.providers.podman.container import Container
from encamp.providers.podman.helper import Helper
from encamp.providers.podman.network import PodmanNetwork
from encamp.providers.podman.service import PodmanOptions, Service
from encamp.providers.podman.volume import Marker, PodmanVolume

_FROM_DISK = re.compile(
    r"\s*([/.]|(dir|oci|oci-archive|docker-archive|docker-daemon|containers-storage|sif|tarball|ostree):)"
)
_BUILT = re.compile(r"\$\{\s*images\.[\w-]+\.id\s*\}")


class PodmanProvider(Provider):
    Options = PodmanOptions
    kinds: ClassVar[dict[str, type[Kind[Any]]]] = {
        "marker": Marker,
        "image": BuiltImage,
        "network": PodmanNetwork,
        "volume": PodmanVolume,
        "machine": Container,
        "snapshot": snapshot.ContainerSnapshot,
        "volume_copy": snapshot.VolumeCopy,
        "helper": Helper,
    }
    connections = frozenset({"ssh", "exec"})
    harmless_options = frozenset(
        {"drop_capabilities", "systemd", "publish_ssh", "authorized_keys", "setup", "tmpfs", "shm_size"}
        | {"dns", "extra_hosts", "internal", "ipv6"}
    )
    risky_settings: ClassVar[dict[str, str]] = {
        "ports": "takes a chosen port or address of the server's",
        "image": "could be read from the server's disk",
    }
    # Listings do not lag, but Podman goes on with a create whose caller has died.
    grace = 5.0
    id_lag = 0.0
    pace = (0.02, 2.0)
    call_timeout = 180.0
    patience = 10.0
    concurrency = 16
    delete_concurrency = 64  # a delete mostly waits

    def __init__(self, options: PodmanOptions, home: Path) -> None:
        super().__init__(options, home)
        self.api = Api(Service(options))

    @property
    def place(self) -> str:
        return self.api.service.place

    @classmethod
    def risks(cls, declaration: Any, options: Mapping[str, Any]) -> Iterator[str]:
        yield from super().risks(declaration, options)
        if isinstance(declaration, Machine):
            if any(port.published or port.address for port in declaration.ports):
                yield "ports"
            image = declaration.image or ""
            if (is_pending(image) and not _BUILT.fullmatch(image)) or _FROM_DISK.match(image):
                yield "image"

    async def diagnose(self) -> str:
        info = await self.api.get("/libpod/info")
        mode = "rootless" if info["host"]["security"]["rootless"] else "rootful"
        return f"Podman {info['version']['Version']}, {mode}, through {self.api.service.description}"

    async def admit(self, requests: Sequence[Request], lookups: Lookups) -> Mapping[str, Mapping[str, Any]]:
        return addresses.share_out(requests, lookups.held)

    def snapshot(self, own: Sequence[Request], kept: Sequence[Request]) -> Iterable[Resource]:
        return snapshot.parts(own)

    async def changes(self, labels: Mapping[str, str], cursor: str | None) -> AsyncIterator[Change]:
        # Every other change answers the call that made it, so only a death is news.
        filters = label_filter(labels, type=["container"], event=["died", "remove"])
        async for _ in self.api.stream("GET", "/libpod/events", filters=filters):
            yield Change("machine")

    async def close(self) -> None:
        await self.api.close()
