"""Compiles a manifest into a blueprint: every resource that is wanted, and every fallback."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from encamp.declarations import SECTIONS, Range, bounds
from encamp.errors import Problem
from encamp.pool.model import Ask
from encamp.records import Node, Origin, Site
from encamp.spec import guests, images, mirrors, references, releases, tree
from encamp.spec.catalog import Catalog
from encamp.spec.clusters import OUTPUTS, Layout, Scaled, node_group, read_cluster
from encamp.spec.entries import Entry
from encamp.spec.expansion import Booked, Expander, Option, PublicKey
from encamp.spec.links import Linker, sorter_for
from encamp.spec.manifest import Header, Manifest
from encamp.spec.sites import Sites
from encamp.spec.steps import Steps, warn_of_templates
from encamp.spec.validation import Checker, origin_of
from encamp.text import digest
from encamp.values import Count, Name, Settings, as_list

MAX_RESOURCES = 10_000
_MACHINE_OUTPUTS = ("address", "addresses", "port", "user", "hostname")
_ACTION_OUTPUTS = {
    "package": ("outputs", "topology"),
    "cluster": OUTPUTS,
    "authority": ("certificate", "key", "token"),
    "drain": ("nodes",),
    images.IMAGE: ("id",),
}


@dataclass
class Blueprint:
    """All that a file asks for, as nodes for the reconciler."""

    header: Header
    options: dict[str, list[Option]]  # by entry key: the first choice, then each fallback
    sites: dict[str, Site]
    counts: dict[str, int] = field(default_factory=dict)  # each group's count in the file
    members: dict[str, list[int]] = field(default_factory=dict)  # and the indexes it has now
    asks: dict[str, Ask] = field(default_factory=dict)  # what it needs from the pool, by entry key
    clusters: dict[str, Layout] = field(default_factory=dict)  # by name
    warnings: list[Problem] = field(default_factory=list)

    def graph(self, choices: Mapping[str, int]) -> dict[str, Node]:
        """The nodes for these fallback choices, each after what it depends on."""
        nodes = {node.key: node for key, options in self.options.items() for node in options[choices.get(key, 0)]}
        return {key: nodes[key] for key in sorter_for(nodes.values()).static_order()}

    def fallback_basis(self, key: str) -> str:
        """A digest of what an entry's fallbacks choose between. A remembered choice holds while it stays the same."""
        return digest([[node.site, node.spec] for option in self.options[key] for node in option])[:16]


class _Identity(Settings):
    name: Name
    count: Count | Range | None = None


def compile_manifest(
    manifest: Manifest,
    catalog: Catalog,
    public_key: PublicKey,
    scaled: Scaled = lambda group, count: None,
    stopped: Collection[str] = (),
    booked: Booked | None = None,
) -> Blueprint:
    """The blueprint, or an InputError with every problem. `scaled` gives the indexes of a group that was scaled."""
    compiler = _Compiler(manifest, catalog, public_key, scaled, booked or {})
    blueprint = compiler.compile()
    if compiler.checker.problems:
        raise compiler.checker.refusal()
    for key in blueprint.options.keys() & stopped:
        blueprint.options[key] = [
            tuple(dataclasses.replace(node, running=node.key != key) for node in option)
            for option in blueprint.options[key]
        ]
    catalog.restrictions.check(blueprint.header, blueprint.options)
    if not manifest.is_builder:
        catalog.restrictions.admit(blueprint.header, blueprint.options)
    return blueprint


def _as_maker(node: Node, cluster: str) -> Node:
    """The node that makes a cluster waits for its drain, and for none of the file's steps."""
    machines = (key for key in node.after if not key.startswith("configure."))
    return dataclasses.replace(node, after=(*machines, f"{cluster}.drain"))


def _after(option: Option, key: str, earlier: str) -> Option:
    return tuple(
        dataclasses.replace(node, after=(*node.after, earlier)) if node.key == key else node for node in option
    )


