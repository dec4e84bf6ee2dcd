"""From a machine's spec to the body of Nova's create call."""

from __future__ import annotations

import asyncio
import base64
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from encamp.provider import Label, Lookups, Request, SettingError, is_pending, suggest
from encamp.providers.openstack import images, labels, placement, quota, reach, security_group
from encamp.providers.openstack.api import Api
from encamp.providers.openstack.base import without_none
from encamp.providers.openstack.options import MachineOptions
from encamp.providers.openstack.server_spec import ServerSpec

if TYPE_CHECKING:
    from encamp.providers.openstack import OpenStackProvider

_MOST_USER_DATA = 49149  # bytes, which base64 makes Nova's 65535 characters
_REFUSES_NO_DISK, _TAKES_HOSTNAME, _TAKES_DOMAIN = 72, 90, 94  # microversions
_USUAL_ROOT = 20  # GiB


def tags(wanted: Mapping[str, str]) -> list[str]:
    """The tags that stand for these labels, as Nova filters by no metadata. A tag is too short for the others."""
    return ["encamp", *labels.as_tags({name: wanted[name] for name in (Label.STORE, Label.ID) if name in wanted})]


async def resolve(provider: OpenStackProvider, request: Request[ServerSpec], lookups: Lookups) -> dict[str, Any]:
    """Finds the machine's image, flavor, networks, zone and groups, and says what it takes of each quota."""
    api, spec = provider.api, request.spec
    length = len((spec["user_data"] or "").encode())
    if length > _MOST_USER_DATA:
        raise SettingError("user_data", f"is {length} bytes, and Nova takes {_MOST_USER_DATA}; move some to a playbook")
    found: list[Any] = await asyncio.gather(
        _image(api, lookups, spec),
        _nothing() if is_pending(spec["size"]) else images.flavor(api, lookups, spec["size"]),
        _interfaces(api, lookups, spec),
        _zone(api, lookups, spec),
        _groups(provider, lookups, spec),
        return_exceptions=True,  # so that the same fault is always the one reported
    )
    for each in found:
        if isinstance(each, BaseException):
            raise each
    image, flavor, wiring, zone, groups = found
    root = (spec["volumes"] or {}).get("size", 0)
    if request.notes:  # it is to be made
        await _check_room(api, spec, image, flavor)
        await reach.check(provider, request, lookups)
        if image.get("refuses_ed25519") and str(spec["ssh"]).startswith("ssh-ed25519"):
            fix = "if its login is refused, name an RSA key in `ssh.key`"
            lookups.warn(request, "image", f"FIPS images and CirrOS before 0.6 take no Ed25519 key; {fix}")
    needs = {
        "instances": 1,
        "cores": flavor.get("vcpus", 0),
        "MiB of RAM": flavor.get("ram", 0),
        "ports": sum("port" not in each for each in wiring["interfaces"]),
        "volumes": int(root > 0),
        "GiB of volumes": root,
        **quota.classes_in(flavor),
    }
    resolved = {"image": image, "flavor": flavor.get("id"), "zone": zone, "groups": groups, "needs": needs, **wiring}
    # With no router there may be no metadata service, and then only the drive can bring the key.
    return {**resolved, "config_drive": reach.is_cut_off(request, lookups)}


async def _image(api: Api, lookups: Lookups, spec: ServerSpec) -> dict[str, Any]:
    volume = (spec["volumes"] or {}).get("id")
    if volume and not is_pending(volume):
        return await images.in_volume(api, volume)
    return await images.image(api, lookups, spec["image"]) if spec["image"] and not is_pending(spec["image"]) else {}


async def _check_room(api: Api, spec: ServerSpec, image: Mapping[str, Any], flavor: Mapping[str, Any]) -> None:
    """Refuses a flavor or a root disk that the image does not fit, as Nova would once the networks were made."""
    if not flavor:
        return
    if flavor["ram"] < image.get("min_ram", 0):
        raise SettingError("size", f"it has {flavor['ram']}MiB, and the image needs {image['min_ram']}; take a larger")
    least = image.get("min_disk", 0)
    fix = f"`volumes: [{{size: {max(least, _USUAL_ROOT)}GiB, boot: true}}]`"
    if spec["volumes"]:
        if spec["volumes"].get("size", least) < least:
            raise SettingError("volumes", f"the image needs a root disk of at least {least}GiB")
    elif flavor.get("disk") == 0:
        is_allowed = "admin" in (await api.identity()).roles or await api.nova.microversion() < _REFUSES_NO_DISK
        if not is_allowed:
            raise SettingError("size", f"the flavor has no disk, so Nova boots it only from a volume; add {fix}")
    elif flavor.get("disk", least) < least:
        raise SettingError(
            "size", f"its disk has {flavor['disk']}GiB, and the image needs {least}; take a larger, or {fix}"
        )


