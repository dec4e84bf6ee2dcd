"""What a container starts, and what that means for logging in to it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from typing import Any

from encamp.providers.podman.specs import ContainerSpec

_SLEEP = r"(\S*/)?sleep \w+"
# The usual ways to keep a container alive for `podman exec`.
_IDLE = re.compile(
    rf"((\S*/)?(ba)?sh -c )?(exec )?({_SLEEP}|(\S*/)?tail -[fF] /dev/null|while (true|:); ?do {_SLEEP}; ?done)"
)
_SHELL = re.compile(r"(\S*/)?(ba|da|a)?sh")


def findings(spec: ContainerSpec, image: Mapping[str, Any]) -> dict[str, Any]:
    """What to tell the user if it ends (`entrypoint_hint`) or takes no login (`no_sshd`), and its `stop_seconds`."""
    has_own_entrypoint = spec.get("entrypoint") is not None
    entrypoint = spec["entrypoint"] if has_own_entrypoint else image.get("entrypoint") or []
    # As in Docker, an entrypoint of one's own also does away with the image's command.
    command = spec["command"] or ([] if spec.get("entrypoint") else image.get("command") or [])
    found: dict[str, Any] = {}
    by_exec = "connection" in spec
    duty = "keeps running" if by_exec else "starts sshd"
    if entrypoint and not has_own_entrypoint:
        given = (
            "`command` gives it arguments and does not replace it" if spec["command"] else f"it must be one that {duty}"
        )
        fix = f"to do without it, set `entrypoint: []` and a `command` that {duty}"
        found["entrypoint_hint"] = f"The image's entrypoint is `{shlex.join(entrypoint)}`, and {given}; {fix}"
    program = [*entrypoint, *command]
    idles = _IDLE.fullmatch(" ".join(program))
    # As a first process, these never hear that they are to stop. An entrypoint most likely becomes its command.
    if idles or (by_exec and _SHELL.fullmatch(" ".join(program))):
        found["stop_seconds"] = 0
    elif by_exec and _IDLE.fullmatch(" ".join(command)):
        found["stop_seconds"] = 1
    if idles and not by_exec and "setup" not in spec["podman"]:
        found["no_sshd"] = (
            f"it runs only `{shlex.join(program)}`, so no sshd will ever take a login; start sshd with its `command`, "
            "as in `/usr/sbin/sshd -D`, or with `podman: {setup: [...]}`; or set `connection: exec`"
        )
    return found
