"""The YAML files in a request, and the little of TOSCA that its descriptions use. All faults are InputError."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from encamp.errors import InputError
from encamp.playbooks.runner import Files
from encamp.spec import syntax


def named(files: Files, stem: str) -> str | None:
    return next((name for name in (f"{stem}.yaml", f"{stem}.yml") if name in files.contents), None)


def text_of(files: Files, name: str) -> str:
    if name not in files.contents:
        raise InputError(f"driverFiles has no {name}")
    text = syntax.as_text(files.contents[name])
    if text is None:
        raise InputError(f"{name} is not UTF-8 text")
    return text


def documents(name: str, text: str) -> list[dict[str, Any]]:
    try:
        return [mapping(each, name) for each in syntax.load_all(text) if each is not None]
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None


def document(name: str, text: str) -> dict[str, Any]:
    return next(iter(documents(name, text)), {})


def mapping(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise InputError(f"{where} must be a mapping")
    return value or {}


def sequence(value: Any, where: str) -> list[Any]:
    if not isinstance(value, list | None):
        raise InputError(f"{where} must be a list")
    return value or []


class Tosca:
    """A topology template with its inputs given."""

    def __init__(self, files: Files, name: str, inputs: Mapping[str, Any]) -> None:
        self.name, self._top = name, document(name, text_of(files, name))
        self._topology = mapping(self._top.get("topology_template"), f"{name}: topology_template")
        declared = self._section("inputs")
        defaults = {key: each["default"] for key, each in declared.items() if "default" in each}
        self._inputs = {**defaults, **{key: value for key, value in inputs.items() if value is not None}}
        self.nodes = self._section("node_templates")

    def lineage(self, node: str) -> list[str]:
        """A node's type, and those that this file derives that from."""
        types, lineage = mapping(self._top.get("node_types"), self.name), []
        name = str(self.nodes[node].get("type"))
        while name and name not in lineage:
            lineage.append(name)
            name = str(mapping(types.get(name), self.name).get("derived_from") or "")
        return lineage

    def properties(self, of: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._value(each) for name, each in mapping(of.get("properties"), self.name).items()}

    def outputs(self) -> dict[str, tuple[str | None, Any]]:
        """The outputs: each a node and one of its attributes, or None and a value."""
        outputs: dict[str, tuple[str | None, Any]] = {}
        for name, output in self._section("outputs").items():
            value = output.get("value")
            if isinstance(value, dict) and "get_attribute" in value:
                asked = [str(each) for each in sequence(value["get_attribute"], f"{self.name}: get_attribute")]
                if len(asked) != 2 or asked[0] not in self.nodes:
                    raise InputError(f"{self.name}: the output {name} must name a node and one of its attributes")
                outputs[name] = (asked[0], asked[1])
            else:
                outputs[name] = (None, self._value(value))
        return outputs

    def _section(self, name: str) -> dict[str, dict[str, Any]]:
        entries = mapping(self._topology.get(name), f"{self.name}: {name}")
        return {str(key): mapping(each, f"{self.name}: {name}.{key}") for key, each in entries.items()}

    def _value(self, value: Any) -> Any:
        function = str(next(iter(value))) if isinstance(value, dict) and len(value) == 1 else ""
        if function == "get_input":
            if str(value[function]) not in self._inputs:
                raise InputError(f"{self.name} needs the input {value[function]!r}; send it as a resource property")
            return self._inputs[str(value[function])]
        if function.startswith("get_") or function in ("concat", "join", "token"):
            raise InputError(f"{self.name}: the function {function} is not supported here; use get_input")
        return value
