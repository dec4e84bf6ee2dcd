"""Labels as one line of text, for what takes only a name or a description when it is created."""

from __future__ import annotations

from collections.abc import Mapping

from encamp.provider import Label

_MARK = "encamp:"
_UNSET = "*"
# With no names, the longest values fit Neutron's 255 characters. The order is a stored format.
_ORDER = (Label.ENV, Label.RESOURCE, Label.OWNER, Label.ID, Label.STORE, Label.TOKEN, Label.EXPIRES, Label.RETAIN)


def to_text(labels: Mapping[str, str]) -> str:
    return " ".join([_MARK, *(labels.get(name, _UNSET) for name in _ORDER)])


def from_text(text: str | None) -> dict[str, str]:
    mark, *values = (text or "").split() or [""]
    if mark != _MARK or len(values) != len(_ORDER):
        return {}
    return {name: value for name, value in zip(_ORDER, values, strict=True) if value != _UNSET}


def among(metadata: Mapping[str, str] | None) -> dict[str, str]:
    return {name: value for name, value in (metadata or {}).items() if name in _ORDER}


def as_tags(labels: Mapping[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in labels.items()]
