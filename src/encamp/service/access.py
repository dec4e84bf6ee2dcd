"""From records to hosts and their routes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from encamp.errors import PermanentError
from encamp.model import Host, Mirror, Route
from encamp.records import Record, name_of
from encamp.service.workspace import Workspace
from encamp.ssh import bridge
from encamp.ssh.openssh import quoted_path
from encamp.text import label_value

_JUMP_HOST = re.compile(r"(?:(?P<user>.*)@)?(?:(?P<address>[^:]+|\[.+\]):(?P<port>[0-9]+)|(?P<bare>.*))")


def natural(key: str) -> list[Any]:
    """A sort key that puts client-2 before client-10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", key))]


class Access:
    """Describes an environment's machines, and the way in to each."""

    def __init__(self, records: Mapping[str, Record], workspace: Workspace) -> None:
        self._records = records
        self.workspace = workspace

    def hosts(self) -> list[Host]:
        machines = [record for record in self._records.values() if record.kind == "machine"]
        return [self.host(record) for record in sorted(machines, key=lambda record: natural(record.key))]

    def host(self, record: Record) -> Host:
        name, facts = record.key.partition(".")[2], record.facts
        profile: Mapping[str, Any] = record.profile or {}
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
            sync=tuple(Mirror(each["source"], each["target"], (*each["exclude"],)) for each in profile.get("sync", ())),
        )

    def route(self, record: Record) -> Route | None:
        """The way in to a machine, or None until it has an address."""
        profile, facts = record.profile, record.facts
        if not profile or not facts.get("address"):
            return None
        if profile["connection"] == "exec":
            script = self.workspace.script(f"exec-{record.key}", bridge.ssh_lookalike(facts["exec"]))
            return Route(facts["address"], connection="exec", bridge=tuple(facts["exec"]), bridge_script=script)
        ssh, password = profile["ssh"], profile.get("password")
        key = ssh.get("key")
        if key is None and not record.external:
            key = self.workspace.key_file(rsa=password == "generated")
        if password == "generated":
            password = _decrypted(facts.get("encrypted_password"), key)
        if profile["connection"] == "winrm":
            user = facts["user"] or "Administrator"
            return Route(facts["address"], facts["port"], user, connection="winrm", password=password)
        options = self._options(record, ssh)
        return Route(
            facts["address"],
            facts["port"],
            facts["user"],
            key,
            options,
            jump=self._jump(record, ssh),
            personal=record.external or "proxyjump" in map(str.lower, options),
            password=password,
            port_given="port" in ssh,
        )

    def _options(self, record: Record, ssh: Mapping[str, Any]) -> dict[str, str]:
        options = dict(ssh.get("options", {}))
        if record.external:
            ours = self._host_key_checking()
            if ssh.get("jump") and self._shares_its_address(record):
                ours["HostKeyAlias"] = label_value(f"{record.key}-via-{ssh['jump']}")
            given = {name.lower() for name in options}
            options.update((name, value) for name, value in ours.items() if name.lower() not in given)
        return options

    def _shares_its_address(self, record: Record) -> bool:
        """Two private networks may use one address, and OpenSSH would take the second host key for an attack."""
        address, port = record.facts["address"], record.facts["port"]
        return any(
            other.facts.get("address") == address and other.facts.get("port") == port and other.key != record.key
            for other in self._records.values()
        )

    def _jump(self, record: Record, ssh: Mapping[str, Any]) -> Route | None:
        jump = ssh.get("jump") or record.facts.get("jump")
        if jump is None or f"machines.{jump}" == record.key:
            return None
        if f"machines.{jump}" in self._records:
            return self.route(self._records[f"machines.{jump}"])
        # Not one of ours: the user's own SSH set-up says how to get in, beside the machine's key if it has one.
        parts = _JUMP_HOST.fullmatch(jump)
        assert parts, "the pattern takes any line"
        return Route(
            (parts["address"] or parts["bare"]).strip("[]"),
            int(parts["port"] or 22),
            parts["user"] or None,
            ssh.get("key"),
            self._host_key_checking(),
            personal=True,
            port_given=bool(parts["port"]),
        )

    def _host_key_checking(self) -> dict[str, str]:
        """Options for hosts that live on, whose keys are worth checking. New keys go to our file, not the user's."""
        ours = quoted_path(str(self.workspace.ensure() / "known_hosts"))
        return {"StrictHostKeyChecking": "accept-new", "UserKnownHostsFile": f"{ours} ~/.ssh/known_hosts"}


def _decrypted(encrypted: str | None, key: str | None) -> str | None:
    """A generated password, or None where it cannot be had: a status or a `down` must work all the same."""
    if not (encrypted and key):
        return None
    from encamp.ssh import keys  # slow to import

    try:
        return keys.decrypt_password(encrypted, Path(key).read_bytes())
    except (OSError, PermanentError):
        return None
