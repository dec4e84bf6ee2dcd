"""What a booking asks of a host: a tree of comparisons, and how it is held against a host's properties."""

from __future__ import annotations

import functools
import operator
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from encamp.pool import dates
from encamp.values import parse_size

OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")
_FLAGS = {"true": True, "yes": True, "false": False, "no": False}
_UNIT_IN_NAME = re.compile(r"_([kmgt])i?b$")

Properties = Mapping[str, str]


def _typed(text: str, unit: int) -> float | bool | str:
    """What text stands for. Sizes come out in `unit`s, so that `memory_mb >= 64GiB` means what it says."""
    if _NUMBER.fullmatch(text):
        return float(text) if "." in text or len(text) > 100 else int(text)
    if text.lower() in _FLAGS:
        return _FLAGS[text.lower()]
    try:
        return parse_size(text) / unit
    except ValueError:
        return text


@functools.lru_cache(maxsize=1024)
def amount(name: str, text: str) -> int:
    """A property's value as a whole number in the unit of its name, or 0 if it is no amount."""
    value = _typed(text, _unit_of(name))
    return int(value) if not isinstance(value, str | bool) and 0 < value < 2**62 else 0


def _unit_of(name: str) -> int:
    in_name = _UNIT_IN_NAME.search(name)
    return int(1024 ** " kmgt".index(in_name[1])) if in_name else 1


def _as_it_looks(text: str) -> str:
    """Text without the differences that nobody can see: the kind of a space, and how an accent is stored."""
    return text if text.isascii() else re.sub(r"\s", " ", unicodedata.normalize("NFC", text))


@dataclass(frozen=True)
class Comparison:
    """A host without the property never matches, not even `!=`. Nor is a number or a date more or less than a word."""

    name: str
    operator: str
    value: str
    quoted: bool = False  # equal only to the same text, so "8.10" is not 8.1

    def matches(self, properties: Properties) -> bool:
        actual = properties.get(self.name)
        return actual is not None and self._holds(actual) is True

    def doubt(self, properties: Properties) -> str | None:
        """Why there is no telling whether this host matches, or None if there is."""
        actual = properties.get(self.name)
        if actual is None or self._holds(actual) is not None:
            return None
        return (
            f"its {self.name} is {actual!r}, which cannot be compared with {self.value!r} as a date; "
            "write both with the year first, as in 2024-03-15"
        )

    def comparisons(self) -> Iterator[Comparison]:
        yield self

    @functools.cached_property
    def _holds(self) -> Callable[[str], bool | None]:
        """Remembers its answers, since a pool's many hosts have few different values."""
        return functools.lru_cache(maxsize=1024)(functools.partial(_holds, self))


def _holds(comparison: Comparison, actual: str) -> bool | None:
    """Whether a host's value passes. None where that depends on how a date is read."""
    compare, is_equality = OPERATORS[comparison.operator], comparison.operator in ("==", "!=")
    actual, wanted = _as_it_looks(actual), _as_it_looks(comparison.value)
    if is_equality and (comparison.quoted or actual == wanted):
        return compare(actual, wanted)
    actual_days, wanted_days = dates.readings(actual), dates.readings(wanted)
    if actual_days and wanted_days:
        answers = {compare(left, right) for left in actual_days for right in wanted_days}
        return answers.pop() if len(answers) == 1 else None
    if (actual_days or wanted_days) and not is_equality:
        if dates.sorts_as_text(actual) and dates.sorts_as_text(wanted):
            return compare(actual, wanted)
        # Digits may be a date that we cannot read, such as 15.03.24 or a spreadsheet's 45366.
        return None if re.search("[0-9]", wanted if actual_days else actual) else False
    unit = _unit_of(comparison.name)
    left, right = _typed(actual, unit), _typed(wanted, unit)
    if isinstance(left, str) != isinstance(right, str) or isinstance(left, bool) != isinstance(right, bool):
        return comparison.operator == "!="
    return compare(left, right)


@dataclass(frozen=True)
class Not:
    inner: Requirement

    def matches(self, properties: Properties) -> bool:
        return not self.inner.matches(properties)

    def comparisons(self) -> Iterator[Comparison]:
        return self.inner.comparisons()


@dataclass(frozen=True)
class Joined:
    """`and` or `or`. An `and` of nothing matches every host."""

    word: str
    parts: tuple[Requirement, ...]

    def matches(self, properties: Properties) -> bool:
        join = any if self.word == "or" else all
        return join(part.matches(properties) for part in self.parts)

    def comparisons(self) -> Iterator[Comparison]:
        return (comparison for part in self.parts for comparison in part.comparisons())


Requirement = Comparison | Not | Joined
ANY_HOST = Joined("and", ())
