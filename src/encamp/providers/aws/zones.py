"""Availability zones."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from encamp.provider import Lookups, Request, SettingError, is_pending, reference, suggest
from encamp.providers.aws.api import Api, filters


async def choose(api: Api, lookups: Lookups, wanted: str | None) -> str:
    """The wanted zone, or else the region's first, which `place` may overrule."""
    types = await _types(api, lookups)
    if wanted and not is_pending(wanted) and wanted not in types:
        raise SettingError("aws.zone", f"there is no zone {wanted!r} in this region; {suggest(wanted, types)}")
    return wanted or _ordinary(types)[0]


async def place(api: Api, requests: Sequence[Request], lookups: Lookups) -> dict[str, dict[str, Any]]:
    """Gives one zone to all networks and volumes that name none, so that any of them can meet on a machine.

    It is that of the environment's earlier ones, or else the first that offers the most of their machines' types.
    """
    free = [request.key for request in requests if _goes_anywhere(request.kind, request.spec)]
    if not free:
        return {}
    held = (each.resolved.get("zone") for each in lookups.held if _goes_anywhere(each.kind, each.spec))
    zone = next(filter(None, held), None)
    if zone is None:
        sizes = {each.spec["size"] for each in requests if each.kind == "machine" and _follows(each, free)}
        offered = await _offerings(api, lookups, sorted(sizes)) if sizes else Counter()
        zone = max(_ordinary(await _types(api, lookups)), key=lambda name: offered[name])
    return {key: {"zone": zone} for key in free}


def _goes_anywhere(kind: str, spec: Mapping[str, Any]) -> bool:
    return kind in ("network", "volume") and not (spec.get("zone") or spec.get("near"))


def _follows(machine: Request, keys: Sequence[str]) -> bool:
    """Whether a machine's zone is that of one of these."""
    on_one = any(f"networks.{name}" in keys for name in machine.notes["networks"])
    return on_one or any(machine.spec["near"] == reference(key, "zone") for key in keys)


async def _offerings(api: Api, lookups: Lookups, sizes: list[str]) -> Counter[str]:
    """How many of these instance types each zone offers."""
    listing = ("describe_instance_type_offerings", "InstanceTypeOfferings")
    wanted: dict[str, Any] = {"LocationType": "availability-zone", "Filters": filters({"instance-type": sizes})}
    found = await lookups.once(f"offerings of {sizes}", lambda: api.pages(*listing, **wanted))
    return Counter(each["Location"] for each in found)


async def _types(api: Api, lookups: Lookups) -> dict[str, str | None]:
    zones = await lookups.once(
        "zones", lambda: api.describe("describe_availability_zones", "AvailabilityZones", {"state": "available"})
    )
    return {zone["ZoneName"]: zone.get("ZoneType") for zone in zones}


def _ordinary(types: Mapping[str, str | None]) -> list[str]:
    """Lists the availability zones, without the local and Wavelength zones, which may sort first."""
    return sorted(name for name, kind in types.items() if kind in (None, "availability-zone"))
