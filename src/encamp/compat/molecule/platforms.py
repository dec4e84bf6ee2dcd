"""Molecule's `platforms` as machines."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from encamp.errors import InputError, Problem
from encamp.text import label_value

_MOLECULES_OWN = ("name", "groups", "children")
_PLACING = ("provider", "image", "address", "where", "booking")  # with none of these, a machine is `local`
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
    "box": "write `image`, with a cloud image's file in place of the box",
    "exposed_ports": "remove it; machines on one network reach all of each other's ports",
    "pull": "remove it; an image is pulled when it is absent",
    "registry": "remove it; put the registry in `image`, and log in with `podman login`",
    "tty": "remove it; a login gets a terminal anyway",
    "docker_host": "remove it; the provider's `socket` or $CONTAINER_HOST says which Podman is used",
    "rootless": "remove it; the provider's `socket` or $CONTAINER_HOST says which Podman is used",
    "security_opts": "write `podman: {security_options: ...}`",
    "dns_servers": "write `podman: {dns: ...}`",
    "etc_hosts": "write `podman: {extra_hosts: [NAME:IP]}`",
    **{
        key: f"move it under `podman`, as in `podman: {{{key}: ...}}`"
        for key in ("privileged", "capabilities", "tmpfs", "devices", "sysctls", "shm_size", "systemd")
    },
}


def machine_name(platform: str) -> str:
    """A platform's name without a parallel run's suffix, since such a run has an environment of its own."""
    return label_value(_PARALLEL_SUFFIX.sub("", platform))


def machines(platforms: Sequence[Mapping[str, Any]], file: str) -> dict[str, dict[str, Any]]:
    """The platforms as machines, by name. Raises InputError, with problems in `file`, for what cannot be one."""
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
            problems += [f"platform {name}.volumes: {fix}" for fix in map(_fix_for_volume, machine["volumes"]) if fix]
            machine["volumes"] = [_volume(each) for each in machine["volumes"]]
    if problems:
        raise InputError(Problem(each, file) for each in problems)
    return found


def refuse_local_by_default(document: Mapping[str, Any], file: str) -> None:
    """Refuses a platform that is this computer only for want of a provider, since the role would change it."""
    written = document.get("defaults")
    defaults = written if isinstance(written, dict) else {}
    if document.get("providers") or defaults.get("provider") or "image" in defaults:
        return
    fix = "has no provider; add one, such as `provider: podman`, or `provider: local` to run on this computer"
    bare = [name for name, machine in document["machines"].items() if not any(map(machine.get, _PLACING))]
    if bare:
        raise InputError(Problem(f"platform {name} {fix}", file) for name in bare)


def _network(written: Mapping[str, Any]) -> dict[str, Any]:
    """A machine's network, from the mapping with a `name` that Molecule's schema wants."""
    ours = {"name": "network", "ipv4_address": "address"}
    return {ours.get(key, key): value for key, value in written.items()}


def _fix_for_volume(written: str) -> str | None:
    if written.startswith(("/", ".", "~")):
        return f"remove {written}, or move it to `podman.binds`"
    options = ":".join(written.split(":")[2:])
    return None if options in ("", "rw") else f"remove :{options} from {written}; a volume takes no mount options"


def _volume(written: str) -> dict[str, str]:
    """A machine's volume, from the text that Molecule's schema wants."""
    name, _, mount = written.removesuffix(":rw").partition(":")
    return {"volume": name, "mount": mount} if mount else {"volume": name}
