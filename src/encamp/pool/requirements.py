"""What a booking asks of a host: a tree of comparisons, and how it is held against a host's properties."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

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


@functools.lru_cache(maxsize=65536)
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


@dataclass(frozen=True)
class Comparison:
    """A host without the property never matches, not even `!=`. Nor is a number more or less than a word."""

    name: str
    operator: str
    value: str
    quoted: bool = False  # equal only to the same text, so "8.10" is not 8.1

    @functools.cached_property
    def _unit(self) -> int:
        found = _UNIT_IN_NAME.search(self.name)
        return int(1024 ** " kmgt".index(found[1])) if found else 1

    def matches(self, properties: Properties) -> bool:
        if (actual := properties.get(self.name)) is None:
            return False
        compare = OPERATORS[self.operator]
        equality = self.operator in ("==", "!=")
        if self.quoted and equality:
            return compare(actual, self.value)
        left, right = _typed(actual, self._unit), _typed(self.value, self._unit)
        if isinstance(left, str) != isinstance(right, str) or isinstance(left, bool) != isinstance(right, bool):
            return self.operator == "!="
        return compare(left, right)

    def names(self) -> Iterator[str]:
        yield self.name


@dataclass(frozen=True)
class Not:
    inner: Requirement

    def matches(self, properties: Properties) -> bool:
        return not self.inner.matches(properties)

    def names(self) -> Iterator[str]:
        return self.inner.names()


@dataclass(frozen=True)
class Joined:
    """`and` or `or`. An `and` of nothing matches every host."""

    word: str
    parts: tuple[Requirement, ...]

    def matches(self, properties: Properties) -> bool:
        decisive = self.word == "or"
        for part in self.parts:
            if part.matches(properties) == decisive:
                return decisive
        return not decisive

    def names(self) -> Iterator[str]:
        return (name for part in self.parts for name in part.names())


Requirement = Comparison | Not | Joined
ANY_HOST = Joined("and", ())
