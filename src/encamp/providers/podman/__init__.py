"""Containers as machines, through Podman's REST API, rootful or rootless."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

from encamp.provider import Change, Kind, Provider
from encamp.providers.podman.api import Api, label_filter
from encamp.providers.podman.container import Container
from encamp.providers.podman.network import PodmanNetwork
from encamp.providers.podman.service import PodmanOptions, Service
from encamp.providers.podman.volume import Marker, PodmanVolume


class PodmanProvider(Provider):
    Options = PodmanOptions
    kinds: ClassVar[dict[str, type[Kind[Any]]]] = {
        "marker": Marker,
        "network": PodmanNetwork,
        "volume": PodmanVolume,
        "machine": Container,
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

    async def diagnose(self) -> str:
        info = await self.api.get("/libpod/info")
        mode = "rootless" if info["host"]["security"]["rootless"] else "rootful"
        return f"Podman {info['version']['Version']}, {mode}, through {self.api.service.description}"

    async def changes(self, labels: Mapping[str, str], cursor: str | None) -> AsyncIterator[Change]:
        # Every other change answers the call that made it, so only a death is news.
        filters = label_filter(labels, type=["container"], event=["died", "remove"])
        async for _ in self.api.stream("GET", "/libpod/events", filters=filters):
            yield Change("machine")

    async def close(self) -> None:
        await self.api.close()
