"""From records to hosts and their routes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from encamp.errors import PermanentError
from encamp.model import Host, Route
from encamp.records import Record, name_of
from encamp.service.workspace import Workspace
from encamp.ssh import bridge, keys
from encamp.ssh.openssh import quoted_path


def natural(key: str) -> list[Any]:
    """Sorts client-2 before client-10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", key))]


class Access:
    def __init__(self, records: Mapping[str, Record], workspace: Workspace) -> None:
        self._records, self._workspace = records, workspace

    def hosts(self) -> list[Host]:
        machines = [record for record in self._records.values() if record.kind == "machine"]
        return [self.host(record) for record in sorted(machines, key=lambda record: natural(record.key))]

    def host(self, record: Record) -> Host:
        name, profile, facts = record.key.partition(".")[2], record.profile or {}, record.facts
        return Host(
            name=name,
            hostname=profile.get("hostname", name),
            provider=name_of(record.site),
            route=self.route(record),
            id=record.id,
            groups=tuple(profile.get("groups", (name,))),
            role=profile.get("role"),
            domain=profile.get("domain"),
            os=profile.get("os"),
            addresses=facts.get("addresses", {}),
            variables={**facts.get("vars", {}), **profile.get("vars", {})},
            unprivileged=facts.get("unprivileged", False),
            disposable=facts.get("disposable", False) and not record.external,
        )

    def route(self, record: Record) -> Route | None:
        profile, facts = record.profile, record.facts
        if not profile or not facts.get("address"):
            return None
        ssh = profile["ssh"]
        options = dict(ssh.get("options", {}))
        given = {name.lower() for name in options}
        if record.external:
            options.update((name, value) for name, value in self._checking().items() if name.lower() not in given)
        password = profile.get("password")
        key = ssh.get("key") or (None if record.external else self._workspace.key_file(rsa=password == "generated"))
        if password == "generated":
            password = _decrypted(facts.get("encrypted_password"), key)
        if profile["connection"] == "winrm":
            user = facts["user"] or "Administrator"
            return Route(facts["address"], facts["port"], user, connection="winrm", password=password)
        if profile["connection"] == "exec":
            script = self._workspace.script(f"exec-{record.key}", bridge.ssh_lookalike(facts["exec"]))
            return Route(facts["address"], connection="exec", bridge=tuple(facts["exec"]), bridge_script=script)
        personal = record.external or "proxyjump" in given
        jump = self._jump(record, ssh.get("jump"))
        return Route(facts["address"], facts["port"], facts["user"], key, options, jump, "ssh", personal, password)

    def _jump(self, record: Record, jump: str | None) -> Route | None:
        if jump is None or f"machines.{jump}" == record.key:
            return None
        if machine := self._records.get(f"machines.{jump}"):
            return self.route(machine)
        # Not one of ours: the user's own SSH set-up says how to get in, beside the machine's key if it has one.
        user, _, place = jump.rpartition("@")
        address, _, port = place.rpartition(":") if re.fullmatch(r"([^:]+|\[.+\]):[0-9]+", place) else (place, "", "")
        key = (record.profile or {})["ssh"].get("key")
        return Route(address.strip("[]"), int(port or 22), user or None, key, self._checking(), personal=True)

    def _checking(self) -> dict[str, str]:
        """For hosts that live on, whose keys are worth checking. New keys go to our file, not the user's."""
        ours = quoted_path(str(self._workspace.ensure() / "known_hosts"))
        return {"StrictHostKeyChecking": "accept-new", "UserKnownHostsFile": f"{ours} ~/.ssh/known_hosts"}


def _decrypted(encrypted: str | None, key: str | None) -> str | None:
    """None where it cannot be had, since a status or a `down` must work all the same."""
    with suppress(OSError, PermanentError):
        return keys.decrypt_password(encrypted, Path(key).read_bytes()) if encrypted and key else None
    return None
