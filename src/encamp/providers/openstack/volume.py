"""A Cinder volume, and its attachment to a server."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NotRequired, TypedDict

from encamp.provider import (
    Declared,
    Label,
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
    is_pending,
    suggest,
)
from encamp.providers.openstack import errors, images, labels
from encamp.providers.openstack.api import Api, Item
from encamp.providers.openstack.base import Expected, LinkSpec, NamedKind, ServerLink, without_none
from encamp.providers.openstack.collection import ApiCollection
from encamp.providers.openstack.errors import RefusalError
from encamp.providers.openstack.options import VolumeOptions

_WORKING = ("creating", "downloading", "extending", "reverting")
_ATTACHING = ("reserved", "attaching")
_SERIAL_LENGTH = 20  # what virtio and ATA keep
_ATTACHED_TO = "encamp.attached"  # the external server that we attached it to


class VolumeSpec(TypedDict):
    size: int  # GiB
    near: str | None  # the zone of its machine
    boot_image: NotRequired[str | None]  # a machine's own disk has neither this nor the next
    openstack: NotRequired[dict[str, Any]]  # VolumeOptions, where they differ from the defaults


class AttachmentSpec(LinkSpec):
    volume: str
    device: str | None


def gibibytes(size: int) -> int:
    return math.ceil(size / 2**30)


def _volumes(api: Api) -> ApiCollection:
    return ApiCollection(api.cinder, "volume", "/volumes/detail", "volumes")


async def _detach(api: Api, volume: str, server: str) -> None:
    # 400 and 409: the volume or the server is in the middle of something.
    await api.nova.try_call("DELETE", f"/servers/{server}/os-volume_attachments/{volume}", transient=[400, 409])


class CinderVolume(NamedKind):
    understands = frozenset({"size"})
    Options = VolumeOptions
    outputs = frozenset({"managed", "zone"})
    updatable = frozenset({"size", "boot_image", "near"})  # the last two matter only to a new one
    holds_data = relabels = True
    is_own: ClassVar[bool] = False

    @property
    def collection(self) -> ApiCollection:
        return _volumes(self.api)

    def expand(self, declared: Declared[Volume]) -> Iterable[Resource]:
        if not declared.settings.size:
            raise SettingError("size", "a Cinder volume needs one, such as 10GiB")
        user = declared.first_user
        boots = user and any(disk.boot and disk.volume == declared.name for disk in user.settings.volumes)
        spec: VolumeSpec = {
            "size": gibibytes(declared.settings.size),
            "boot_image": user.settings.image if user and boots else None,
            "near": getattr(user and user.options, "availability_zone", None),
            "openstack": declared.options.model_dump(exclude_defaults=True),
        }
        return [Resource(declared.key, "volume", spec)]

    async def resolve(self, request: Request[VolumeSpec], lookups: Lookups) -> Mapping[str, Any]:
        spec, options = request.spec, VolumeOptions.model_construct(**request.spec.get("openstack", {}))
        resolved: dict[str, Any] = {"needs": {"volumes": 1, "GiB of volumes": spec["size"]}}
        image = options.image or spec.get("boot_image")
        if image and not is_pending(image):
            resolved["image"] = (await images.image(self.api, lookups, image, "openstack.image"))["id"]
        if options.type and not is_pending(options.type):
            types = ApiCollection(self.api.cinder, "volume type", "/types", "volume_types", filters_by_name=False)
            found = await lookups.pin("volume type", options.type, lambda name: types.require(name, "openstack.type"))
            resolved["type"] = found["id"]
        answer = await lookups.once("volume zones", lambda: self.api.cinder.call("GET", "/os-availability-zone"))
        zones, zone = [each["zoneName"] for each in answer["availabilityZoneInfo"]], options.availability_zone
        if zone and zone not in zones and not is_pending(zone):
            message = f"there is no volume zone {zone!r}; {suggest(zone, zones)}"
            raise SettingError("openstack.availability_zone", message)
        return {**resolved, "zone": zone or (spec["near"] if spec["near"] in zones else None)}

    async def ours(self, query: Query) -> list[Item]:
        items = await self.collection.all(metadata=json.dumps(dict(query.labels)) if query.labels else None)
        return [item for item in items if item["metadata"].get(Label.RESOURCE, "").startswith("disks.") == self.is_own]

    async def translate(self, items: list[Item], expected: Expected[VolumeSpec], outputs: bool) -> Iterable[Observed]:
        found = []
        for item in items:
            failed = outputs and item["status"] == "error" and item["metadata"].get(Label.TOKEN) in expected
            each = _observed(item, await self._why_failed(item["id"]) if failed else "")
            found.append(dataclasses.replace(each, outputs={}) if self.is_own else each)
        return found

    async def _why_failed(self, volume: str) -> str:
        version = {"OpenStack-API-Version": "volume 3.5"}
        answer = await self.api.cinder.try_call(
            "GET", "/messages", None, (400, 403, 404, 406), query={"resource_uuid": volume}, headers=version
        )
        return "; ".join(dict.fromkeys(each["user_message"] for each in (answer or {}).get("messages", ())))

    async def create(self, request: Request[VolumeSpec]) -> Observed:
        resolved = request.resolved
        volume = {
            "name": request.name,
            "size": request.spec["size"],
            "metadata": dict(request.labels),
            "imageRef": resolved.get("image"),
            "volume_type": resolved.get("type"),
            "availability_zone": resolved["zone"],
        }
        return _observed((await self.api.cinder.call("POST", "/volumes", {"volume": without_none(volume)}))["volume"])

    async def update(self, request: Request[VolumeSpec], observed: Observed) -> None:
        path, size = f"/volumes/{observed.id}", request.spec["size"]
        if "labels" in request.changed:
            await self.api.cinder.call("POST", f"{path}/metadata", {"metadata": dict(request.labels)})
        volume = await self.collection.by_id(observed.id) if "size" in request.changed else None
        if volume and size < volume["size"]:
            raise PermanentError(f"it has {volume['size']}GiB and cannot shrink; undo the change, or use `--replace`")
        if volume and size > volume["size"] and volume["status"] != "extending":
            version = {"OpenStack-API-Version": "volume 3.42"}  # from which one in use can grow
            await self.api.cinder.call("POST", f"{path}/action", {"os-extend": {"new_size": size}}, headers=version)

    async def delete(self, observed: Observed) -> None:
        try:
            await self.api.cinder.try_call("DELETE", f"/volumes/{observed.id}")
        except RefusalError as error:
            volume = await self.collection.by_id(observed.id)
            if volume is None or volume["status"] == "deleting":
                return
            if error.status != 400 or volume["status"] == observed.raw == "available":
                raise
            # With no records, only the metadata tells that it was we who attached it to an external machine.
            if _ATTACHED_TO in volume["metadata"] and volume["status"] == "in-use":
                await _detach(self.api, observed.id, volume["metadata"][_ATTACHED_TO])
            users = "".join(f", on the server {each['server_id']}" for each in volume["attachments"])
            raise TransientError(f"it is {volume['status']}{users}", refused=True) from error


class Disk(CinderVolume):
    """A machine's own volume. It is one of the machine's parts, so any output would be laid over the machine's."""

    is_own = True
    ends_with_machine = True  # or rather after it, as its attachment does


