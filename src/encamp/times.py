"""Points in time as people write them. Whatever could mean two moments, or none, is refused."""

from __future__ import annotations

import math
import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from encamp.values import parse_duration

_FORMAT = "write 2030-01-02 09:00, with +01:00 or Europe/Prague after it if it is not local time"
_WRITTEN = re.compile(
    r"(?P<date>\d{4}[-/.]\d{1,2}[-/.]\d{1,2})"
    r"(?:[T ]+(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?"
    r"\s*(?P<half>[ap]m\b)?)?\s*(?P<zone>\S+)?",
    re.IGNORECASE | re.ASCII,
)


def parse_time(written: str, now: float) -> int:
    """Epoch seconds for `now`, `+2h`, `in 2h`, or a date and time. Raises ValueError, with the fix."""
    text = written.strip()
    if text.lower() == "now":
        return int(now)
    relative = re.fullmatch(r"(?:\+|in )(.+)", text, re.IGNORECASE)
    if relative:
        return math.ceil(now + parse_duration(relative[1]))
    if re.match(r"\d{1,2}[-/.] ?\d{1,2}[-/.] ?\d{2,4}", text):
        raise ValueError(f"{written!r} is ambiguous: its day and month could be either way round; {_FORMAT}")
    found = _WRITTEN.fullmatch(text)
    if not found:
        raise ValueError(f"{written!r} is not a time; {_FORMAT}")
    year, month, day = map(int, re.split("[-/.]", found["date"]))
    hour, minute, second = (int(found[part] or 0) for part in ("hour", "minute", "second"))
    try:
        if found["half"]:
            if not 1 <= hour <= 12:
                raise ValueError("am and pm go with hours from 1 to 12")
            hour = hour % 12 + (12 if found["half"].lower() == "pm" else 0)
        if not 1971 <= year <= 2200:
            raise ValueError("the year is not from 1971 to 2200")
        wall = datetime(year, month, day, hour, minute, second)
    except ValueError as error:
        raise ValueError(f"{written!r} is not a time ({error}); {_FORMAT}") from None
    return _in_zone(wall, found["zone"], written)


def _in_zone(wall: datetime, zone: str | None, written: str) -> int:
    offset = re.fullmatch(r"(?:UTC|GMT)?([-+])([01]?\d)(?::?([0-5]\d))?", zone or "", re.IGNORECASE)
    if offset:
        ahead = (int(offset[2]) * 3600 + int(offset[3] or 0) * 60) * (1 if offset[1] == "+" else -1)
        return int(wall.replace(tzinfo=UTC).timestamp()) - ahead
    if zone and zone.upper() in ("Z", "UTC", "GMT"):
        return int(wall.replace(tzinfo=UTC).timestamp())
    try:
        if zone and "/" not in zone:  # abbreviations such as CST and IST each name several zones
            raise ZoneInfoNotFoundError(zone)
        place = ZoneInfo(zone) if zone else None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{zone!r} in {written!r} is not a time zone that is clear; {_FORMAT}") from None
    first, second = (int(wall.replace(tzinfo=place, fold=fold).timestamp()) for fold in (0, 1))
    if first != second:
        what = "comes twice, as the clocks go back" if first < second else "never comes, as the clocks go forward"
        raise ValueError(f"{written!r} {what}; add its offset from UTC, such as +01:00")
    return first


def local(epoch: float) -> str:
    """A moment in this computer's zone, for people. `parse_time` reads it back."""
    moment = datetime.fromtimestamp(epoch).astimezone()
    return moment.isoformat(" ", "seconds" if moment.second else "minutes")
