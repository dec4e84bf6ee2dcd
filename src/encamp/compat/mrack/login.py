"""The command that opens a shell on a host of the state file."""

from __future__ import annotations

import dataclasses
import shutil

from encamp.compat.mrack.job import Job
from encamp.compat.mrack.outputs import ActiveHost
from encamp.compat.mrack.state import Entry, raw
from encamp.errors import InputError


def command(job: Job, entry: Entry) -> tuple[list[str], dict[str, str]]:
    """The command's words, and the environment variables that it needs."""
    if entry["provider"] == "podman":
        return ["podman", "exec", "-ti", entry["host_id"], "bash"], {}
    host = next((host for host in job.hosts if host.name == entry["name"]), None)
    if host is None:
        raise InputError(f"the job metadata has no host {entry['name']}; name the file that has it with -m")
    made = ActiveHost(dataclasses.replace(host, provider=entry["provider"]), entry, "")
    key, check = made.host.key or raw(entry, "encamp").get("key"), made.host.check
    password = entry["password"] or (None if key else made.password)
    options = {**host.ssh_options, **({"Port": check["port"]} if check["enabled"] and check["port"] != 22 else {})}
    words = ["ssh", *(word for name, value in options.items() for word in ("-o", f"{name}={value}"))]
    if password:
        words += ["-o", "PasswordAuthentication=yes"]
    elif key:
        words += ["-o", "PasswordAuthentication=no", "-i", key]
    words += [*(["-l", str(made.user)] if made.user else []), "--", made.ip]
    if password and shutil.which("sshpass"):  # without it, ssh asks
        return ["sshpass", "-e", *words], {"SSHPASS": str(password)}
    return words, {}
