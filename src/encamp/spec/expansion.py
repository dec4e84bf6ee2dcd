"""Expands one entry of the file into nodes: defaults, `count`, `fallback`, and the provider's translation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from encamp.declarations import SECTIONS, Declaration, Machine, Release
from encamp.errors import InputError, SettingError
from encamp.pool.model import WHOLE_HOSTS
from encamp.provider import Declared, Resource, reference
from encamp.records import Node, Origin, Profile, name_of
from encamp.spec import guests, mirrors, references, releases, tree
from encamp.spec.catalog import Catalog
from encamp.spec.entries import CheckedEntry, Entry, EntryChecker, links_of
from encamp.spec.manifest import Manifest
from encamp.spec.sites import Sites
from encamp.spec.validation import Checker, origin_of
from encamp.values import absolute

Option = tuple[Node, ...]
"""One way to make an entry: its own node and those its provider adds."""

PublicKey = Callable[[str | None, bool], str]
"""The public half of a private key file, or of the environment's own key, which on request is an RSA one."""
Booked = Mapping[str, Mapping[int, str]]
"""The hosts that each entry has been given from the pool, by slot."""

_LONGEST_WINDOWS_NAME = 15
_LEAST_SETTINGS = 20  # what a machine costs, against the limit, even with none written


class Expander:
    def __init__(
        self,
        manifest: Manifest,
        catalog: Catalog,
        sites: Sites,
        checker: Checker,
        public_key: PublicKey,
        booked: Booked,
    ) -> None:
        self._manifest, self._catalog, self._sites, self._checker = manifest, catalog, sites, checker
        self._public_key, self._booked = public_key, booked
        self.entries = EntryChecker(manifest, catalog, sites, checker)
        self._types = catalog.types
        self._texts: dict[str, str] = {}
        self._characters = 0
        self._named_by: dict[str, list[Declared[Any]]] = {}
        self.unread: list[tuple[Any, Origin]] = []  # the settings of faulty entries
        defaults = manifest.document.get("defaults")
        self._defaults: dict[str, Any] = defaults if isinstance(defaults, dict) else {}

    def check_defaults(self, entry: str, defaults: Any, mark: tree.Mark | None) -> None:
        """Checks defaults on their own, so that a fault is named at its line, even if every machine overrides it."""
        if defaults and isinstance(defaults, dict):
            settings = tree.without(_with_index(defaults, 1), *self._types)
            self._checker.read(Machine, settings, origin_of(entry, defaults, mark), also=self._types)

    def provider_name(self, settings: dict[str, Any], implied: str | None = None) -> str | None:
        with suppress(KeyError):  # a machine goes where its booking is
            implied = implied or references.dig(self._manifest.document, f"bookings.{settings.get('booking')}.provider")
        name = settings.get("provider") or implied or self._defaults.get("provider")
        if name is None and len(self._sites.declared) == 1:
            return next(iter(self._sites.declared))
        if name is None and not self._sites.declared and "image" not in {**self._defaults, **settings}:
            if "address" in settings:
                return "static"
            return WHOLE_HOSTS if "where" in settings else "local"
        return None if name is None else str(name)

    def inherited(self, entry: Entry, own: dict[str, Any], provider: str | None) -> tree.Map:
        """The entry's own settings over its provider's defaults, over the file's."""
        if entry.section != "machines":
            return tree.without(own)
        return tree.without(_layered(self._defaults, self._sites.defaults(provider or ""), own))

    def options(
        self, entry: Entry, members: Sequence[tuple[str, int | None]], implied: str | None = None
    ) -> dict[str, list[Option]]:
        """Returns the first choice and then each fallback, for each member (a name and its index)."""
        first = self.inherited(entry, entry.settings, self.provider_name(entry.settings, implied))
        fallbacks = first.get("fallback") if entry.section == "machines" else None
        layers: list[dict[str, Any]] = [{}]
        if isinstance(fallbacks, list):
            layers += [layer for layer in fallbacks if isinstance(layer, dict)]
        found: dict[str, list[Option]] = {name: [] for name, _ in members}
        for layer in layers:
            own = _layered(entry.settings, layer)
            if "size" in own and self._counted_booking(own.get("booking", first.get("booking"))):
                self._checker.add(entry.origin(own), "size", "comes from its booking of instances; remove it")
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
        self._checker.spend(max(len(members), 1) * max(len(origin.marks), _LEAST_SETTINGS), origin)
        self._spend_text(max(len(members), 1) * _characters(settings), origin)
        numbered = any(name == "index" for name, _ in references.found_in(settings))
        checked = None
        # An empty group is still read, so that scaling it up holds no surprise.
        for name, index in members or [("", 1)]:
            if checked is None or numbered:
                # With a faulty `count` there is no index, which is no fault of its own.
                filled = _with_index(settings, index or int("count" in settings)) if numbered else settings
                checked = self.entries.read(entry, filled, own, provider, origin)
                # A default that its provider passes over is not looked for.
                passed_over = ("user_data",) if checked and not getattr(checked.settings, "user_data", None) else ()
                if not self._files_are_there(tree.without(filled, *passed_over), origin) or checked is None:
                    self.unread.append((tree.without(filled, "fallback"), origin))
                    return
            try:
                if name:
                    yield name, self._nodes(entry, name, index, checked)
            except SettingError as error:
                self._checker.add(origin, error.setting, str(error))
                self.unread.append((tree.without(filled, "fallback"), origin))
                return

    def _spend_text(self, characters: int, origin: Origin) -> None:
        """Counts text against the limit before it is copied, as each machine's record holds its own."""
        self._characters += characters
        most = self._catalog.restrictions.most_characters
        if self._characters > most:
            fix = "lower `count`, or move long text into a playbook's files"
            self._checker.add(
                origin, "", f"takes the text of all machines over the limit of {most / 2**20:g} MiB; {fix}"
            )
            raise self._checker.refusal()

    def _files_are_there(self, settings: tree.Map, origin: Origin) -> bool:
        """Looks for the machine's files whatever else is wrong with it, so that all its problems come at once."""
        there = True
        for setting in ("ssh.key", "user_data.file"):
            try:
                path = references.dig(settings, setting)
            except KeyError:
                continue
            if not (isinstance(path, str) and path and path.isprintable()):
                continue
            try:
                if setting == "ssh.key":
                    self._key(absolute(path, self._manifest.bundle.directory))
                else:
                    self._text(path, setting)
            except SettingError as error:
                self._checker.add(origin, setting, str(error))
                there = False
        return there

    def _key(self, path: str | None, *, rsa: bool = False) -> str:
        if path:
            self._catalog.restrictions.check_key(path)
        key = self._public_key(references.literal(path), rsa)
        if rsa and not key.startswith("ssh-rsa "):
            raise SettingError("ssh.key", "a generated password needs an RSA key; name one, or remove `key`")
        return key

    def _counted_booking(self, name: object) -> str | None:
        """The key of the booking with this name, if it is one of instances."""
        bookings = self._manifest.document.get("bookings")
        written = bookings.get(name) if isinstance(bookings, dict) and isinstance(name, str) else None
        is_counted = isinstance(written, dict) and (written.get("size") or written.get("cpus"))
        return f"bookings.{name}" if is_counted else None

    def _nodes(self, entry: Entry, name: str, index: int | None, checked: CheckedEntry) -> Option:
        key, settings, profile = f"{entry.section}.{name}", checked.settings, None
        hostname = public_key = booking = None
        if isinstance(settings, Machine):
            profile = _profile(settings, entry.name, name)
            if settings.connection == "winrm" and len(profile["hostname"].partition(".")[0]) > _LONGEST_WINDOWS_NAME:
                message = "Windows cuts a name to 15 characters; shorten it, or set `hostname`"
                self._checker.add(checked.origin, "hostname", message, warning=True)
            if checked.kind.boots_a_guest:
                profile["guest"] = guests.guest_of(settings)
            if settings.artifacts:
                profile["artifacts"] = list(settings.artifacts)
            if settings.sync:
                profile["sync"] = mirrors.of(settings, self._manifest.bundle)
            booking = self._counted_booking(settings.booking)
            if booking:  # the booking's own size is all that leads to its hosts
                settings = settings.model_copy(update={"size": reference(booking, "size"), "booking": None})
            hostname = profile["hostname"]
            public_key = self._key(settings.ssh.key, rsa=settings.password == "generated")
        settings = self._with_files(settings, checked.origin)
        # Hosts that are being given back stay in the ledger until the cloud has let go of them.
        most = self.entries.asks[key].most if key in self.entries.asks else 0
        declared = Declared(
            *(key, name, name_of(checked.site), settings, checked.options, self._text, hostname, public_key),
            entry=entry.key,
            index=index,
            serves=entry.serves if index == 1 else (),
            hosts=tuple(self._booked.get(key, {}).values())[:most],
            users=tuple(self._named_by.get(key, ())),
            folder=references.escaped(self._manifest.bundle.directory),
        )
        if profile:
            for link in profile["links"]:
                self._named_by.setdefault(link, []).append(declared)
        itself = Resource(key, SECTIONS[entry.section][0], {"name": settings.name or name}, external=True)
        resources = checked.kind.adopt(declared, itself) if settings.external is True else checked.kind.expand(declared)
        nodes = []
        for resource in resources:
            own = resource.key == key
            spec = dict(resource.spec)
            if own and settings.external == "if-exists":
                spec["name"] = settings.name or name
            node = Node(
                resource.key,
                resource.kind,
                checked.site,
                spec,
                checked.origin,
                after=resource.after,
                uses=(
                    *resource.uses,
                    *filter(None, [booking if own else None, self._sites.by_id[checked.site].made_by]),
                ),
                part_of=resource.part_of,
                profile=profile if own else None,
                external=resource.external or (own and settings.external),
                retain=own and getattr(settings, "retain", False),
                timeout=settings.timeout if own else None,
                notes=resource.notes,
            )
            nodes.append(node)
        return tuple(nodes)

    def _with_files(self, settings: Declaration, origin: Origin) -> Declaration:
        """Adds the contents of a machine's user data, or of a release's chart."""
        if isinstance(settings, Machine) and settings.user_data and settings.user_data.file:
            text = self._text(settings.user_data.file, "user_data.file")
            self._spend_text(len(text), origin)
            content = settings.user_data.model_copy(update={"text": text, "file": None})
            return settings.model_copy(update={"user_data": content})
        if isinstance(settings, Release):
            settings = releases.loaded(settings, self._manifest.document, self._manifest.bundle)
            self._spend_text(_characters(settings.files), origin)
        return settings

    def _text(self, path: str, setting: str = "") -> str:
        if path not in self._texts:
            try:
                text = tree.decode(self._manifest.bundle.read(references.literal(path), setting), path)
            except InputError as error:
                raise SettingError(setting, str(error)) from None
            self._texts[path] = references.escaped(text)
        return self._texts[path]


