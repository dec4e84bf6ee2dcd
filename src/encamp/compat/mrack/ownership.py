"""The owner and lifetime that clean-up jobs outside mrack look for on servers."""

from __future__ import annotations

import os
import re
import subprocess
from contextlib import suppress

from encamp.errors import InputError

_SECONDS_FOR_KLIST = 10


def labels(*, required: bool) -> dict[str, str]:
    owner = os.environ.get("MRACK_VM_OWNER") or _kerberos_user()
    lifetime = os.environ.get("MRACK_VM_LIFETIME", "")
    if lifetime and not re.fullmatch(r"[0-9]+", lifetime):
        raise InputError(f"MRACK_VM_LIFETIME must be a whole number, 0 or more, not {lifetime!r}")
    if not owner and (required or lifetime):
        asking = "require-owner" if required else "MRACK_VM_LIFETIME"
        raise InputError(f"{asking} needs an owner; set MRACK_VM_OWNER, or run kinit")
    return {name: value for name, value in (("owner", owner), ("lifetime", lifetime)) if value}


def _kerberos_user() -> str | None:
    with suppress(OSError, subprocess.TimeoutExpired):
        environ = {**os.environ, "LC_ALL": "C"}
        shown = subprocess.run(["klist"], capture_output=True, text=True, env=environ, timeout=_SECONDS_FOR_KLIST)
        principal = re.search(r"(?i)principal: ([^@\s]+)@", shown.stdout)
        if principal:
            return principal[1]
    return None
