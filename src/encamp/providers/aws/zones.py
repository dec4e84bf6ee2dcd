"""Availability zones."""

from __future__ import annotations

from encamp.provider import Lookups, SettingError, is_pending, suggest
from encamp.providers.aws.api import Api


async def choose(api: Api, lookups: Lookups, wanted: str | None) -> str:
    """The wanted zone, or else always the region's first, so that things made apart can meet on one machine."""
    zones = await lookups.once(
        "zones", lambda: api.describe("describe_availability_zones", "AvailabilityZones", {"state": "available"})
    )
    names = [zone["ZoneName"] for zone in zones]
    if wanted and not is_pending(wanted) and wanted not in names:
        raise SettingError("aws.zone", f"there is no zone {wanted!r} in this region; {suggest(wanted, names)}")
    # Not a local or a Wavelength zone, which may sort first.
    ordinary = [zone["ZoneName"] for zone in zones if zone.get("ZoneType") in (None, "availability-zone")]
    return wanted or str(min(ordinary))
