"""Rule 13: what a caller's file may not ask for, because it would borrow the server's own rights."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from encamp.declarations import SECTIONS, Declaration, Machine
from encamp.errors import InputError, Problem, SettingError
from encamp.playbooks import sandbox
from encamp.pool.model import WHOLE_HOSTS
from encamp.records import Node, Site, name_of
from encamp.spec import references
from encamp.spec.catalog import Catalog
from encamp.spec.manifest import Header
from encamp.spec.restrictions import Restrictions
from encamp.spec.upload import Offer
from encamp.text import listed, suggest
from encamp.values import is_pending

RISKS = {
    "local": "runs its machines as the server's own user",
    "static": "would log in with the server's own SSH identity",
    "external.machine": "would log in with the server's own SSH identity",
    "external.volume": "could be another owner's",
    "external.stack": "could be another owner's",
    "networks.port": "could be another owner's",
    "ssh.key": "is a path on the server",
    "ssh.options": "can make the server run a program",
    "ssh.jump": "is none of this file's machines, so the server would log in with its own SSH identity",
    "connection.exec": "needs the server's own credentials",
    "podman.ports": "takes a chosen port or address of the server's",
    "podman.image": "could be read from the server's disk",
}
"""Each is refused unless `allow` names it. So is every provider's own setting that is not in `_HARMLESS`."""

_HARMLESS = {
    "podman": {
        *("drop_capabilities", "systemd", "publish_ssh", "authorized_keys", "setup", "tmpfs", "shm_size"),
        *("dns", "extra_hosts", "internal", "ipv6"),
    },
    "aws": {"tags", "zone", "type", "spot", "max_price", "imdsv1", "image_owners", "auto_public_ip"},
    "kubernetes": {"range", "storage_class", "access_mode", "service_type"},
    "openstack": {
        *("ipv6_cidr", "ipv6_mode", "dns", "router", "type", "availability_zone", "image", "config_drive"),
        *("metadata", "server_name", "ip_version", "public_to"),
    },
}
_FROM_DISK = re.compile(
    r"\s*([/.]|(dir|oci|oci-archive|docker-archive|docker-daemon|containers-storage|sif|tarball|ostree):)"
)
_KINDS = {model: kind for kind, model in SECTIONS.values()}


def check_allowances(allowed: Sequence[str], catalog: Catalog) -> Iterator[tuple[int, str]]:
    for position, name in enumerate(allowed):
        known = set(RISKS)
        if (provider := name.partition(".")[0]) in catalog.types:
            with suppress(InputError):  # its extra is not installed
                kinds = catalog.provider_class(provider).kinds.values()
                known.update(f"{provider}.{key}" for kind in kinds for key in kind.Options.model_fields)
        if name not in known:
            yield position, f"there is no {name!r} to allow; {suggest(name, known)}"


def is_counted(offer: Offer, site_id: str | None) -> bool:
    """The pool's hosts are not: it has limits of its own, and how many it gives is known only once they are booked."""
    name = name_of(site_id)
    return (offer.sites[name].type if name in offer.sites else name) != WHOLE_HOSTS


class Policy(Restrictions):
    """`admit` is told of each compiled whole: its header, and how many of its machines count against a limit."""

    def __init__(self, offer: Offer, allowed: Collection[str], admit: Callable[[Header, int], None]) -> None:
        self._offer, self._allowed, self._admit = offer, allowed, admit

    def refusals(
        self, site: Site, declared: bool, written: Mapping[str, Any], declaration: Declaration
    ) -> Iterator[tuple[str, str]]:
        if not (site.made_by or (declared and site.name in self._offer.sites) or self._is_open(site.name)):
            why = f"{site.name} {RISKS[site.name]}" if site.name in RISKS else f"this server has no {site.name}"
            yield "provider", f"{why}; its operator offers {listed([*self._offer.sites, WHOLE_HOSTS], 20)}"
            return
        for risk, setting in _risks(site, written, declaration):
            if risk not in self._allowed and not self._is_operators(site.name, setting, written):
                yield setting, _refusal(risk)

    def check_key(self, path: str) -> None:
        if "ssh.key" not in self._allowed and path not in self._operators("ssh.key"):
            raise SettingError("ssh.key", _refusal("ssh.key"))

    def check(self, header: Header, options: Mapping[str, Sequence[Sequence[Node]]]) -> None:
        problems: list[Problem] = []
        machines = [node for choices in options.values() for option in choices for node in option if node.profile]
        for node in () if "ssh.jump" in self._allowed else machines:
            jump = (node.profile or {})["ssh"].get("jump")
            if jump and f"machines.{jump}" not in options and jump not in self._operators("ssh.jump"):
                problems.append(node.origin.problem(_refusal("ssh.jump"), "ssh.jump"))
        if header.lease and header.lease.warn and header.lease.warn.run:
            problems.append(Problem("lease.warn.run: a server runs no caller's command; remove it"))
        try:
            if any(key.startswith("configure.") for key in options):
                sandbox.require()
        except sandbox.SandboxError as error:
            problems.append(Problem(f"configure: {error}"))
        if problems:
            raise InputError(problems)
        self._admit(header, len({node.key for node in machines if is_counted(self._offer, node.site)}))

    def _is_open(self, provider_type: str) -> bool:
        return provider_type == WHOLE_HOSTS or provider_type in self._allowed

    def _operators(self, setting: str) -> list[Any]:
        return [_at(entry, f"defaults.{setting}") for entry in self._offer.written.values()]

    def _is_operators(self, provider: str, setting: str, written: Mapping[str, Any]) -> bool:
        """What the operator has made a provider's default is allowed on that provider, with that value."""
        default = _at(self._offer.written.get(provider), f"defaults.{setting}")
        return default is not None and default == _at(written, setting)


def _risks(site: Site, written: Mapping[str, Any], declaration: Declaration) -> Iterator[tuple[str, str]]:
    """Each with the setting that runs it."""
    if declaration.external and site.type != "static" and (risk := f"external.{_KINDS[type(declaration)]}") in RISKS:
        yield risk, "external"
    own = written.get(site.type)
    own = own if isinstance(own, dict) and not site.made_by else {}
    for key in own:
        forces_a_host = key == "availability_zone" and re.search("[:$]", str(own[key]))  # as `nova:host-1` does
        if forces_a_host or key not in _HARMLESS.get(site.type, ()):
            yield f"{site.type}.{key}", f"{site.type}.{key}"
    if isinstance(declaration, Machine):
        yield from _risks_of_machine(site, declaration)


def _risks_of_machine(site: Site, machine: Machine) -> Iterator[tuple[str, str]]:
    if machine.ssh.options:
        yield "ssh.options", "ssh.options"
    if machine.connection == "exec" and not site.made_by:  # its own cluster's credentials are the caller's
        yield "connection.exec", "connection"
    if any(interface.port for interface in machine.networks):
        yield "networks.port", "networks"
    if site.type == "podman":
        if any(port.published or port.address for port in machine.ports):
            yield "podman.ports", "ports"
        if machine.image and (is_pending(machine.image) or _FROM_DISK.match(machine.image)):
            yield "podman.image", "image"


def _refusal(risk: str) -> str:
    why = RISKS.get(risk, "can lend what is the operator's")
    return f"this {why}, so a server refuses it; remove it, or ask the operator to allow `{risk}`"


def _at(value: Any, path: str) -> Any:
    try:
        return references.dig(value, path)
    except KeyError:
        return None
