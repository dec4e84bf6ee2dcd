"""Turns an entry of `clusters` into ordinary entries, and the three actions around them.

authority -> drain -> the machines' package, or the stack -> the cluster itself
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from encamp.errors import SettingError
from encamp.records import Node
from encamp.spec import references, tree
from encamp.spec.bundle import Bundle
from encamp.spec.entries import Entry
from encamp.spec.templates import Template, read_template
from encamp.spec.validation import Checker
from encamp.text import digest, listed, suggest
from encamp.values import Count, Data, Duration, Line, Name, Settings

OUTPUTS = ("api_address", "ca_certificate", "master_addresses", "node_addresses")
_FREE_TO_CHANGE = ("nodes", "timeout", "ready", "drain")  # the last three are about Encamp, not the cluster
_LONGEST_NAME = 48  # leaves room for `-master-1`
_WHY_AGAIN = "the cluster changes"
_TIME_TO_REPORT = 60.0  # an action's own deadline comes first, as it knows what it was waiting for

Scaled = Callable[[str, int], Sequence[int] | None]


class Cluster(Settings):
    """Masters and nodes, made as a template says."""

    template: Line = Field(description="`kubernetes`, `kubernetes-heat`, or a folder with a cluster.yaml.")
    provider: Name | None = None
    masters: Annotated[Count, Field(ge=1, le=99)] = 1
    nodes: Annotated[Count, Field(le=5000)] = 1
    parameters: Data = Field(default_factory=dict, description="Values for the template's parameters.")
    machine: Data = Field(default_factory=dict, description="Settings of all its machines.")
    master: Data = Field(default_factory=dict, description="Settings of its masters, over `machine`.")
    node: Data = Field(default_factory=dict, description="Settings of its nodes, over `machine`.")
    ready: Literal["nodes", "none"] = Field("nodes", description="Whether to wait until every node is Ready.")
    drain: bool = Field(True, description="Whether a node is drained before it is deleted.")
    timeout: Duration = 1800.0


def node_group(cluster: str) -> str:
    return f"{cluster}-node"


def read_cluster(entry: Entry, bundle: Bundle, checker: Checker, scaled: Scaled) -> Layout | None:
    """What an entry of `clusters` is made of, or None after noting its faults."""
    origin, before = entry.origin(), len(checker.problems)
    if len(entry.name) > _LONGEST_NAME or set(entry.name) & set("._") or not entry.name.islower():
        checker.add(origin, "", "its nodes are named after it; use up to 48 lower-case letters, digits and '-'")
    settings = checker.read(Cluster, tree.without(entry.settings), origin)
    if settings is None:
        return None
    try:
        template = read_template(references.literal(settings.template), bundle, checker)
    except SettingError as error:
        checker.add(origin, "template", str(error))
        return None
    if template is None:
        return None
    for setting, message in _mismatches(settings, template):
        checker.add(origin, setting, message)
    if len(checker.problems) > before:
        return None
    indexes = scaled(node_group(entry.name), settings.nodes)
    return Layout(entry, settings, template, list(range(1, settings.nodes + 1) if indexes is None else indexes))


def _mismatches(settings: Cluster, template: Template) -> Iterator[tuple[str, str]]:
    declared = template.definition.parameters
    for name in settings.parameters.keys() - declared.keys():
        yield f"parameters.{name}", f"the template declares no such parameter; {suggest(name, declared)}"
    required = (name for name, each in declared.items() if not each or "default" not in each.model_fields_set)
    unset = [name for name in required if name not in settings.parameters]
    if unset:
        yield "parameters", f"the template needs {listed(unset, 20)}; add each under `parameters`"
    for part in ("machine", "master", "node"):
        if template.definition.heat and getattr(settings, part):
            yield part, "Heat makes this cluster's machines, so use the template's `parameters`"
        elif "count" in getattr(settings, part):
            yield f"{part}.count", "the cluster's `masters` and `nodes` say how many; remove it"
    if template.definition.heat and settings.masters > 1 and not template.maps("masters"):
        yield "masters", "this template makes one master; write 1, or choose another template"


@dataclasses.dataclass(frozen=True)
class Layout:
    """What one cluster is made of."""

    entry: Entry
    settings: Cluster
    template: Template
    indexes: list[int]  # of its nodes

    @property
    def masters(self) -> list[str]:
        return [f"{self.entry.name}-master-{index}" for index in range(1, self.settings.masters + 1)]

    @property
    def nodes(self) -> list[str]:
        return [f"{node_group(self.entry.name)}-{index}" for index in self.indexes]

    @property
    def maker(self) -> str:
        """The key of the stack or the package run."""
        return f"{'stacks' if self.template.definition.heat else 'configure'}.{self.entry.name}-cluster"

    def entries(self) -> Iterator[Entry]:
        """Its entry of `stacks`, or its two of `machines`."""
        name, own, mark = self.entry.name, self.entry.settings, self.entry.mark
        provider = tree.without(own, *(own.keys() - {"provider"}))
        heat = self.template.definition.heat
        if heat:
            stack = {
                "template": self.template.path(heat.template),
                "environment_files": [self.template.path(file) for file in heat.environment_files],
                "parameters": self._filled(heat.parameters),
                "timeout": f"{self.settings.timeout:f}s",
            }
            yield Entry("stacks", f"{name}-cluster", tree.merged(provider, stack), mark)
            return
        for role, count in (("master", self.settings.masters), ("node", self.settings.nodes)):
            theirs = (self._filled(self.template.written.get(part, {})) for part in ("machine", role))
            ours = (own.get(part) or {} for part in ("machine", role))
            settings = tree.merged(*theirs, provider, *ours, {"count": count})
            yield Entry("machines", f"{name}-{role}", settings, mark, self._api_ports() if role == "master" else ())

    def _api_ports(self) -> tuple[int, ...]:
        port = self.template.definition.api_port
        is_called = self.settings.ready == "nodes" and not self._parameters().get("api_endpoint")
        return (port,) if port and is_called else ()

    def ranges(self) -> dict[str, str]:
        """The ranges of addresses that the cluster keeps for itself, by parameter."""
        return {name: str(self._parameters()[name]) for name in self.template.definition.ranges}

    def step(self) -> dict[str, Any] | None:
        """Its entry of `configure`."""
        package = self.template.definition.package
        if package is None:
            return None
        values = {**self._cluster_values(), "masters": self.masters, "nodes": self.nodes}
        del values["removed"]
        return {
            "name": f"{self.entry.name}-cluster",
            "package": self.template.path(package),
            "hosts": [f"{self.entry.name}-master", node_group(self.entry.name)],
            "vars": {**self._parameters(), **{f"cluster_{name}": value for name, value in values.items()}},
            "timeout": f"{self.settings.timeout:f}s",
        }

    def actions(self) -> list[Node]:
        key, origin, settings, definition = self.entry.key, self.entry.origin(), self.settings, self.template.definition
        shape = {"masters": self.masters, "nodes": self.nodes, "maker": self.maker, "timeout": settings.timeout}
        reported = {
            value: f"${{{self.maker}.outputs.{name}}}"
            for value, name in definition.outputs.model_dump(exclude_none=True).items()
        }
        itself = {
            **shape,
            "hosts": [] if definition.heat else [*self.masters, *self.nodes],
            "reported": reported,
            "ready": settings.ready,
            "drained": f"${{{key}.drain.nodes}}",
        }
        timeout = settings.timeout + _TIME_TO_REPORT
        about = {"hosts": [], "template": settings.template, "fixed": self.fixed(), "outputs": dict(definition.outputs)}
        drain = {**shape, "hosts": [], "drain": settings.drain}
        return [
            Node(f"{key}.authority", "authority", None, about, origin, why_again=_WHY_AGAIN),
            Node(
                f"{key}.drain",
                "drain",
                None,
                drain,
                origin,
                (f"{key}.authority",),
                timeout=timeout,
                why_again=_WHY_AGAIN,
            ),
            Node(key, "cluster", None, itself, origin, (self.maker,), timeout=timeout, why_again=_WHY_AGAIN),
        ]

    def fixed(self) -> dict[str, str]:
        """A digest of each setting that cannot change once the cluster stands."""
        found: dict[str, str] = {}
        for name, value in self.settings.model_dump(exclude=set(_FREE_TO_CHANGE)).items():
            parts = {f"{name}.{key}": item for key, item in value.items()} if isinstance(value, dict) else {name: value}
            found.update((setting, digest(item)[:16]) for setting, item in parts.items())
        return found

    def _parameters(self) -> dict[str, Any]:
        defaults = {name: each.default for name, each in self.template.definition.parameters.items() if each}
        return tree.free_data({**references.escaped(defaults), **self.settings.parameters})  # type: ignore[no-any-return]

    def _cluster_values(self) -> dict[str, Any]:
        authority = f"{self.entry.key}.authority"
        holes = sorted(set(range(1, max(self.indexes, default=0))).difference(self.indexes))
        return {
            "name": self.entry.name,
            "masters": self.settings.masters,
            "nodes": len(self.indexes),
            "removed": [str(index - 1) for index in holes],  # a Heat group numbers its members from 0
            "ca_certificate": f"${{{authority}.certificate}}",
            "ca_key": f"${{{authority}.key}}",
            "token": f"${{{authority}.token}}",
        }

    def _filled(self, written: Any) -> Any:
        values = {f"parameters.{name}": value for name, value in self._parameters().items()}
        values.update((f"cluster.{name}", value) for name, value in self._cluster_values().items())
        return references.fill(written, lambda name, _: values.get(name, references.LATER))
