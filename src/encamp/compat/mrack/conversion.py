"""`mrack convert`: a job as an encamp.yaml to keep."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from encamp.compat.mrack.job import Job
from encamp.compat.mrack.translation import Translation
from encamp.outputs.dumping import dump


def converted(job: Job, folder: Path, say: Callable[[str], None]) -> str:
    """The text of the file, which will be in `folder`."""
    translation = Translation(job)
    document = translation.document(job.hosts)
    for warning in translation.warnings:
        say(f"warning: {warning}")
    machines = document.pop("machines")
    for machine in machines.values():
        _make_relative(machine, folder)
    defaults = _take_shared(list(machines.values())) if len(machines) > 1 else {}
    return dump({**document, **({"defaults": defaults} if defaults else {}), "machines": machines})


def _make_relative(machine: dict[str, Any], folder: Path) -> None:
    """Makes the paths within the folder relative, so that the file works in any checkout."""

    def relative(text: str) -> str:
        return re.sub(rf"^(seccomp=)?{re.escape(str(folder))}(?=[/:])", r"\1.", text)

    if machine["provider"] == "virt":
        machine["image"] = relative(machine["image"])
    if "key" in machine.get("ssh", {}):
        machine["ssh"]["key"] = relative(machine["ssh"]["key"])
    for name in machine.get("podman", {}).keys() & {"binds", "security_options"}:
        machine["podman"][name] = list(map(relative, machine["podman"][name]))


def _take_shared(levels: list[dict[str, Any]], *, inner: bool = False) -> dict[str, Any]:
    """Removes and returns what all have in common. Defaults merge one level deep, so this goes no deeper."""
    shared = {}
    for key, value in list(levels[0].items()):
        if all(key in level and repr(level[key]) == repr(value) for level in levels):
            shared[key] = value
            for level in levels:
                del level[key]
        elif not inner and all(isinstance(level.get(key), dict) for level in levels):
            common = _take_shared([level[key] for level in levels], inner=True)
            if common:
                shared[key] = common
    return shared
