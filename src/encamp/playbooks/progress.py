"""Which of a package's steps each machine has been through. It is stored as it stands, after every step."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

_BEGUN = ""
_UNDOES = {"Stop": ("Start",), "Uninstall": ("Install", "Configure", "Integrity"), "Delete": ("Create",)}


class Progress:
    """A finished step has a mark, and is due again when its mark differs."""

    def __init__(self, stored: dict[str, Any]) -> None:
        self._machines: dict[str, dict[str, Any]] = stored.setdefault("machines", {})

    @property
    def ids(self) -> dict[str, str | None]:
        return {name: machine["id"] for name, machine in self._machines.items()}

    def enrol(self, ids: Mapping[str, str | None]) -> None:
        """A machine that has been replaced starts again."""
        for name, machine_id in ids.items():
            if name not in self._machines or self._machines[name]["id"] != machine_id:
                self._machines[name] = {"id": machine_id, "steps": {}}

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            del self._machines[name]

    def due(self, step: str, mark: str, names: Iterable[str]) -> list[str]:
        return [name for name in names if self._machines[name]["steps"].get(step) != mark]

    def begin(self, step: str, names: Iterable[str]) -> None:
        """Notes that a step has begun. From now on there may be something to undo, even if the step fails."""
        self.finish(step, _BEGUN, names)

    def finish(self, step: str, mark: str, names: Iterable[str]) -> None:
        for name in names:
            self._machines[name]["steps"][step] = mark

    def has_finished(self, step: str, name: str) -> bool:
        return name in self._machines and bool(self._machines[name]["steps"].get(step))

    def to_undo(self, step: str, names: Iterable[str]) -> list[str]:
        """Returns the machines on which `step`, one of the way down, has something to undo."""
        return [name for name in names if name in self._machines and _UNDOES[step][0] in self._machines[name]["steps"]]

    def begin_undoing(self, step: str, names: Iterable[str]) -> None:
        """What is half undone counts as unfinished, so the next `up` does it again."""
        self.begin(_UNDOES[step][0], names)

    def finish_undoing(self, step: str, names: Iterable[str]) -> None:
        for name in names:
            for undone in _UNDOES[step]:
                self._machines[name]["steps"].pop(undone, None)