def _observed(volume: Item, why: str = "") -> Observed:
    status, found = volume["status"], labels.among(volume["metadata"])
    if volume.get("source_volid") or volume.get("snapshot_id"):
        found = {}  # somebody's copy of ours, metadata and all
    if status in ("error", "error_deleting", "error_extending"):
        message = f"Cinder has it in {status}" + (f": {why}" if why else "")
        return Observed(volume["id"], Phase.FAILED, found, None, message, errors.as_no_capacity(message), status)
    phase = Phase.DELETING if status == "deleting" else Phase.PENDING if status in _WORKING else Phase.READY
    outputs = {"managed": True, "name": volume["name"], "zone": volume["availability_zone"] or ""}
    return Observed(volume["id"], phase, found, outputs, "" if phase == Phase.READY else f"it is {status}", raw=status)


class Attachment(ServerLink):
    updatable = frozenset({"device"})  # a disk in use keeps the one it has
    setting, missing = "volumes", "the volume {as} is not attached to the machine"

    async def links(self, requests: list[Request[AttachmentSpec]]) -> list[Observed]:
        volumes: dict[str, Item | None] = {volume["id"]: volume for volume in await _volumes(self.api).all()}
        for unlisted in {request.spec["volume"] for request in requests} - volumes.keys():
            volumes[unlisted] = await _volumes(self.api).by_id(unlisted)
        return list(filter(None, (_attachment(each, volumes[each.spec["volume"]]) for each in requests)))

    async def create(self, request: Request[AttachmentSpec]) -> Observed:
        spec = request.spec
        volume = await _volumes(self.api).by_id(spec["volume"])
        if volume is None:
            raise PermanentError(f"the volume {spec['as']} is gone")
        found = _attachment(request, volume)
        if found and found.phase == Phase.READY:
            return found
        if volume["status"] == "in-use" and not volume.get("multiattach"):
            users = ", ".join(each["server_id"] or "?" for each in volume["attachments"])
            fix = "detach it, or name another"
            raise PermanentError(f"the volume {spec['as']} is attached to the server {users}; {fix}")
        if volume["status"] not in ("available", "in-use"):
            raise TransientError(f"the volume {spec['as']} is {volume['status']}", refused=True)
        if not spec["managed"][0]:
            note = {"metadata": {_ATTACHED_TO: spec["server"]}}
            await self.api.cinder.call("POST", f"/volumes/{volume['id']}/metadata", note)
        body = {"volumeAttachment": without_none({"volumeId": volume["id"], "device": spec["device"]})}
        await self.api.nova.call("POST", f"/servers/{spec['server']}/os-volume_attachments", body, transient=[409])
        return Observed(_id(request), Phase.PENDING, request.labels, message="it is attaching")

    async def delete(self, observed: Observed) -> None:
        await _detach(self.api, *observed.id.split(":"))


