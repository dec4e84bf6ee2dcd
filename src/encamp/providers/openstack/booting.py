"""From a machine's spec to the body of Nova's create call."""

from __future__ import annotations

import asyncio
import base64
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from encamp.provider import Label, Lookups, Request, SettingError, is_pending
from encamp.providers.openstack import images, labels, placing
from encamp.providers.openstack.api import Api
from encamp.providers.openstack.base import given
from encamp.providers.openstack.options import MachineOptions
from encamp.providers.openstack.security_group import default_groups
from encamp.text import suggest

if TYPE_CHECKING:
    from encamp.providers.openstack import OpenStackProvider

_MOST_USER_DATA = 49149  # bytes, which base64 makes Nova's 65535 characters
_TAKES_HOSTNAME, _TAKES_DOMAIN = 90, 94  # microversions
EVERYTHING = "encamp"


def tags(wanted: Mapping[str, str]) -> list[str]:
    """Nova filters by tags, and not by metadata. A tag is too short for the other labels."""
    return [EVERYTHING, *labels.as_tags({name: wanted[name] for name in (Label.STORE, Label.ID) if name in wanted})]


async def resolve(provider: OpenStackProvider, spec: Mapping[str, Any], lookups: Lookups) -> dict[str, Any]:
    api, size = provider.api, spec["size"]
    if (length := len((spec["user_data"] or "").encode())) > _MOST_USER_DATA:
        raise SettingError("user_data", f"is {length} bytes, and Nova takes {_MOST_USER_DATA}; move some to a playbook")
    found: list[Any] = await asyncio.gather(
        images.image(api, lookups, spec["image"]) if spec["image"] and not is_pending(spec["image"]) else _nothing(),
        _nothing() if is_pending(size) else images.flavor(api, lookups, size),
        _interfaces(api, lookups, spec),
        _zone(api, lookups, spec),
        _groups(provider, lookups, spec),
        return_exceptions=True,  # so that the same fault is always the one reported
    )
    for error in (each for each in found if isinstance(each, BaseException)):
        raise error
    image, flavor, wiring, zone, groups = found
    root = (spec["volumes"] or {}).get("size", 0)
    needs = {
        "instances": 1,
        "cores": flavor.get("vcpus", 0),
        "MiB of RAM": flavor.get("ram", 0),
        "ports": sum("port" not in each for each in wiring["interfaces"]),
        "volumes": int(root > 0),
        "GiB of volumes": root,
    }
    return {"image": image, "flavor": flavor.get("id"), "zone": zone, "groups": groups, "needs": needs, **wiring}


async def _nothing() -> dict[str, Any]:
    return {}


async def _groups(provider: OpenStackProvider, lookups: Lookups, spec: Mapping[str, Any]) -> list[str]:
    names = provider.options.default_groups
    # Left to itself Nova applies `default`, and passes it over on a network that takes no groups.
    return (
        []
        if names == ("default",) and not spec["security_groups"]
        else await default_groups(provider.api, lookups, names)
    )


async def _interfaces(api: Api, lookups: Lookups, spec: Mapping[str, Any]) -> dict[str, Any]:
    interfaces, name, management = list(spec["boot_order"]), spec["management_network"], None
    if name:
        declared = next((each for each in interfaces if each["as"] == name and "network" in each), None)
        management = {"id": declared["network"], "name": name} if declared else await placing.named(api, lookups, name)
        if not any(management["id"] in (each.get("network"), each.get("on")) for each in interfaces):
            interfaces.insert(0, {"as": name, "network": management["id"], "address": None})
    elif not interfaces:
        only = await placing.only_network(api, lookups)
        interfaces.append({"as": only["name"], "network": only["id"], "address": None})
    offers = [[] if "port" in each else await placing.offers(api, lookups, each) for each in interfaces]
    return {"interfaces": interfaces, "offers": offers, "management": management}


async def _zone(api: Api, lookups: Lookups, spec: Mapping[str, Any]) -> str | None:
    wanted, of_volume = spec["openstack"].get("availability_zone"), (spec["volumes"] or {}).get("zone")
    if spec["booking"] or is_pending(wanted) or not (wanted or of_volume):
        return None
    answer = await lookups.once("zones", lambda: api.nova.call("GET", "/os-availability-zone"))
    zones = [each["zoneName"] for each in answer["availabilityZoneInfo"]]
    if wanted and wanted.partition(":")[0] not in ("", *zones):  # an administrator may write ZONE:HOST
        raise SettingError("openstack.availability_zone", f"there is no zone {wanted!r}; {suggest(wanted, zones)}")
    return wanted or (of_volume if of_volume in zones else None)


def body(request: Request, microversion: int) -> dict[str, Any]:
    spec, resolved = request.spec, request.resolved
    options = MachineOptions.model_construct(**spec["openstack"])
    management = {f"management_network_{key}": value for key, value in (resolved["management"] or {}).items()}
    groups = dict.fromkeys([*resolved["groups"], *spec["security_groups"]])
    server = {
        "name": options.server_name or request.name,
        "hostname": None if options.server_name else _hostname(spec["hostname"], microversion),
        "flavorRef": resolved["flavor"],
        "imageRef": None if spec["volumes"] else resolved["image"]["id"],
        "block_device_mapping_v2": _root_disk(request),
        "networks": [
            {"port": each["port"]} if "port" in each else given({"uuid": offered[0]["id"], "fixed_ip": each["address"]})
            for each, offered in zip(resolved["interfaces"], resolved["offers"], strict=True)
        ],
        "security_groups": [{"name": group} for group in groups] or None,
        "key_name": spec["key_name"],
        "user_data": base64.b64encode(spec["user_data"].encode()).decode() if spec["user_data"] else None,
        "config_drive": options.config_drive or None,
        "availability_zone": resolved["zone"],
        "metadata": {**management, **options.metadata, **request.labels},
        "tags": tags(request.labels),
    }
    hints = {**options.scheduler_hints, **given({"reservation": spec["booking"]})}
    return given({"server": given(server), "os:scheduler_hints": hints or None})


def _hostname(hostname: str, microversion: int) -> str | None:
    name = hostname if microversion >= _TAKES_DOMAIN else hostname.partition(".")[0]
    return (
        name
        if microversion >= _TAKES_HOSTNAME and re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]{0,61}[A-Za-z0-9]", name)
        else None
    )


def _root_disk(request: Request) -> list[dict[str, Any]] | None:
    if not (root := request.spec["volumes"]):
        return None
    if "id" in root:
        source = {"source_type": "volume", "uuid": root["id"], "delete_on_termination": False}
    else:
        source = {
            "source_type": "image",
            "uuid": request.resolved["image"]["id"],
            "volume_size": root["size"],
            "delete_on_termination": True,
        }
    return [{"boot_index": 0, "destination_type": "volume", **source}]
