"""Rule 13: what a caller's file may not ask for, because it would borrow the server's own rights."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from encamp.declarations import SECTIONS, Declaration, Machine, Release
from encamp.errors import InputError, Problem, SettingError
from encamp.playbooks import sandbox
from encamp.pool.model import WHOLE_HOSTS
from encamp.provider import Provider
from encamp.records import Node, Site, name_of, profile_of
from encamp.spec import references
from encamp.spec.catalog import Catalog
from encamp.spec.manifest import Header
from encamp.spec.restrictions import Restrictions
from encamp.spec.upload import Offer
from encamp.text import listed, suggest

RISKS = {
    "external.machine": "would log in with the server's own SSH identity",
    "external.volume": "could be another owner's",
    "external.stack": "could be another owner's",
    "external.release": "could be another owner's",
    "networks.port": "could be another owner's",
    "ssh.key": "is a path on the server",
    "ssh.options": "can make the server run a program",
    "ssh.jump": "is none of this file's machines, so the server would log in with its own SSH identity",
    "images.containerfile": "can read images and other files of the server's, and has no limits on its build",
    "connection.exec": "would reach what is external with the server's own credentials",
    "releases": "can do whatever the provider's credentials can, and runs helm on the server with no sandbox",
    "releases.own_cluster": "runs helm on the server with no sandbox, where a chart can read files and take any memory",
    "releases.repository": "would be fetched from the server's network, with the logins of the server's helm",
}
"""Each is refused unless `allow` names it. So is whatever a provider says of itself and of its own settings."""

_KINDS = {model: kind for kind, model in SECTIONS.values()}


def check_allowances(allowed: Sequence[str], catalog: Catalog) -> Iterator[tuple[int, str]]:
    """Yields the position of each name in `allow` that allows nothing, with a message."""
    for position, name in enumerate(allowed):
        if name not in RISKS and name not in _allowances_of(name.partition(".")[0], catalog):
            known = [*RISKS, *(each for kind in catalog.types for each in _allowances_of(kind, catalog))]
            yield position, f"there is no {name!r} to allow; {suggest(name, known)}"


def _allowances_of(provider_type: str, catalog: Catalog) -> list[str]:
    try:
        provider = catalog.provider_class(provider_type)
    except InputError:  # there is no such type, or its extra is not installed
        return []
    options = [key for kind in provider.kinds.values() for key in kind.Options.model_fields]
    settings = [f"{provider_type}.{key}" for key in (*options, *provider.risky_settings)]
    return [provider_type, *settings] if provider.server_risk else settings


def is_counted(offer: Offer, site_id: str | None) -> bool:
    """Says whether a site's machines count against an owner's limit. The pool has limits of its own."""
    name = name_of(site_id)
    return (offer.sites[name].type if name in offer.sites else name) != WHOLE_HOSTS


class Policy(Restrictions):
    """Holds a file to rule 13. `admit` is then told its header, and how many of its machines count against a limit."""

    def __init__(
        self, catalog: Catalog, offer: Offer, allowed: Collection[str], admit: Callable[[Header, int], None]
    ) -> None:
        self._catalog, self._offer, self._allowed, self._admit = catalog, offer, allowed, admit

    def refusals(
        self, site: Site, declared: bool, written: Mapping[str, Any], declaration: Declaration
    ) -> Iterator[tuple[str, str]]:
        provider = self._catalog.provider_class(site.type)
        is_offered = declared and site.name in self._offer.sites
        if not (site.made_by or is_offered or site.name in (WHOLE_HOSTS, *self._allowed)):
            why = f"{site.name} {provider.server_risk}" if provider.server_risk else f"this server has no {site.name}"
            yield "provider", f"{why}; its operator offers {listed([*self._offer.sites, WHOLE_HOSTS], 20)}"
            return
        for risk, setting in _risks(provider, site, written, declaration):
            if risk not in self._allowed and not self._is_operators(site.name, setting, written):
                yield setting, _refusal(risk, provider.risky_settings.get(setting))

    def refusal_of_containerfile(self, site: Site) -> str | None:
        is_allowed = "images.containerfile" in self._allowed and site.name in (*self._offer.sites, *self._allowed)
        return None if is_allowed else _refusal("images.containerfile")

    def check_key(self, path: str) -> None:
        if "ssh.key" not in self._allowed and path not in self._operators("ssh.key"):
            raise SettingError("ssh.key", _refusal("ssh.key"))

    def check(self, header: Header, options: Mapping[str, Sequence[Sequence[Node]]]) -> None:
        problems: list[Problem] = []
        machines = [node for choices in options.values() for option in choices for node in option if node.profile]
        for node in machines:
            jump = profile_of(node)["ssh"].get("jump")
            is_foreign = jump and f"machines.{jump}" not in options
            if is_foreign and "ssh.jump" not in self._allowed and jump not in self._operators("ssh.jump"):
                problems.append(node.origin.problem(_refusal("ssh.jump"), "ssh.jump"))
        if header.lease and header.lease.warn and header.lease.warn.run:
            problems.append(Problem("lease.warn.run: a server runs no caller's command; remove it"))
        try:
            if any(choices[0][0].kind in ("playbook", "package") for choices in options.values() if choices[0]):
                sandbox.require()
        except sandbox.SandboxError as error:
            problems.append(Problem(f"configure: {error}"))
        if problems:
            raise InputError(problems)

    def admit(self, header: Header, options: Mapping[str, Sequence[Sequence[Node]]]) -> None:
        machines = [node for choices in options.values() for option in choices for node in option if node.profile]
        self._admit(header, len({node.key for node in machines if is_counted(self._offer, node.site)}))

    def _operators(self, setting: str) -> list[Any]:
        return [_at(entry, f"defaults.{setting}") for entry in self._offer.written.values()]

    def _is_operators(self, provider: str, setting: str, written: Mapping[str, Any]) -> bool:
        """Says whether a setting has the value that the operator made this provider's default, which is allowed."""
        default = _at(self._offer.written.get(provider), f"defaults.{setting}")
        return default is not None and default == _at(written, setting)


def _risks(
    provider: type[Provider], site: Site, written: Mapping[str, Any], declaration: Declaration
) -> Iterator[tuple[str, str]]:
    """Yields each risk that an entry runs, by its name in `allow`, with the setting that runs it."""
    external = f"external.{_KINDS[type(declaration)]}"
    if declaration.external and external in RISKS and not provider.server_risk:  # which has lent that already
        yield external, "external"
    options = written.get(site.type)
    for name in provider.risks(declaration, options if isinstance(options, dict) and not site.made_by else {}):
        yield f"{site.type}.{name}", name if name in provider.risky_settings else f"{site.type}.{name}"
    if isinstance(declaration, Release) and declaration.external is not True:
        yield "releases.own_cluster" if site.made_by else "releases", "chart"
        if declaration.is_fetched:
            yield "releases.repository", "repository" if declaration.repository else "chart"
    if isinstance(declaration, Machine):
        if declaration.ssh.options:
            yield "ssh.options", "ssh.options"
        # Its own cluster's credentials are the caller's.
        if declaration.connection == "exec" and declaration.external and not site.made_by:
            yield "connection.exec", "connection"
        if any(interface.port for interface in declaration.networks):
            yield "networks.port", "networks"


def _refusal(risk: str, why: str | None = None) -> str:
    why = why or RISKS.get(risk, "can lend what is the operator's")
    return f"this {why}, so a server refuses it; remove it, or ask the operator to allow `{risk}`"


def _at(value: Any, path: str) -> Any:
    try:
        return references.dig(value, path)
    except KeyError:
        return None
