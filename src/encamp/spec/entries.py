"""An entry of the file, and the check of its settings against its provider."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from encamp.declarations import SECTIONS, Booking, Declaration, Machine, Range, bounds
from encamp.pool.model import WHOLE_HOSTS, Ask, Shape
from encamp.pool.parsing import parse
from encamp.provider import Kind
from encamp.records import Origin, Site, name_of
from encamp.spec import tree
from encamp.spec.catalog import Catalog
from encamp.spec.manifest import Manifest
from encamp.spec.sites import Sites
from encamp.spec.validation import Checker, origin_of
from encamp.values import check_name

# Encamp itself acts on these, whatever the provider.
_COMMON = {
    *("provider", "external", "name", "timeout", "retain", "count", "fallback", "user", "ssh", "ready"),
    *("connection", "hostname", "domain", "groups", "role", "os", "vars", "resolve_names", "sync", "artifacts"),
}
# Nothing is lost where these mean nothing, and one file can then switch between providers.
_DESCRIPTIVE = {"image", "size", "cpus", "memory"}
_MOST_INSTANCES = 10_000


@dataclass(frozen=True)
class Entry:
    section: str
    name: str
    settings: dict[str, Any]
    mark: tree.Mark | None
    serves: tuple[int, ...] = ()  # the ports that Encamp calls on its first machine, beside the login's

    @property
    def key(self) -> str:
        return f"{self.section}.{self.name}"

    def origin(self, settings: dict[str, Any] | None = None) -> Origin:
        return origin_of(self.key, settings or self.settings, self.mark)


@dataclass(frozen=True)
class CheckedEntry:
    """An entry's settings for one provider, checked."""

    site: str
    kind: Kind[Any]
    settings: Declaration
    options: Any
    origin: Origin


