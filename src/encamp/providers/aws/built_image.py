"""An AMI of a stopped builder, with the EBS snapshots that it stands on."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from encamp.provider import Label, Lookups, Observed, Phase, Query, Request, TransientError
from encamp.providers.aws import images
from encamp.providers.aws.api import Item, filters
from encamp.providers.aws.base import CapturedKind, by_tags, tags_of

_PHASES = {"available": Phase.READY, "pending": Phase.PENDING, "transient": Phase.PENDING}
_MADE_FOR = re.compile(r"Created by CreateImage\(\S+\) for (ami-[0-9a-f]+)")  # EC2's description of its snapshots


class BuiltImage(CapturedKind):
    idempotent = True  # an account has one image of a name
    resource_type = "image"
    listing = ("describe_images", "Images")
    owners = "Owners"
    id_filter = ("ami-", "image-id")
    not_found = "InvalidAMIID.NotFound"

    async def resolve(self, request: Request, lookups: Lookups) -> Mapping[str, Any]:
        builder = request.spec["built_from"]
        owners = builder["aws"].get("image_owners", ())
        return {"user": (await images.resolve(self.api, lookups, builder["image"], builder["size"], owners))["user"]}

    def observed(self, item: Item, request: Request | None) -> Observed | None:
        state, labels = item["State"], tags_of(item)
        if state == "deregistered":
            return None
        if not item.get("Name", "").endswith(labels.get(Label.TOKEN, "")):
            labels = {}  # a backup or a copy of something of ours, tags and all
        phase, why = _PHASES.get(state, Phase.FAILED), item.get("StateReason", {}).get("Message")
        return Observed(item["ImageId"], phase, labels, {}, "" if phase == Phase.READY else why or f"it is {state}")

    async def complete(self, found: list[Observed], query: Query) -> list[Observed]:
        """An image is there for as long as any of its snapshots is."""
        by_id = {each.id: each for each in found}
        unlisted = {image: snapshot for image, snapshot in await self._snapshots(query.labels) if image not in by_id}
        for image, snapshot in unlisted.items():
            asked = (self.observed(item, None) for item in await self.items({"image-id": image}))
            phase = Phase.PENDING if snapshot["State"] == "pending" else Phase.FAILED  # a new one is listed late
            remains = Observed(image, phase, tags_of(snapshot), message="only its snapshots are there")
            by_id[image] = next(filter(None, asked), remains)
        return list(by_id.values())

    async def _snapshots(self, labels: Mapping[str, str]) -> list[tuple[str, Item]]:
        """Lists the snapshots of our images, each with its image's id."""
        wanted = filters(by_tags(labels))
        listed = await self.api.pages("describe_snapshots", "Snapshots", OwnerIds=["self"], Filters=wanted)
        ours = (each for each in listed if tags_of(each).get(Label.RESOURCE, "").startswith("images."))
        return [(made[1], each) for each in ours if (made := _MADE_FOR.match(each.get("Description", "")))]

    async def create(self, request: Request) -> Observed:
        tags = self.tags(request, {**request.labels, images.USER_TAG: request.resolved["user"]})
        made = await self.api.try_call(
            "create_image",
            ["InvalidAMIName.Duplicate"],
            InstanceId=request.spec["machine"],
            Name=request.name,
            TagSpecifications=[{"ResourceType": kind, "Tags": tags} for kind in ("image", "snapshot")],
        )
        if made is None:
            raise TransientError("an earlier call has made it")
        return Observed(made["ImageId"], Phase.PENDING, request.labels, message="it is pending")

    async def delete(self, observed: Observed) -> None:
        gone = [self.not_found, "InvalidAMIID.Unavailable"]
        await self.api.try_call("deregister_image", gone, ImageId=observed.id, DeleteAssociatedSnapshots=True)
        # That call succeeds even if it has deleted none of them.
        for image, snapshot in await self._snapshots({Label.TOKEN: observed.labels[Label.TOKEN]}):
            if image == observed.id:
                await self.delete_snapshot(snapshot["SnapshotId"])