async def _nothing() -> dict[str, Any]:
    return {}


async def _groups(provider: OpenStackProvider, lookups: Lookups, spec: ServerSpec) -> list[str]:
    names = provider.options.default_groups
    if names == ("default",) and not spec["security_groups"]:
        return []  # left to itself Nova applies `default`, and passes it over on a network that takes no groups
    return await security_group.default_groups(provider.api, lookups, names)


async def _interfaces(api: Api, lookups: Lookups, spec: ServerSpec) -> dict[str, Any]:
    interfaces, name, management = list(spec["boot_order"]), spec["management_network"], None
    if name:
        declared = next((each for each in interfaces if each["as"] == name and "network" in each), None)
        management = (
            {"id": declared["network"], "name": name} if declared else await placement.named(api, lookups, name)
        )
        if not any(management["id"] in (each.get("network"), each.get("on")) for each in interfaces):
            interfaces.insert(0, {"as": name, "network": management["id"], "address": None})
    elif not interfaces:
        only = await placement.only_network(api, lookups)
        interfaces.append({"as": only["name"], "network": only["id"], "address": None})
    offers = [[] if "port" in each else await placement.offers(api, lookups, each) for each in interfaces]
    return {"interfaces": interfaces, "offers": offers, "management": management}


async def _zone(api: Api, lookups: Lookups, spec: ServerSpec) -> str | None:
    wanted, of_volume = spec["openstack"].get("availability_zone"), (spec["volumes"] or {}).get("zone")
    if spec["booking"] or is_pending(wanted) or not (wanted or of_volume):
        return None
    answer = await lookups.once("zones", lambda: api.nova.call("GET", "/os-availability-zone"))
    zones = [each["zoneName"] for each in answer["availabilityZoneInfo"]]
    if wanted and wanted.partition(":")[0] not in ("", *zones):  # an administrator may write ZONE:HOST
        raise SettingError("openstack.availability_zone", f"there is no zone {wanted!r}; {suggest(wanted, zones)}")
    return wanted or (of_volume if of_volume in zones else None)


def body(request: Request[ServerSpec], microversion: int, data_volumes: Sequence[str]) -> dict[str, Any]:
    spec, resolved = request.spec, request.resolved
    options = MachineOptions.model_construct(**spec["openstack"])
    management = {f"management_network_{key}": value for key, value in (resolved["management"] or {}).items()}
    groups = dict.fromkeys([*resolved["groups"], *spec["security_groups"]])
    server = {
        "name": options.server_name or request.name,
        "hostname": None if options.server_name else _hostname(spec["hostname"] or "", microversion),
        "flavorRef": resolved["flavor"],
        "imageRef": None if spec["volumes"] else resolved["image"]["id"],
        "block_device_mapping_v2": _disks(request, data_volumes) if spec["volumes"] or data_volumes else None,
        "networks": [
            {"port": each["port"]}
            if "port" in each
            else without_none({"uuid": offered[0]["id"], "fixed_ip": each["address"]})
            for each, offered in zip(resolved["interfaces"], resolved["offers"], strict=True)
        ],
        "security_groups": [{"name": group} for group in groups] or None,
        "key_name": spec["key_name"],
        "user_data": base64.b64encode(spec["user_data"].encode()).decode() if spec["user_data"] else None,
        "config_drive": options.config_drive or resolved.get("config_drive") or None,
        "availability_zone": resolved["zone"],
        "metadata": {**management, **options.metadata, **request.labels},
        "tags": tags(request.labels),
    }
    hints = {**options.scheduler_hints, **without_none({"reservation": spec["booking"]})}
    return without_none({"server": without_none(server), "os:scheduler_hints": hints or None})


def _hostname(hostname: str, microversion: int) -> str | None:
    name = hostname if microversion >= _TAKES_DOMAIN else hostname.partition(".")[0]
    is_valid = re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]{0,61}[A-Za-z0-9]", name)
    return name if is_valid and microversion >= _TAKES_HOSTNAME else None


def _disks(request: Request[ServerSpec], data_volumes: Sequence[str]) -> list[dict[str, Any]]:
    root = request.spec["volumes"] or {}
    declared = {"source_type": "volume", "destination_type": "volume", "delete_on_termination": False}
    if "id" in root:
        first = {**declared, "uuid": root["id"]}
    else:
        first = {"source_type": "image", "uuid": request.resolved["image"]["id"], "delete_on_termination": True}
        first |= {"destination_type": "volume", "volume_size": root["size"]} if root else {"destination_type": "local"}
    return [{**first, "boot_index": 0}, *({**declared, "uuid": volume, "boot_index": -1} for volume in data_volumes)]
