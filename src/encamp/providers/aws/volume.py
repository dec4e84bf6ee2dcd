"""EBS volumes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from encamp.provider import Declared, Lookups, Observed, Phase, Request, Resource, SettingError, Volume
from encamp.providers.aws import placing, zones
from encamp.providers.aws.api import Item
from encamp.providers.aws.options import MachineOptions, VolumeOptions
from encamp.providers.aws.tagged import Tagged, tags_of

_PHASES = {"available": Phase.READY, "in-use": Phase.READY, "deleting": Phase.DELETING, "error": Phase.FAILED}
NOT_ATTACHED = ("InvalidVolume.NotFound", "InvalidAttachment.NotFound", "InvalidInstanceID.NotFound", "IncorrectState")


def gibibytes(size: int) -> int:
    return math.ceil(size / 2**30)


class EbsVolume(Tagged):
    understands = frozenset({"size"})
    Options = VolumeOptions
    outputs = frozenset({"zone"})
    updatable = frozenset({"tags", "near"})  # `near` only places a new one
    idempotent = True
    resource_type = "volume"
    listing = ("describe_volumes", "Volumes")
    id_filter = ("vol-", "volume-id")
    not_found = "InvalidVolume.NotFound"

    def expand(self, declared: Declared[Volume]) -> Iterable[Resource]:
        if not declared.settings.size:
            raise SettingError("size", "an EBS volume needs one, such as 10GiB")
        user, options = declared.first_user, declared.options
        near = placing.beside(user.settings.networks, "zone") if user else {}
        if user and isinstance(user.options, MachineOptions) and user.options.zone:
            near = {"zone": user.options.zone}
        elif user and user.settings.external is True:
            near = {"machine": user.settings.name or user.name}
        spec = {"size": gibibytes(declared.settings.size), "near": near, **options.model_dump()}
        return [Resource(declared.key, "volume", spec)]

    async def resolve(self, request: Request, lookups: Lookups) -> Mapping[str, Any]:
        zone = request.spec["zone"] or await placing.locate(self.provider, lookups, request.spec["near"], "zone")
        return {"zone": await zones.choose(self.api, lookups, zone)}

    def read(self, item: Item, request: Request | None) -> Observed | None:
        if item["State"] == "deleted":
            return None
        phase, outputs = _PHASES.get(item["State"], Phase.PENDING), {"zone": item["AvailabilityZone"]}
        return Observed(item["VolumeId"], phase, tags_of(item), outputs, raw=item.get("Attachments", ()))

    async def create(self, request: Request) -> Observed:
        made = await self.api.call(
            "create_volume",
            ClientToken=request.token,
            AvailabilityZone=request.resolved["zone"],
            Size=request.spec["size"],
            VolumeType=request.spec["type"],
            TagSpecifications=self.tagging(request),
        )
        return Observed(made["VolumeId"], Phase.PENDING, request.labels)

    async def delete(self, observed: Observed) -> None:
        # With no records, nothing else knows of its link to an external machine.
        for link in observed.raw or ():
            await self.api.attempt("detach_volume", NOT_ATTACHED, VolumeId=observed.id, InstanceId=link["InstanceId"])
        busy = ["VolumeInUse", "IncorrectState"]  # it is still being detached, or made
        await self.api.attempt("delete_volume", [self.not_found], passing=busy, VolumeId=observed.id)