class EntryChecker:
    """Checks entries against their providers, and notes what they need of each other and of the pool."""

    def __init__(self, manifest: Manifest, catalog: Catalog, sites: Sites, checker: Checker) -> None:
        self._manifest, self._catalog, self._sites, self._checker = manifest, catalog, sites, checker
        self._types = catalog.types
        self.asks: dict[str, Ask] = {}  # by entry key
        self.users: dict[str, str] = {}  # the provider of the first machine that uses each network, volume ...

    def check_alone(self, entry: Entry) -> None:
        """Checks as much as can be of an entry whose provider is not known."""
        settings = tree.without(entry.settings, *self._types)
        self._checker.read(SECTIONS[entry.section][1], settings, entry.origin(), also=self._types)

    def _site(self, provider: str | None, origin: Origin, *, sound: bool) -> str | None:
        if provider is None:
            if sound and isinstance(self._manifest.document.get("defaults"), dict | None):
                self._checker.add(origin, "", "has no provider; set `provider` here or under `defaults`")
            return None
        try:
            check_name(provider)
        except ValueError:
            if not sound:  # it has been said
                return None
        return self._sites.id(provider, origin)

    def site_for_image(self, entry: Entry, provider: str | None) -> str | None:
        """The id of the site that builds an entry of `images`, or None after noting why there is none."""
        origin = entry.origin()
        site_id = self._site(provider, origin, sound=True)
        if site_id is None:
            return None
        site = self._sites.by_id[site_id]
        kind = self._catalog.provider(site).kinds.get("image")
        if kind is None:
            self._checker.add(origin, "", f"the {site.type} provider builds no images; set another `provider`")
        elif "containerfile" not in entry.settings:
            return site_id
        elif "containerfile" not in kind.understands:
            self._checker.add(origin, "containerfile", f"means nothing to the {site.type} provider; use `from`")
        elif refusal := self._catalog.restrictions.refusal_of_containerfile(site):
            self._checker.add(origin, "containerfile", refusal)
        else:
            return site_id
        return None

    def read(
        self, entry: Entry, settings: tree.Map, own: tree.Map, provider: str | None, origin: Origin
    ) -> CheckedEntry | None:
        kind_name, model = SECTIONS[entry.section]
        portable = tree.without(settings, *self._types)
        declaration = self._checker.read(model, portable, origin, also=self._types)
        site_id = self._site(provider, origin, sound=declaration is not None)
        if site_id is None:
            return None
        site = self._sites.by_id[site_id]
        if declaration and self._is_refused(site, provider in self._sites.declared, settings, declaration, origin):
            return None
        instance = self._catalog.provider(site)
        if kind_name not in instance.kinds:
            message = f"the {site.type} provider has no {entry.section}; remove it or set another `provider`"
            self._checker.add(origin, "", message)
            return None
        kind = instance.kinds[kind_name](instance)
        options = self._checker.read(kind.Options, settings.get(site.type, {}), origin, under=site.type)
        if declaration is None or options is None:
            return None
        meaningless = portable.keys() - _COMMON - kind.understands
        for key in sorted(meaningless & own.keys()):
            harmless = key in _DESCRIPTIVE
            fix = "so it is passed over" if harmless else "so remove it or choose another provider"
            self._checker.add(origin, key, f"means nothing to the {site.type} provider, {fix}", warning=harmless)
        if meaningless:
            declaration = self._checker.read(model, tree.without(portable, *meaningless), origin) or declaration
        if declaration.name and not declaration.external and "name" not in kind.understands:
            self._checker.add(origin, "name", "is passed over without `external`; rename the key", warning=True)
        if site.made_by and getattr(declaration, "retain", False):
            self._checker.add(origin, "retain", f"it goes with the cluster {site.name}, so it cannot stay; remove this")
        if isinstance(declaration, Machine):
            for key in links_of(declaration):  # by the name as written, since a server's provider may go by its type
                self.users.setdefault(key, provider or site.name)
            self._note_machine(declaration, site, origin)
        checked = CheckedEntry(site_id, kind, declaration, options, origin)
        self._note_ask(entry, checked)
        return checked

    def _is_refused(
        self, site: Site, is_declared: bool, settings: tree.Map, declaration: Declaration, origin: Origin
    ) -> bool:
        refusals = list(self._catalog.restrictions.refusals(site, is_declared, settings, declaration))
        for setting, message in refusals:
            self._checker.add(origin, setting, message)
        return bool(refusals)

    def _note_machine(self, machine: Machine, site: Site, origin: Origin) -> None:
        if machine.connection == "winrm" and not machine.password:
            self._checker.add(origin, "connection", "winrm logs in by password; add `password: generated`")
        if machine.connection == "winrm" and machine.ssh.jump:
            message = "is passed over, since WinRM takes no jump host; the machine must be reachable from here"
            self._checker.add(origin, "ssh.jump", message, warning=True)
        offered = self._catalog.provider(site).connections
        if machine.connection not in offered:
            message = f"the {site.type} provider connects by {' or '.join(sorted(offered))} only"
            self._checker.add(origin, "connection", message)

    def _note_ask(self, entry: Entry, checked: CheckedEntry) -> None:
        count, where = getattr(checked.settings, "count", None), getattr(checked.settings, "where", "")
        if not checked.kind.booked:
            if isinstance(count, Range):
                self._checker.add(checked.origin, "count", "only hosts from the pool take {min, max}; give a number")
            return
        for setting in ("fallback", "external"):
            if getattr(checked.settings, setting, None):
                self._checker.add(checked.origin, setting, "cannot go with hosts from the pool; remove it")
        try:
            parse(where)
        except ValueError as error:
            self._checker.add(checked.origin, "where", str(error))
        least, most = bounds(1 if count is None else count)
        source = WHOLE_HOSTS if entry.section == "machines" else name_of(checked.site)
        ask, booking = Ask(entry.key, least, most, where, source), checked.settings
        if isinstance(booking, Booking):
            shape = Shape.of(booking.cpus, booking.memory or 0, booking.disk or 0) if booking.cpus else None
            size = booking.size or str(shape or "")
            ask = replace(ask, size=size, shape=shape, affinity=booking.affinity, network=booking.floating_network)
            if size and most > _MOST_INSTANCES:
                self._checker.add(checked.origin, "count", f"is over the limit of {_MOST_INSTANCES:,} instances")
        self.asks[entry.key] = ask


def links_of(machine: Machine) -> list[str]:
    """The keys of the other entries that a machine names."""
    return [
        *(f"networks.{item.network}" for item in machine.networks if item.network),
        *(f"volumes.{item.volume}" for item in machine.volumes if item.volume),
        *(f"security_groups.{item}" for item in machine.security_groups),
        *([f"bookings.{machine.booking}"] if machine.booking else []),
    ]
