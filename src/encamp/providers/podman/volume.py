"""Named volumes. An empty one also serves as the marker of a moved expiry, as Podman's labels cannot change."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from encamp.provider import Declared, Kind, Label, Observed, Phase, Query, Request, Resource, Volume
from encamp.providers.podman.api import is_ours, label_filter, segment

if TYPE_CHECKING:
    from encamp.providers.podman import PodmanProvider  # noqa: F401 (named as text below)


class PodmanVolume(Kind["PodmanProvider"]):
    understands = frozenset({"size"})  # accepted, and not enforced: a volume is a folder
    outputs = frozenset({"path"})
    idempotent = deletes_at_once = True
    section: ClassVar[str] = "volumes"  # what its key starts with, as three kinds are volumes to Podman

    def expand(self, declared: Declared[Volume]) -> Iterable[Resource]:
        return [Resource(declared.key, "volume")]

    async def find(self, request: Request) -> Observed | None:
        found = await self.provider.api.find(f"/libpod/volumes/{segment(request.spec['name'])}/json")
        return _observed(found) if found else None

    async def observe(self, query: Query) -> Iterable[Observed]:
        listed = await self.provider.api.get("/libpod/volumes/json", filters=label_filter(query.labels))
        ours = (volume for volume in listed or () if is_ours(volume["Name"], volume.get("Labels")))
        return [
            _observed(volume)
            for volume in ours
            if volume["Labels"].get(Label.RESOURCE, "").startswith(f"{self.section}.")
        ]

    async def observe_by_id(self, request: Request) -> Observed | None:
        found = await self.provider.api.find(f"/libpod/volumes/{request.id}/json")
        return _observed(found) if found else None

    async def create(self, request: Request) -> Observed:
        body = {"Name": request.name, "Label": dict(request.labels)}
        return _observed(await self.provider.api.call("POST", "/libpod/volumes/create", body))

    async def delete(self, observed: Observed) -> None:
        # Never forced: that would delete anybody's containers that use it.
        await self.provider.api.delete(f"/libpod/volumes/{observed.id}")


class Marker(PodmanVolume):
    section = "markers"
    holds_data = False


def _observed(volume: Mapping[str, Any]) -> Observed:
    outputs = {"name": volume["Name"], "path": volume["Mountpoint"]}
    return Observed(volume["Name"], Phase.READY, volume.get("Labels") or {}, outputs)