def _id(request: Request[AttachmentSpec]) -> str:
    return f"{request.spec['volume']}:{request.spec['server']}"


def _paths(volume: str, device: str) -> list[str]:
    """Where the guest may find a volume, the likeliest first.

    Nova's `device` tells only the bus, since a guest numbers its disks as it meets them. The id is the disk's serial.
    """
    serial = volume[:_SERIAL_LENGTH]
    if device.startswith("/dev/xvd"):  # Xen gives the name that it is asked for
        return [device]
    if device.startswith("/dev/sd"):
        names = [
            f"scsi-0QEMU_QEMU_HARDDISK_{volume}",
            f"scsi-0QEMU_QEMU_HARDDISK_{serial}",
            f"ata-QEMU_HARDDISK_{serial}",
        ]
    else:
        names = [f"virtio-{serial}"]
    return [f"/dev/disk/by-id/{name}" for name in names]


def _attachment(request: Request[AttachmentSpec], volume: Item | None) -> Observed | None:
    if volume is None:
        return None
    status, links = volume["status"], volume["attachments"]
    ours = next((link for link in links if link["server_id"] == request.spec["server"]), None)
    if ours and status == "detaching" and len(links) == 1:
        return Observed(_id(request), Phase.DELETING, request.labels, message="it is detaching")
    if ours and (status not in _ATTACHING or len(links) > 1):
        name, paths = request.spec["as"], _paths(volume["id"], ours["device"] or "")
        outputs = {"devices": {name: paths[0]}, "device_candidates": {name: paths}}
        return Observed(_id(request), Phase.READY, request.labels, outputs)
    if status in _ATTACHING:  # until it is done, Cinder does not say to which server
        return Observed(_id(request), Phase.PENDING, request.labels, message="it is attaching")
    return None
