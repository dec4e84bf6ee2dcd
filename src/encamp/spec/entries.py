"""Expands one entry of the file into nodes: defaults, `count`, `fallback`, and the provider's translation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from encamp.declarations import SECTIONS, Declaration, Machine
from encamp.errors import InputError, SettingError
from encamp.provider import Declared, Kind, Resource
from encamp.records import Node, Origin, name_of
from encamp.spec import references, tree
from encamp.spec.catalog import Catalog
from encamp.spec.manifest import Manifest
from encamp.spec.sites import Sites
from encamp.spec.validation import Checker, origin_of

Option = tuple[Node, ...]
"""One way to make an entry: its own node and those its provider adds."""

# Encamp itself acts on these, whatever the provider.
_COMMON = {
    *("provider", "external", "name", "timeout", "retain", "count", "fallback", "user", "ssh", "ready"),
    *("connection", "hostname", "domain", "groups", "role", "os", "vars"),
}
# Nothing is lost where these mean nothing, and one file can then switch between providers.
_DESCRIPTIVE = {"image", "size", "cpus", "memory"}


@dataclass(frozen=True)
class Entry:
    section: str
    name: str
    settings: dict[str, Any]
    mark: tree.Mark | None

    @property
    def key(self) -> str:
        return f"{self.section}.{self.name}"

    def origin(self, settings: dict[str, Any] | None = None) -> Origin:
        return origin_of(self.key, settings or self.settings, self.mark)


@dataclass(frozen=True)
class _Reading:
    """An entry's settings for one provider, checked."""

    site: str
    kind: Kind[Any]
    settings: Declaration
    options: Any
    origin: Origin


