"""The metadata's hosts, with what the provisioning config makes of each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from encamp.compat.mrack import files, shapes
from encamp.compat.mrack.conf import Conf
from encamp.errors import InputError, Problem
from encamp.text import suggest

SSH_OPTIONS = {"StrictHostKeyChecking": "no", "UserKnownHostsFile": "/dev/null"}


def pick(table: Any, key: object) -> Any:
    """A table's entry, or its default."""
    entries = {str(name): value for name, value in table.items()} if isinstance(table, dict) else {}
    return first(entries.get(str(key)), entries.get("default"))


def first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


@dataclass(frozen=True)
class Host:
    """One host of the metadata. `own` is its entry there."""

    own: dict[str, Any]
    domain: dict[str, Any]
    place: tuple[str | int, ...]  # in the metadata
    provider: str
    config: dict[str, Any]  # the whole provisioning config

    @property
    def name(self) -> str:
        return str(self.own["name"])

    @property
    def os(self) -> str:
        return str(self.own["os"])

    @property
    def fqdn(self) -> str:
        return self.name if "." in self.name else f"{self.name}.{self.domain['name']}"

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(map(str, [*(self.own.get("groups") or ()), self.own["group"]])))

    @property
    def is_windows(self) -> bool:
        return self.os.startswith("win") or self.own.get("os_type") == "windows"

    @property
    def os_type(self) -> str:
        return self.own.get("os_type") or ("windows" if self.is_windows else "linux")

    @property
    def section(self) -> dict[str, Any]:
        section = self.config.get(self.provider)
        return section if isinstance(section, dict) else {}

    def lookup(self, setting: str, table: str | None = None, key: object = None, own: Any = None) -> Any:
        """The host's own, else the provider's table by OS or its plain setting, else the same at the top level.

        `key` takes the place of the OS, and `own` that of the host's entry.
        """
        found = [first(own, self.own).get(setting)]
        for level in (self.section, self.config):
            plain = level.get(setting)
            by_key = pick(level.get(table or ""), key or self.os)
            found += [by_key or None, None if isinstance(plain, dict) else plain]
        return first(*found)

    @property
    def image(self) -> Any:
        return first(self.lookup("image", "images"), self.os)

    @property
    def flavor(self) -> Any:
        return pick(self.section.get("flavors"), self.own.get("size") or self.own["group"])

    @property
    def user(self) -> Any:
        if self.provider in ("beaker", "podman"):
            return "root"
        return first(self.lookup("username", "users"), "Administrator" if self.is_windows else None)

    @property
    def password(self) -> Any:
        shared = (self.config.get("mhcfg") or {}).get("ad_admin_password") if self.is_windows else None
        return self.own.get("password") or shared

    @property
    def key(self) -> str | None:
        written = self.lookup("ssh_key_filename")
        return str(files.located(str(written))) if written else None

    @property
    def ssh_options(self) -> dict[str, Any]:
        options: dict[str, Any] = first((self.config.get("ssh") or {}).get("options"), SSH_OPTIONS)
        return options

    @property
    def check(self) -> dict[str, Any]:
        """The settings of its SSH check, with `enabled` worked out for its provider."""
        general = (self.config.get("post_provisioning_check") or {}).get("ssh", True)
        settings: dict[str, Any] = {"enabled": bool(general), "port": 22, "timeout": 10}
        if isinstance(general, dict):
            by_group, by_os = (general.get(key) or {} for key in ("group", "os"))
            settings |= {**general, **by_group.get(self.own["group"], {}), **by_os.get(self.own["os"], {})}
        exceptions = settings.get("disabled_providers" if settings["enabled"] else "enabled_providers") or ()
        enabled = bool(settings["enabled"]) != (self.provider in exceptions)
        return {**settings, "enabled": enabled and self.provider != "static"}


def read_provisioning(conf: Conf) -> files.Document:
    document = files.Document(conf.provisioning, "provisioning config")
    document.check(shapes.Provisioning)
    return document


class Job:
    def __init__(self, conf: Conf, metadata: str | None, provider: str | None = None) -> None:
        self.conf = conf
        self.provisioning = read_provisioning(conf)
        metadata = metadata or conf.metadata
        if not metadata:
            raise InputError("no job metadata is named; pass -m FILE, or set `metadata` in mrack.conf")
        self._metadata = files.Document(metadata, "job metadata")
        self._metadata.check(shapes.Metadata)
        self.metadata: dict[str, Any] = self._metadata.data
        config = self.provisioning.data
        default = self.metadata.get("provider") or config.get("provider") or provider or "openstack"
        self.hosts = [
            Host(own, domain, ("domains", number, "hosts", index), str(own.get("provider") or default), config)
            for number, domain in enumerate(self.metadata["domains"])
            for index, own in enumerate(domain["hosts"])
        ]

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.metadata.get("config") or {}

    def problem(self, host: Host, message: str) -> Problem:
        found = self._metadata.problem(host.place, "")
        return Problem(f"{host.name}: {message}", found.file, found.line)

    def check_can_be_made(self) -> None:
        if not self.hosts:
            raise InputError(self._metadata.problem(["domains"], "has no hosts; add one"))
        problems = list(self._problems())
        if problems:
            raise InputError(problems)
        for provider in dict.fromkeys(host.provider for host in self.hosts):
            if self.provisioning.data[provider] is not None or provider != "static":
                self.provisioning.check(shapes.SECTIONS[provider], provider)

    def _problems(self) -> Iterator[Problem]:
        seen: set[str] = set()
        for host in self.hosts:
            if host.provider not in shapes.SECTIONS:
                fix = suggest(host.provider, shapes.SECTIONS)
                yield self.problem(host, f"there is no provider {host.provider!r}; {fix}")
            elif host.provider not in self.provisioning.data:
                yield self.provisioning.problem([], f"has no `{host.provider}` section, which its hosts need; add one")
            if host.provider == "static" and not host.own.get("ip"):
                yield self.problem(host, "a static host needs an `ip`")
            if host.name in seen:
                yield self.problem(host, "another host has this name too; rename one")
            seen.add(host.name)
