"""Molecule's `platforms` as machines."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from encamp.errors import InputError, Problem
from encamp.text import label_value

_MOLECULES_OWN = ("name", "groups", "children")
_PARALLEL_SUFFIX = re.compile(r"-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
# What people who come from the Docker and Podman drivers still have in their platforms.
_INSTEAD = {
    "count": "list each platform, since Molecule's inventory has one host for each",
    "pre_build_image": "remove it; an image is used as it is",
    "override_command": "remove it; the image's command runs unless you give `command`",
    "cgroupns_mode": "remove it; Podman sets the cgroups up for systemd by itself",
    "dockerfile": "declare it under `images` in `driver.options.file`, with `containerfile`",
    "env": "write `environment`",
    "published_ports": "write `ports`",
    **{
        key: f"move it under `podman`, as in `podman: {{{key}: ...}}`"
        for key in ("privileged", "capabilities", "tmpfs")
    },
}


def machine_name(platform: str) -> str:
    """A parallel run has an environment of its own, so its machines need no suffix."""
    return label_value(_PARALLEL_SUFFIX.sub("", platform))


def machines(platforms: Sequence[Mapping[str, Any]], file: str) -> dict[str, dict[str, Any]]:
    """Raises InputError, with problems in `file`, for what cannot be a machine."""
    found: dict[str, dict[str, Any]] = {}
    problems = [] if platforms else ["there are no `platforms`; add one, such as {name: one, provider: podman}"]
    for platform in platforms:
        name = machine_name(platform["name"])
        if name in found:
            problems.append(f"two platforms are called {name}; rename one")
        problems += [f"platform {name}.{key}: {_INSTEAD[key]}" for key in platform if key in _INSTEAD]
        # `${COMMAND:-""}` is the usual way to leave a key out.
        machine = found[name] = {k: v for k, v in platform.items() if k not in _MOLECULES_OWN and v != ""}
        if "networks" in machine:
            machine["networks"] = [_network(each) for each in machine["networks"]]
        if "volumes" in machine:
            binds = [each for each in machine["volumes"] if each.startswith(("/", ".", "~"))]
            problems += [f"platform {name}.volumes: remove {each}, or move it to `podman.binds`" for each in binds]
            machine["volumes"] = [_volume(each) for each in machine["volumes"]]
    if problems:
        raise InputError(Problem(each, file) for each in problems)
    return found


def _network(written: Mapping[str, Any]) -> dict[str, Any]:
    """Molecule's schema wants a mapping with a `name`."""
    ours = {"name": "network", "ipv4_address": "address"}
    return {ours.get(key, key): value for key, value in written.items()}


def _volume(written: str) -> dict[str, str]:
    """Molecule's schema wants text."""
    name, _, mount = written.partition(":")
    return {"volume": name, "mount": mount} if mount else {"volume": name}
