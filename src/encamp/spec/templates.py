"""Cluster templates: a folder whose cluster.yaml says how to make masters and nodes, and what to report."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field, model_validator

from encamp.errors import InputError, SettingError
from encamp.records import Origin
from encamp.spec import references, tree
from encamp.spec.bundle import Bundle
from encamp.spec.validation import Checker, origin_of
from encamp.text import listed, suggest
from encamp.values import Data, Line, Lines, PortNumber, Settings, Text

FILE_NAME = "cluster.yaml"
CLUSTER_VALUES = ("name", "masters", "nodes", "removed", "ca_certificate", "ca_key", "token")
_BUILT_IN = Path(__file__).parent.parent / "clusters" / "templates"
_BUILT_IN_AT = ".encamp/templates"  # in the bundle, so that a cluster keeps the template that it was made from


class Parameter(Settings):
    """A value that a cluster gives its template. One with no `default` is required."""

    default: Any = None
    description: Text = ""


class Heat(Settings):
    template: Line
    environment_files: Lines = ()
    parameters: Data = Field(default_factory=dict)


class Reported(Settings):
    """The names of the package's or the stack's outputs."""

    api_address: Line
    api_server_name: Line | None = None
    master_addresses: Line | None = None
    node_addresses: Line | None = None


class Definition(Settings):
    description: Text = ""
    parameters: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], Parameter | None] = Field(default_factory=dict)
    package: Line | None = None
    machine: Data = Field(default_factory=dict)
    master: Data = Field(default_factory=dict)
    node: Data = Field(default_factory=dict)
    heat: Heat | None = None
    outputs: Reported
    api_port: PortNumber | None = None  # of the first master, unless the parameter `api_endpoint` is set
    ranges: Lines = ()  # the parameters that are ranges of addresses, which may overlap nothing

    @model_validator(mode="after")
    def _has_one_form(self) -> Definition:
        if (self.package is None) == (self.heat is None):
            raise ValueError("give exactly one of package, heat")
        if self.heat and (self.machine or self.master or self.node):
            raise ValueError("Heat makes the machines, so remove `machine`, `master` and `node`")
        if self.heat and not (self.outputs.master_addresses and self.outputs.node_addresses):
            raise ValueError("with `heat`, `outputs` needs master_addresses and node_addresses; add them")
        return self


@dataclass(frozen=True)
class Template:
    folder: str
    definition: Definition
    written: tree.Map  # with its lines
    origin: Origin

    def path(self, name: str) -> str:
        return references.escaped(posixpath.normpath(posixpath.join(self.folder, name)))  # type: ignore[no-any-return]

    def maps(self, value: str) -> bool:
        """Whether the stack is told this value of the cluster."""
        return any(name == f"cluster.{value}" for name, _ in references.found_in(self.written.get("heat")))


def read_template(name: str, bundle: Bundle, checker: Checker) -> Template | None:
    """The template, or None after noting its faults. Raises SettingError if there is no such template."""
    folder = _locate(name, bundle)
    shown, before = posixpath.join(folder, FILE_NAME), len(checker.problems)
    try:
        written = tree.without(tree.parse(tree.decode(bundle.read(shown, "template"), shown), shown, checker.problems))
    except InputError as error:
        checker.problems += error.problems
        return None
    origin = origin_of("", written, (shown, 1))
    definition = checker.read(Definition, written, origin)
    if definition is None:
        return None
    template = Template(folder, definition, written, origin)
    _check_references(template, checker)
    if definition.package:
        _check_package_is_there(template, definition.package, bundle, checker)
    if definition.heat:
        _check_against_stack(template, definition.heat, bundle, checker)
    return template if len(checker.problems) == before else None


def _locate(name: str, bundle: Bundle) -> str:
    built_in = sorted(path.parent.name for path in _BUILT_IN.glob(f"*/{FILE_NAME}"))
    if name in built_in:
        bundle.mount(f"{_BUILT_IN_AT}/{name}", _BUILT_IN / name)
        return f"{_BUILT_IN_AT}/{name}"
    folder = bundle.relative(name)
    if posixpath.normpath(posixpath.join(folder, FILE_NAME)) not in bundle.folder(folder, "template"):
        message = f"{name!r} is no folder with a {FILE_NAME}, and no built-in template; {suggest(name, built_in)}"
        raise SettingError("template", message)
    return folder


def _check_references(template: Template, checker: Checker) -> None:
    known = [f"parameters.{name}" for name in template.definition.parameters]
    for part in ("machine", "master", "node", "heat"):
        more = [f"cluster.{name}" for name in CLUSTER_VALUES] if part == "heat" else ["cluster.name", "index"]
        for name, setting in references.found_in(template.written.get(part), part):
            if name not in (*known, *more):
                checker.add(template.origin, setting, f"${{{name}}} is not declared; {suggest(name, known + more)}")
    for name in set(template.definition.ranges) - template.definition.parameters.keys():
        checker.add(
            template.origin, "ranges", f"{name} is no parameter; {suggest(name, template.definition.parameters)}"
        )
    if template.definition.heat and not (template.maps("nodes") and template.maps("removed")):
        message = "to be resized, the stack must be given ${cluster.nodes} and ${cluster.removed}; map both"
        checker.add(template.origin, "heat.parameters", message)


def _check_package_is_there(template: Template, package: str, bundle: Bundle, checker: Checker) -> None:
    """Names a missing package at the template's line, as the step that runs it has no line of its own."""
    try:
        if not bundle.folder(bundle.relative(references.literal(template.path(package))), "package"):
            checker.add(
                template.origin, "package", f"{package!r} is no folder with playbooks; paths start at this file"
            )
    except SettingError as error:
        checker.add(template.origin, "package", str(error))


def _check_against_stack(template: Template, heat: Heat, bundle: Bundle, checker: Checker) -> None:
    path = references.literal(template.path(heat.template))
    try:
        stack = yaml.load(tree.decode(bundle.read(path), path), yaml.BaseLoader)
        declared, outputs = dict(stack.get("parameters") or {}), dict(stack.get("outputs") or {})
    except (SettingError, InputError) as error:
        checker.add(template.origin, "heat.template", str(error))
        return
    except (yaml.YAMLError, AttributeError, TypeError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).split()) if isinstance(error, yaml.YAMLError) else "it is not laid out as one"
        checker.add(template.origin, "heat.template", f"{path} is no HOT template: {cause}")
        return
    for name in heat.parameters.keys() - declared.keys():
        message = f"{heat.template} declares no such parameter; {suggest(name, declared)}"
        checker.add(template.origin, f"heat.parameters.{name}", message)
    required = [name for name, each in declared.items() if not (isinstance(each, dict) and "default" in each)]
    unset = [name for name in required if name not in heat.parameters]
    if unset and not heat.environment_files:
        checker.add(template.origin, "heat.parameters", f"{heat.template} also needs {listed(unset)}; map each")
    for value, name in template.definition.outputs.model_dump(exclude_none=True).items():
        if name not in outputs:
            message = f"{heat.template} has no output {name!r}; {suggest(name, outputs)}"
            checker.add(template.origin, f"outputs.{value}", message)
