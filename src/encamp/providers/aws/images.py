"""Finds an image by id, name, tag or SSM parameter, and the instance type that it must suit."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NotRequired, TypedDict

from encamp.provider import Lookups, SettingError
from encamp.providers.aws.api import Api, Item, filters
from encamp.providers.aws.base import tags_of

_ID = re.compile(r"ami-[0-9a-f]+")
_NO_SUCH_IMAGE = ("InvalidAMIID.NotFound", "InvalidAMIID.Malformed", "InvalidAMIID.Unavailable")
_SEARCH_SECONDS = 600.0  # for all the pages of a search, which EC2 is slow at
_TRUSTED = ("self", "amazon")
USER_TAG = "encamp.user"  # on an image that Encamp has built, whose name tells nothing
# EC2 does not say whom an image lets in, but its name gives the distribution away.
_USERS = {"ubuntu": "ubuntu", "debian": "admin", "fedora-coreos": "core", "fedora": "fedora", "rocky": "rocky"}


class Image(TypedDict):
    id: str
    architecture: str
    root_device: str | None  # None unless it boots from EBS
    root_size: int  # GiB
    disks: list[str]  # the devices that are EBS volumes
    sizes: NotRequired[dict[str, int]]  # theirs, in GiB
    windows: bool
    user: str


async def resolve(api: Api, lookups: Lookups, name: str, size: str, owners: Sequence[str]) -> Image:
    architectures = await lookups.once(f"type {size}", lambda: _architectures(api, size))
    what = f"image for {','.join(architectures)} of {','.join(owners)}"
    image = await lookups.pin(what, name, lambda name: _find(api, name, architectures, owners), _SEARCH_SECONDS)
    if image["architecture"] not in architectures:
        runs = " or ".join(architectures)
        raise SettingError("size", f"{size} runs {runs}, and the image is for {image['architecture']}; change one")
    return image


async def _architectures(api: Api, size: str) -> list[str]:
    answer = await api.try_call("describe_instance_types", ["InvalidInstanceType"], InstanceTypes=[size])
    if not (answer and answer["InstanceTypes"]):
        raise SettingError("size", f"there is no instance type {size!r} in this region; write one such as t3.small")
    return sorted(answer["InstanceTypes"][0]["ProcessorInfo"]["SupportedArchitectures"])


async def _find(api: Api, name: str, architectures: Sequence[str], owners: Sequence[str]) -> Image:
    if name.startswith("ssm:"):
        name = await _parameter(api, name.removeprefix("ssm:"))
    if _ID.fullmatch(name):
        answer = await api.try_call("describe_images", _NO_SUCH_IMAGE, ImageIds=[name])
        found = [image for image in (answer["Images"] if answer else ()) if image["State"] == "available"]
        missing = f"there is no image {name} in this region; an image has another id in each"
    else:
        wanted = filters({**_filter(name), "state": "available", "architecture": architectures})
        # Anybody can publish an image under any name. Its tags, though, are those that this account gave it.
        owners = owners or (() if name.startswith("tag:") else _TRUSTED)
        found = await api.pages("describe_images", "Images", Owners=list(owners) or None, Filters=wanted)
        missing = f"no image matches {name!r} for {' or '.join(architectures)}; check it"
        if owners:
            missing += f", or name its owner in `aws.image_owners` if that is not {' or '.join(owners)}"
    if not found:
        raise SettingError("image", missing)
    return _summary(max(found, key=lambda image: (image.get("CreationDate", ""), image["ImageId"])))


def _filter(name: str) -> dict[str, str]:
    if not name.startswith("tag:"):
        return {"name": name}
    key, _, value = name.partition("=")
    if key == "tag:" or not value:
        raise SettingError("image", f"{name!r} names no tag; write tag:KEY=VALUE")
    return {key: value}


async def _parameter(api: Api, path: str) -> str:
    answer = await api.try_call("get_parameter", ["ParameterNotFound", "ValidationException"], service="ssm", Name=path)
    if answer is None:
        raise SettingError("image", f"there is no SSM parameter {path!r} in this region; check its path")
    value = str(answer["Parameter"]["Value"])
    if not _ID.fullmatch(value):
        raise SettingError("image", f"the SSM parameter {path!r} holds no image id; name one that does")
    return value


def _summary(image: Item) -> Image:
    root, name = image.get("RootDeviceName"), image.get("Name", "").lower()
    disks = {disk["DeviceName"]: disk.get("Ebs", {}) for disk in image.get("BlockDeviceMappings", ())}
    windows = image.get("Platform", "").lower() == "windows"
    usual = "Administrator" if windows else next((_USERS[word] for word in _USERS if word in name), "ec2-user")
    return {
        "id": image["ImageId"],
        "architecture": image["Architecture"],
        "root_device": root if image.get("RootDeviceType") == "ebs" else None,
        "root_size": disks.get(root, {}).get("VolumeSize", 0),
        "disks": [device for device, disk in disks.items() if disk],
        "sizes": {device: disk["VolumeSize"] for device, disk in disks.items() if disk.get("VolumeSize")},
        "windows": windows,
        "user": tags_of(image).get(USER_TAG, usual),
    }