class Expander:
    def __init__(
        self,
        manifest: Manifest,
        catalog: Catalog,
        sites: Sites,
        checker: Checker,
        public_key: Callable[[str | None], str],
    ) -> None:
        self._manifest, self._catalog, self._sites, self._checker = manifest, catalog, sites, checker
        self._public_key = public_key
        self._types = catalog.types
        defaults = manifest.document.get("defaults")
        self._defaults: dict[str, Any] = defaults if isinstance(defaults, dict) else {}

    def provider_name(self, settings: dict[str, Any], implied: str | None = None) -> str | None:
        name = settings.get("provider") or implied or self._defaults.get("provider")
        if name is None and len(self._sites.declared) == 1:
            return next(iter(self._sites.declared))
        if name is None and not self._sites.declared and "image" not in {**self._defaults, **settings}:
            return "static" if "address" in settings else "local"
        return None if name is None else str(name)

    def inherited(self, entry: Entry, own: dict[str, Any], provider: str | None) -> tree.Map:
        """The entry's own settings over its provider's defaults, over the file's."""
        if entry.section != "machines":
            return tree.without(own)
        return tree.without(tree.merged(self._defaults, self._sites.defaults(provider or ""), own))

    def options(
        self, entry: Entry, members: Sequence[tuple[str, int | None]], implied: str | None = None
    ) -> dict[str, list[Option]]:
        """For each member (a name and its index), the first choice and then each fallback."""
        first = self.inherited(entry, entry.settings, self.provider_name(entry.settings, implied))
        fallbacks = first.get("fallback") if entry.section == "machines" else None
        layers: list[Any] = [{}, *(fallbacks if isinstance(fallbacks, list) else ())]
        found: dict[str, list[Option]] = {name: [] for name, _ in members}
        for layer in (layer for layer in layers if isinstance(layer, dict)):
            own = tree.merged(entry.settings, layer)
            for key in layer.keys() & {"count", "fallback", "groups"}:
                self._checker.add(entry.origin(own), key, "a fallback cannot change this; remove it")
            for name, option in self._expand(entry, own, members, implied):
                found[name].append(option)
        return found

    def _expand(
        self, entry: Entry, own: tree.Map, members: Sequence[tuple[str, int | None]], implied: str | None
    ) -> Iterator[tuple[str, Option]]:
        provider = self.provider_name(own, implied)
        settings = self.inherited(entry, own, provider)
        origin = entry.origin(settings)
        numbered = any(name == "index" for name, _ in references.found_in(settings))
        reading = None
        # An empty group is still read, so that scaling it up holds no surprise.
        for name, index in members or [("", 1)]:
            if reading is None or numbered:
                filled = _with_index(settings, index) if numbered else settings
                reading = self._read(entry, filled, own, provider, origin)
            try:
                if reading is None or not name:
                    return
                yield name, self._nodes(entry, name, reading)
            except SettingError as error:
                self._checker.add(origin, error.setting, str(error))
                return

    def _read(
        self, entry: Entry, settings: tree.Map, own: tree.Map, provider: str | None, origin: Origin
    ) -> _Reading | None:
        kind_name, model = SECTIONS[entry.section]
        portable = tree.without(settings, *self._types)
        declaration = self._checker.read(model, portable, origin, also=self._types)
        if provider is None:
            self._checker.add(origin, "", "has no provider; set `provider` here or under `defaults`")
            return None
        if (site_id := self._sites.id(provider, origin)) is None:
            return None
        site = self._sites.by_id[site_id]
        instance = self._catalog.provider(site)
        if kind_name not in instance.kinds:
            message = f"the {site.type} provider has no {entry.section}; remove it or set another `provider`"
            self._checker.add(origin, "", message)
            return None
        kind = instance.kinds[kind_name](instance)
        options = self._checker.read(kind.Options, settings.get(site.type, {}), origin, under=site.type)
        if declaration is None or options is None:
            return None
        meaningless = sorted(portable.keys() - _COMMON - kind.understands)
        for key in (key for key in meaningless if key in own):
            harmless = key in _DESCRIPTIVE
            fix = "so it is passed over" if harmless else "so remove it or choose another provider"
            self._checker.add(origin, key, f"means nothing to the {site.type} provider, {fix}", warning=harmless)
        if meaningless:
            declaration = self._checker.read(model, tree.without(portable, *meaningless), origin) or declaration
        if isinstance(declaration, Machine) and declaration.connection not in instance.connections:
            offered = " or ".join(sorted(instance.connections))
            self._checker.add(origin, "connection", f"the {site.type} provider connects by {offered} only")
        return _Reading(site_id, kind, declaration, options, origin)

    def _nodes(self, entry: Entry, name: str, reading: _Reading) -> Option:
        key, settings, profile = f"{entry.section}.{name}", reading.settings, None
        hostname = public_key = None
        if isinstance(settings, Machine):
            profile = _profile(settings, entry.name, name)
            hostname, public_key = profile["hostname"], self._public_key(settings.ssh.key)
            if settings.user_data and settings.user_data.file:
                text = self._text(settings.user_data.file, "user_data.file")
                content = settings.user_data.model_copy(update={"text": text, "file": None})
                settings = settings.model_copy(update={"user_data": content})
        declared = Declared(
            key, name, name_of(reading.site), settings, reading.options, self._text, hostname, public_key
        )
        itself = Resource(key, SECTIONS[entry.section][0], {"name": settings.name or name}, external=True)
        resources = reading.kind.adopt(declared, itself) if settings.external is True else reading.kind.expand(declared)
        nodes = []
        for resource in resources:
            own = resource.key == key
            spec = dict(resource.spec)
            if own and settings.external == "if-exists":
                spec["name"] = settings.name or name
            node = Node(
                resource.key,
                resource.kind,
                reading.site,
                spec,
                reading.origin,
                uses=tuple(resource.uses),
                part_of=resource.part_of,
                profile=profile if own else None,
                external=resource.external or (own and settings.external),
                retain=own and getattr(settings, "retain", False),
                timeout=settings.timeout if own else None,
            )
            nodes.append(node)
        return tuple(nodes)

    def _text(self, path: str, setting: str = "") -> str:
        try:
            text = tree.decode(self._manifest.bundle.read(path, setting), path)
        except InputError as error:
            raise SettingError(setting, str(error)) from None
        return str(references.escaped(text))


def _with_index(settings: tree.Map, index: int | None) -> Any:
    return references.fill(settings, lambda name, _: index if name == "index" and index else references.LATER)


def _profile(machine: Machine, group: str, name: str) -> dict[str, Any]:
    hostname = machine.hostname or name.replace("_", "-")
    if machine.domain and "." not in hostname:
        hostname = f"{hostname}.{machine.domain}"
    return {
        "hostname": hostname,
        "groups": list(dict.fromkeys([group, *machine.groups])),
        "ssh": machine.ssh.model_dump(exclude_defaults=True),
        "ready": machine.ready if isinstance(machine.ready, str) else machine.ready.model_dump(),
        "links": [
            *(f"networks.{item.network}" for item in machine.networks if item.network),
            *(f"volumes.{item.volume}" for item in machine.volumes if item.volume),
            *(f"security_groups.{item}" for item in machine.security_groups),
        ],
        **{key: getattr(machine, key) for key in ("role", "domain", "os", "vars", "user", "connection")},
    }