def _layered(*layers: dict[str, Any]) -> tree.Map:
    """Each layer over those before it, key by key. `user_data` is taken whole, as its keys exclude each other."""
    settings = tree.merged(*layers)
    for layer in layers:
        if "user_data" in layer:
            settings.put("user_data", layer["user_data"], layer)
    return settings


def _characters(value: Any) -> int:
    if isinstance(value, dict):
        return sum(len(key) + _characters(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return sum(map(_characters, value))
    return len(value) if isinstance(value, str) else 0


def _with_index(settings: dict[str, Any], index: int | None) -> Any:
    return references.fill(settings, lambda name, _: index if name == "index" and index else references.LATER)


def _profile(machine: Machine, group: str, name: str) -> Profile:
    """The settings of a machine that Encamp acts on, whatever its provider."""
    hostname = machine.hostname or name.replace("_", "-")
    if machine.domain and "." not in hostname:
        hostname = f"{hostname}.{machine.domain}"
    return {
        "hostname": hostname,
        "groups": list(dict.fromkeys([group, *machine.groups])),
        "ssh": machine.ssh.model_dump(exclude_defaults=True),
        "ready": machine.ready if isinstance(machine.ready, str) else machine.ready.model_dump(),
        "links": links_of(machine),
        "role": machine.role,
        "domain": machine.domain,
        "os": machine.os,
        "vars": machine.vars,
        "user": machine.user,
        "connection": machine.connection,
        "password": machine.password,
    }
