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


def findings(spec: ContainerSpec, image: Mapping[str, Any]) -> dict[str, str]:
    """What to tell the user if the container ends (`entrypoint_hint`), or takes no login (`no_sshd`)."""
    has_own_entrypoint = spec.get("entrypoint") is not None
    entrypoint = spec["entrypoint"] if has_own_entrypoint else image.get("entrypoint") or []
    # As in Docker, an entrypoint of one's own also does away with the image's command.
    command = spec["command"] or ([] if spec.get("entrypoint") else image.get("command") or [])
    found = {}
    if entrypoint and not has_own_entrypoint:
        given = "`command` gives it arguments and does not replace it" if spec["command"] else "it must start sshd"
        fix = "to do without it, set `entrypoint: []` and a `command` that starts sshd"
        found["entrypoint_hint"] = f"The image's entrypoint is `{shlex.join(entrypoint)}`, and {given}; {fix}"
    program = [*entrypoint, *command]
    if _IDLE.fullmatch(" ".join(program)) and "setup" not in spec["podman"]:
        found["no_sshd"] = (
            f"it runs only `{shlex.join(program)}`, so no sshd will ever take a login; start sshd with its `command`, "
            "as in `/usr/sbin/sshd -D`, or with `podman: {setup: [...]}`"
        )
    return found
