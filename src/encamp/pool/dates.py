"""Reads dates as people and spreadsheets write them."""

from __future__ import annotations

import functools
import re
from contextlib import suppress
from datetime import date, datetime

# Points put the day first in every country that uses them. Slashes and hyphens may put either first.
_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"),
)
_YEAR = re.compile(r"(?<![0-9])(19|2[01])[0-9]{2}(?![0-9])")
_MIDNIGHT = re.compile(r"[T ]0?0:00(:00)?$")  # which a spreadsheet adds to a day
_SORTS_AS_TEXT = re.compile(r"[0-9]{4}-[0-9]{2}(-[0-9]{2}([T ][0-9]{2}:.*)?)?")


@functools.lru_cache(maxsize=65536)
def readings(text: str) -> frozenset[date]:
    """The days that `text` can mean: none if it is no date, and two if it is one like 01/02/2024."""
    days = set()
    if _YEAR.search(text):
        for form in _FORMATS:
            with suppress(ValueError):
                days.add(datetime.strptime(_MIDNIGHT.sub("", text), form).date())
    return frozenset(days)


def sorts_as_text(text: str) -> bool:
    """Whether it is a month, day or time as ISO 8601 writes it. Those are in order even when they differ in length."""
    return bool(_SORTS_AS_TEXT.fullmatch(text))