class _Compiler:
    def __init__(
        self,
        manifest: Manifest,
        catalog: Catalog,
        public_key: PublicKey,
        scaled: Scaled,
        booked: Booked,
    ) -> None:
        self.checker = Checker(manifest.bundle.directory, manifest.problems, manifest.secrets, manifest.secret_marks)
        self._manifest, self._catalog, self._scaled, self._booked = manifest, catalog, scaled, booked
        self._public_key = public_key
        self._document = manifest.document
        self._top = origin_of("", self._document, manifest.mark)
        self._sites = Sites(manifest, catalog, self.checker)
        self._expander = Expander(manifest, catalog, self._sites, self.checker, public_key, booked)
        self._groups: dict[str, list[str]] = {"all": []}
        self._broken: set[str] = set()
        self._of_clusters: list[Entry] = []
        self._steps = Steps(self._groups, manifest.bundle, self.checker, self._broken)
        sections = (*SECTIONS, "clusters", "images", "configure")
        header = self.checker.read(Header, tree.without(self._document, *sections), self._top, also=sections)
        self._result = Blueprint(header or Header(), {}, self._sites.by_id, warnings=self.checker.warnings)
        self._result.asks = self._expander.entries.asks

    def compile(self) -> Blueprint:
        self._expander.check_defaults("defaults", self._document.get("defaults"), self._top.marks.get("defaults"))
        for name in self._sites.declared:
            self._expander.check_defaults(f"providers.{name}.defaults", self._sites.defaults(name), None)
        for entry in self._entries("clusters"):
            self._add_cluster(entry)
        for entry in self._entries("images"):
            self._add_image(entry)
        for entry in self._entries("machines"):
            self._add_machines(entry)
        are_faulty = bool(self._broken or self._expander.unread)
        for section in SECTIONS:
            if section != "machines":
                self._add_section(section, machines_are_faulty=are_faulty)
        self._sites.check_unused()
        steps = self._section("configure", list)
        self._check_size(len(self._result.options) + len(steps), self._top, "configure")
        for node in self._steps.nodes(self._with_cluster_steps(steps)):
            self._result.options[node.key] = [(node,)]
        self._order_clusters()
        guests.add_actions(self._result.options, self.checker, self._top)
        mirrors.add_actions(self._result.options, self._manifest.bundle)
        if not self.checker.problems and not any(
            self._document.get(section) for section in (*SECTIONS, "clusters", "images")
        ):
            self.checker.add(self._top, "", "declares nothing; add a machine, such as `machines: {box: {}}`")
        self._check_spares()
        self._link()
        guests.order_names(self._result.options)
        return self._result

    def _add_section(self, section: str, *, machines_are_faulty: bool) -> None:
        for entry in self._entries(section):
            # With no provider of its own, it goes where its first user is.
            implied = self._expander.entries.users.get(entry.key)
            if section == "releases":
                implied = releases.only_cluster(self._document, self._sites.declared)
            if machines_are_faulty and not (implied or entry.settings.get("provider")):
                self._expander.entries.check_alone(entry)
                self._broken.add(entry.key)
            else:
                self._add(entry, [(entry.name, None)], implied)

    def _add_image(self, entry: Entry) -> None:
        def steps_of(builder: Manifest) -> list[Node]:
            return guests.steps_in(compile_manifest(builder, self._catalog, self._public_key).options)

        provider = self._expander.provider_name({**entry.settings, "image": ""})
        site, node = self._expander.entries.site_for_image(entry, provider), None
        if provider and site:
            node = images.node_for(entry, provider, site, self._manifest, self.checker, steps_of)
        if node:
            self._result.options[node.key] = [(node,)]
        else:
            self._broken.add(entry.key)

    def _check_spares(self) -> None:
        is_retained = any(node.retain for choices in self._result.options.values() for node in choices[0])
        if self._result.header.spares and (is_retained or self._result.asks or self._result.header.lease):
            self.checker.add(
                self._top, "spares", "cannot go with `retain`, a `lease` or hosts from the pool; remove it"
            )

    def _add_cluster(self, entry: Entry) -> None:
        if entry.name in (*self._sites.declared, *self._catalog.types):
            self.checker.add(entry.origin(), "", f"a provider is also called {entry.name}; rename the cluster")
        layout = read_cluster(entry, self._manifest.bundle, self.checker, self._scaled)
        if layout is None:
            self._broken.update((entry.key, "machines", "configure"))
            return
        self._result.clusters[entry.name] = layout
        group = node_group(entry.name)
        self._result.counts[group], self._result.members[group] = layout.settings.nodes, layout.indexes
        self._of_clusters += layout.entries()
        self._result.options.update((node.key, [(node,)]) for node in layout.actions())

    def _with_cluster_steps(self, written: list[Any]) -> list[Any]:
        """The file's steps and then the clusters', so that the file's keep the numbers that messages use."""
        steps = tree.Items()
        steps += written
        steps.marks = dict(getattr(written, "marks", {}))
        for layout in self._result.clusters.values():
            step = layout.step()
            if step:
                if layout.entry.mark:
                    steps.marks[len(steps)] = layout.entry.mark
                steps.append(step)
        return steps

    def _order_clusters(self) -> None:
        """A cluster is drained before a node goes, and stands before any step of the file runs on its machines."""
        options = self._result.options
        for layout in self._result.clusters.values():
            key = layout.entry.key
            if layout.maker not in options:  # it is faulty
                continue
            maker = options.pop(layout.maker)[0]
            options[layout.maker] = [
                tuple(_as_maker(node, key) if node.key == layout.maker else node for node in maker)
            ]
            for member in options.keys() & {f"machines.{name}" for name in layout.nodes}:  # it may be replaced
                options[member] = [_after(option, member, f"{key}.drain") for option in options[member]]
            own = {f"machines.{name}" for name in (*layout.masters, *layout.nodes)}
            for other, choices in options.items():
                step = choices[0][0]
                if other.startswith("configure.") and other != layout.maker and own.intersection(step.after):
                    options[other] = [(dataclasses.replace(step, after=(*step.after, key)),)]

    def _section(self, name: str, shape: type[Any]) -> Any:
        value = self._document.get(name, shape())
        if isinstance(value, shape):
            return value
        example = "a list of steps, each starting with `- `" if shape is list else "a mapping of names to settings"
        if value != references.UNSET or not self.checker.problems:
            self.checker.add(self._top, name, f"must be {example}")
        self._broken.add(name)
        return shape()

    def _entries(self, section: str) -> Iterator[Entry]:
        entries = self._section(section, dict)
        self._check_size(len(self._result.options) + len(entries), self._top, section)
        taken = {entry.name for entry in self._of_clusters if entry.section == section}
        for name, settings in entries.items():
            entry = Entry(section, name, {} if settings is None else settings, tree.mark_of(entries, name))
            if name in taken:
                self.checker.add(entry.origin(), "", f"the cluster {name.rpartition('-')[0]} has this name; rename it")
            elif not isinstance(entry.settings, dict):
                self.checker.add(entry.origin(), "", "must be a mapping of settings, or {} for none")
            elif self.checker.read(_Identity, {"name": name}, Origin(section, {"": entry.mark} if entry.mark else {})):
                yield entry
                continue
            self._broken.add(entry.key)
            if section == "machines":
                self._groups.setdefault(name, [])
        yield from (entry for entry in self._of_clusters if entry.section == section)

    def _add_machines(self, entry: Entry) -> None:
        provider = self._expander.provider_name(entry.settings)
        settings = self._expander.inherited(entry, entry.settings, provider)
        origin = entry.origin(settings)
        identity = self.checker.read(_Identity, {"name": entry.name, "count": settings.get("count")}, origin)
        members: list[tuple[str, int | None]] = [(entry.name, None)]
        scaled = None
        if identity and identity.count is not None:
            least, most = bounds(identity.count)
            indexes = scaled = self._scaled(entry.name, most)
            if entry.key in self._booked:
                indexes = list(self._booked[entry.key])[: most if scaled is None else len(scaled)]
            indexes = range(1, min(least, MAX_RESOURCES + 1) + 1) if indexes is None else indexes
            self._check_size(len(self._result.options) + len(indexes), origin, "count")
            self._result.counts[entry.name], self._result.members[entry.name] = most, list(indexes)
            members = [(f"{entry.name}-{index}", index) for index in indexes]
        elif not identity:
            self._broken.add("machines")  # there is no telling which machines there are
        if entry.name in ("all", "ungrouped", "localhost"):
            self.checker.add(origin, "", f"Ansible keeps the name {entry.name!r} for itself; choose another")
        found = self._add(entry, members)
        ask = self._result.asks.get(entry.key)
        if ask and scaled is not None:
            self._result.asks[entry.key] = dataclasses.replace(ask, least=len(scaled), most=len(scaled))
        written = [str(group) for group in as_list(settings.get("groups", []))]
        # An empty group has no member to bring its `groups` into being.
        for group in [entry.name] if members else [entry.name, *written]:
            self._groups.setdefault(group, [])
        for name, _ in members:
            profile = next((node.profile for option in found[name] for node in option if node.profile), None)
            for group in dict.fromkeys(["all", name, entry.name, *(profile["groups"] if profile else written[:100])]):
                self._groups.setdefault(group, []).append(name)

    def _add(
        self, entry: Entry, members: Sequence[tuple[str, int | None]], implied: str | None = None
    ) -> dict[str, list[Option]]:
        found = self._expander.options(entry, members, implied)
        for name, options in found.items():
            key = f"{entry.section}.{name}"
            if key in self._result.options:
                self.checker.add(
                    entry.origin(), "", f"another of the {entry.section} is also called {name}; rename one"
                )
            elif options:
                self._result.options[key] = options
            else:
                self._broken.update((key, entry.key))
        return found

    def _check_size(self, resources: int, origin: Origin, setting: str = "") -> None:
        if resources > MAX_RESOURCES:
            message = "takes the environment over the limit of 10,000 resources; split it into several"
            self.checker.add(origin, setting, message)
            raise self.checker.refusal()

    def _link(self) -> None:
        options = self._result.options
        first = {node.key: node for choices in options.values() for node in choices[0]}
        self._check_size(len(first), self._top)
        others = {node.key: node for choices in options.values() for option in choices[1:] for node in option}
        warn_of_templates(list(first.values()), self.checker)
        linker = Linker({**others, **first}, self._outputs_of, self._broken, self.checker)
        for key, choices in options.items():
            options[key] = [tuple(map(linker.linked, option)) for option in choices]
        linker.targets({"outputs": self._document.get("outputs")}, self._top)
        for settings, origin in (*self._expander.unread, *self._steps.unread):
            linker.targets(settings, origin)
        linker.check_cycles(node for choices in options.values() for option in choices for node in option)

    def _outputs_of(self, node: Node) -> set[str]:
        if node.site is None:
            return set(_ACTION_OUTPUTS.get(node.kind, ("outputs",)))
        kind = self._catalog.provider(self._sites.by_id[node.site]).kinds[node.kind]
        return {"id", "name", *kind.outputs, *(_MACHINE_OUTPUTS if node.profile else ())}
