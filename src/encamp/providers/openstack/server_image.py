"""An image of a server's root disk, as Nova uploads it to Glance."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from encamp.provider import Label, Lookups, Observed, Phase, Query, Request
from encamp.providers.openstack import images, labels
from encamp.providers.openstack.api import Item
from encamp.providers.openstack.base import Expected, OpenStackKind

# All labels are in one property. An image inherits those of the one that its server came from, and none may linger.
_LABELS = "encamp_labels"
_PHASES = {
    "active": Phase.READY,
    **dict.fromkeys(("killed", "deactivated"), Phase.FAILED),
    **dict.fromkeys(("deleted", "pending_delete"), Phase.DELETING),
}


class ServerImage(OpenStackKind):
    """The kind behind the file's `images`."""

    relabels = deletes_at_once = True
    timeout = 3600.0
    section: ClassVar[str] = "images."  # how its keys start

    async def resolve(self, request: Request, lookups: Lookups) -> Mapping[str, Any]:
        # The base's name may be all that tells whom it lets in, and the new image has another.
        user = (await images.image(self.api, lookups, request.spec["built_from"]["image"]))["user"]
        return {"properties": {"os_admin_user": user} if user else {}}

    async def list_all(self, query: Query, expected: Expected[Any]) -> Iterable[Observed]:
        listed = await self.api.glance.pages("/images", "images", {"owner": await self.api.project(), "limit": 500})
        return [each for each in map(_observed, listed) if each.labels.get(Label.RESOURCE, "").startswith(self.section)]

    async def observe_by_id(self, request: Request) -> Observed | None:
        image = await self.api.glance.try_call("GET", f"/images/{request.id}")
        return _observed(image) if image else None

    async def create(self, request: Request) -> Observed:
        properties = {**request.resolved.get("properties", {}), _LABELS: labels.to_text(request.labels)}
        action = {"createImage": {"name": request.name, "metadata": properties}}
        made = await self.api.nova.call("POST", f"/servers/{request.spec['machine']}/action", action, transient=[409])
        return Observed(made["image_id"], Phase.PENDING, request.labels, message="it is queued")

    async def update(self, request: Request, observed: Observed) -> None:
        patch = [{"op": "add", "path": f"/{_LABELS}", "value": labels.to_text(request.labels)}]
        media = {"Content-Type": "application/openstack-images-v2.1-json-patch"}
        await self.api.glance.call("PATCH", f"/images/{observed.id}", patch, headers=media)

    async def delete(self, observed: Observed) -> None:
        # Ceph keeps an image from which a disk is cloned, and lets go a little after that disk's server has gone.
        await self.api.glance.try_call("DELETE", f"/images/{observed.id}", transient=[409])


def _observed(image: Item) -> Observed:
    found, status = labels.from_text(image.get(_LABELS)), image["status"]
    if not (image.get("name") or "").endswith(found.get(Label.TOKEN, "")):
        found = {}  # somebody's image of a server that came from ours
    phase = _PHASES.get(status, Phase.PENDING)
    return Observed(image["id"], phase, found, {}, "" if phase == Phase.READY else f"it is {status}")
