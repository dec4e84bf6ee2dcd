"""EBS volumes, and their attachments to machines."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NotRequired, TypedDict

from encamp.provider import (
    Declared,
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
)
from encamp.providers.aws import devices, placement, zones
from encamp.providers.aws.api import Item
from encamp.providers.aws.base import AwsKind, TaggedKind, TaggedSpec, tags_of
from encamp.providers.aws.errors import RefusalError
from encamp.providers.aws.options import MachineOptions, VolumeOptions

DEVICES = tuple(f"/dev/sd{letter}" for letter in "fghijklmnopqrstuvwxyz")
_LEAST_HARD_DISK = 125  # GiB
_PHASES = {"available": Phase.READY, "in-use": Phase.READY, "deleting": Phase.DELETING, "error": Phase.FAILED}
_LINK_PHASES = {"attached": Phase.READY, "busy": Phase.READY, "attaching": Phase.PENDING, "detaching": Phase.DELETING}
NOT_ATTACHED = ("InvalidVolume.NotFound", "InvalidAttachment.NotFound", "InvalidInstanceID.NotFound", "IncorrectState")


class VolumeSpec(TaggedSpec):
    size: int  # GiB
    near: dict[str, str]  # for placement.locate
    zone: str | None
    type: str
    iops: NotRequired[int | None]


class AttachmentSpec(TypedDict):
    volume: str
    machine: str
    zones: list[str]  # of those two
    device: str | None
    position: int  # among the machine's disks


def gibibytes(size: int) -> int:
    return math.ceil(size / 2**30)


class EbsVolume(TaggedKind):
    understands = frozenset({"size"})
    Options = VolumeOptions
    outputs = frozenset({"zone"})
    updatable = frozenset({"tags", "near"})  # `near` only places a new one
    holds_data = idempotent = True
    resource_type = "volume"
    listing = ("describe_volumes", "Volumes")
    id_filter = ("vol-", "volume-id")
    not_found = "InvalidVolume.NotFound"

    def expand(self, declared: Declared[Volume]) -> Iterable[Resource]:
        if not declared.settings.size:
            raise SettingError("size", "an EBS volume needs one, such as 10GiB")
        user, options = declared.first_user, declared.options
        near = placement.locator(user.settings.networks, "zone") if user else {}
        if user and isinstance(user.options, MachineOptions) and user.options.zone:
            near = {"zone": user.options.zone}
        elif user and user.settings.external is True:
            near = {"machine": user.settings.name or user.name}
        size = gibibytes(declared.settings.size)
        spec = VolumeSpec(
            size=size, near=near, tags=options.tags, zone=options.zone, type=options.type, iops=options.iops
        )
        return [Resource(declared.key, "volume", spec)]

    async def resolve(self, request: Request[VolumeSpec], lookups: Lookups) -> Mapping[str, Any]:
        kind = request.spec["type"]
        if kind in ("io1", "io2") and not request.spec.get("iops"):
            raise SettingError("aws.type", f"{kind} needs `iops`; add one such as 3000")
        if kind in ("st1", "sc1") and request.spec["size"] < _LEAST_HARD_DISK:
            raise SettingError("size", f"{kind} takes at least {_LEAST_HARD_DISK}GiB")
        zone = request.spec["zone"] or await placement.locate(self.provider, lookups, request.spec["near"], "zone")
        return {"zone": await zones.choose(self.api, lookups, zone)}

    def observed(self, item: Item, request: Request[VolumeSpec] | None) -> Observed | None:
        if item["State"] == "deleted":
            return None
        phase, outputs = _PHASES.get(item["State"], Phase.PENDING), {"zone": item["AvailabilityZone"]}
        return Observed(item["VolumeId"], phase, tags_of(item), outputs, raw=item.get("Attachments", ()))

    async def create(self, request: Request[VolumeSpec]) -> Observed:
        made = await self.api.call(
            "create_volume",
            ClientToken=request.token,
            AvailabilityZone=request.resolved["zone"],
            Size=request.spec["size"],
            VolumeType=request.spec["type"],
            Iops=request.spec.get("iops"),
            TagSpecifications=self.tag_specifications(request),
        )
        return Observed(made["VolumeId"], Phase.PENDING, request.labels)

    async def delete(self, observed: Observed) -> None:
        # With no records, nothing else knows of its link to an external machine.
        for link in observed.raw or ():
            await self.api.try_call("detach_volume", NOT_ATTACHED, VolumeId=observed.id, InstanceId=link["InstanceId"])
        busy = ["VolumeInUse", "IncorrectState"]  # it is still being detached, or made
        await self.api.try_call("delete_volume", [self.not_found], transient=busy, VolumeId=observed.id)


class Attachment(AwsKind):
    """A volume on a machine. It takes no tags, and is found on its volume."""

    updatable = frozenset({"position"})  # a disk in use keeps its device when the list around it changes
    ends_with_machine = True
    timeout = 180.0  # also how long a mounted volume holds up a command

    async def observe(self, query: Query) -> Iterable[Observed]:
        expected: Sequence[Request[AttachmentSpec]] = query.expected
        wanted = {request.spec["volume"] for request in expected}
        volumes = await self.api.describe_each(*EbsVolume.listing, "volume-id", wanted)
        links = {
            f"{volume['VolumeId']}:{link['InstanceId']}": link
            for volume in volumes
            for link in volume.get("Attachments", ())
            if link["State"] in _LINK_PHASES
        }
        attached = {link["InstanceId"] for link in links.values() if link["State"] == "attached" and query.outputs}
        reservations = await self.api.describe_each("describe_instances", "Reservations", "instance-id", attached)
        types = {each["InstanceId"]: each["InstanceType"] for one in reservations for each in one["Instances"]}
        return [_attachment(each, links[_id(each)], types) for each in expected if _id(each) in links]

    async def create(self, request: Request[AttachmentSpec]) -> Observed:
        spec = request.spec
        if spec["zones"][0] != spec["zones"][1]:
            raise PermanentError(
                f"the volume is in {spec['zones'][0]} and the machine in {spec['zones'][1]}; "
                "give both the same `aws: {zone: ...}`"
            )
        try:
            await self.api.call(
                "attach_volume",
                transient=["InvalidInstanceID.NotFound", EbsVolume.not_found, "IncorrectState"],
                VolumeId=spec["volume"],
                InstanceId=spec["machine"],
                Device=spec["device"] or await self._free_device(spec["machine"], spec["position"]),
            )
        except RefusalError as error:
            for found in await self.observe(Query({}, [request])):  # as after a restore, which attaches it itself
                if found.phase != Phase.DELETING:
                    return found
            if not spec["device"] and error.code == "InvalidParameterValue" and "already in use" in str(error):
                raise TransientError(str(error), refused=True) from error  # another volume was quicker
            raise
        return Observed(_id(request), Phase.PENDING, request.labels)

    async def _free_device(self, machine: str, position: int) -> str:
        volumes = await self.api.describe(*EbsVolume.listing, {"attachment.instance-id": machine})
        taken = {link["Device"][-1] for volume in volumes for link in volume["Attachments"]}
        for device in (*DEVICES[position:], *DEVICES[:position]):
            if device[-1] not in taken:
                return device
        raise PermanentError(f"the machine has no free device from {DEVICES[0]} to {DEVICES[-1]}; set `device`")

    async def update(self, request: Request[AttachmentSpec], observed: Observed) -> Observed:
        return observed

    async def delete(self, observed: Observed) -> None:
        await self._detach(observed, force=False)

    async def force_detach(self, observed: Observed) -> None:
        await self._detach(observed, force=True)

    async def _detach(self, observed: Observed, *, force: bool) -> None:
        volume, _, machine = observed.id.partition(":")
        await self.api.try_call("detach_volume", NOT_ATTACHED, VolumeId=volume, InstanceId=machine, Force=force)


def _attachment(request: Request[AttachmentSpec], link: Item, instance_types: Mapping[str, str]) -> Observed:
    state, outputs = link["State"], None
    if link["InstanceId"] in instance_types:
        name = request.key.partition(".")[2].rpartition("@")[0]
        path = devices.path(instance_types[link["InstanceId"]], request.spec["volume"], link["Device"])
        outputs = {"devices": {name: path}}
    # "busy" is a detach that the machine holds up, which it may do for ever.
    message = "the machine keeps the volume mounted; unmount it first" if state == "busy" else ""
    return Observed(_id(request), _LINK_PHASES[state], request.labels, outputs, message)


def _id(request: Request[AttachmentSpec]) -> str:
    return f"{request.spec['volume']}:{request.spec['machine']}"
