"""What commands chose over the file. Each choice holds until the file changes what it overrode."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from encamp.errors import InputError
from encamp.records import Override
from encamp.spec.blueprint import Blueprint
from encamp.text import listed, suggest, timestamp


def resized(current: Sequence[int], staying: Sequence[int], count: int) -> list[int]:
    """The first `count` of `staying`, made up with new numbers."""
    # Never a number that is in use now: that would keep the very machine that was to go.
    free = sorted(set(range(1, count + len(current) + 1)).difference(current))
    return sorted([*staying, *free][:count])


class Overrides:
    """Entries are keyed `KIND NAME`, and hold the `value` chosen and the file's `basis` at the time."""

    def __init__(self, stored: Mapping[str, Override]) -> None:
        self._entries = {key: entry.copy() for key, entry in stored.items()}

    def stored(self) -> dict[str, Override]:
        return {key: entry.copy() for key, entry in self._entries.items()}

    def set(self, kind: str, name: str, value: Any, basis: Any = None) -> None:
        self._entries[f"{kind} {name}"] = {"value": value, "basis": basis}

    def drop(self, kind: str, name: str) -> None:
        self._entries.pop(f"{kind} {name}", None)

    def get(self, kind: str, name: str, basis: Any = None) -> Any:
        """The choice, or None. One whose basis has changed is dropped."""
        entry = self._entries.get(f"{kind} {name}")
        if entry and entry["basis"] != basis:
            self.drop(kind, name)
            return None
        return entry and entry["value"]

    def names(self, kind: str) -> list[str]:
        return [key.partition(" ")[2] for key in self._entries if key.startswith(f"{kind} ")]

    def variables(self, in_file: Mapping[str, Any]) -> dict[str, Any]:
        chosen = {name: self.get("var", name, in_file.get(name)) for name in self.names("var")}
        return {name: value for name, value in chosen.items() if value is not None}

    def choices(self, blueprint: Blueprint) -> dict[str, int]:
        """The fallbacks taken. Also drops every choice about something that the file no longer has."""
        for kind, known in (("fallback", blueprint.options), ("stop", blueprint.options), ("scale", blueprint.counts)):
            for name in self.names(kind):
                if name not in known:
                    self.drop(kind, name)
        chosen = {key: self.get("fallback", key, blueprint.fallback_basis(key)) for key in self.names("fallback")}
        return {key: choice for key, choice in chosen.items() if choice}

    def remember(self, blueprint: Blueprint, choices: Mapping[str, int]) -> None:
        for key, choice in choices.items():
            self.set("fallback", key, choice, blueprint.fallback_basis(key))

    def scale(self, blueprint: Blueprint, counts: Mapping[str, int], remove: Sequence[str]) -> None:
        for group in counts:
            if group not in blueprint.counts:
                raise InputError(f"{group!r} is no group with a `count`; {suggest(group, blueprint.counts)}")
        members = [f"{group}-{index}" for group in counts for index in blueprint.members[group]]
        for name in remove:
            if name not in members:
                raise InputError(f"--remove {name}: it is not in {listed(counts)}; {suggest(name, members)}")
        for group, count in counts.items():
            current = blueprint.members[group]
            staying = [index for index in current if f"{group}-{index}" not in remove]
            self.set("scale", group, resized(current, staying, count), blueprint.counts[group])

    def described(self) -> list[str]:
        lines = []
        for key, entry in self._entries.items():
            kind, _, name = key.partition(" ")
            value = entry["value"]
            if kind == "var":
                lines.append(f"--var {name}={value}")
            elif kind == "scale":
                if len(value) != entry["basis"]:
                    lines.append(f"scale {name}={len(value)} (the file says {entry['basis']})")
            elif kind == "stop":
                lines.append(f"stop {name.partition('.')[2]}")
            elif kind == "fallback":
                lines.append(f"fallback {value} for {name.partition('.')[2]}")
            else:
                lines.append(f"{value['by']}: ends at {timestamp(value['expires'])}")
        return lines
