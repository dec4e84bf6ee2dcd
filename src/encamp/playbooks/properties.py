"""What a package's step is told, in the words of the resource-driver protocol, and what it may report back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from encamp.spec.packages import is_key

Topology = dict[str, dict[str, Any] | None]
"""What a resource owns, by name. In a change, None says that an entry is gone."""

_KEY_PARTS = ("keyName", "privateKey", "publicKey")


@dataclass(frozen=True)
class Properties:
    """Values are plain, but for keys: {type: key, keyName, privateKey, publicKey}."""

    resource: Mapping[str, Any] = field(default_factory=dict)
    system: Mapping[str, Any] = field(default_factory=dict)
    request: Mapping[str, Any] = field(default_factory=dict)
    location: Mapping[str, Any] = field(default_factory=dict)  # name, type and properties
    topology: Mapping[str, Any] = field(default_factory=dict)

    def private_keys(self) -> Iterator[str]:
        for values in (self.resource, self.system, self.request, self.location.get("properties", {})):
            yield from (
                str(value["privateKey"]) for value in values.values() if is_key(value) and "privateKey" in value
            )

    def context(self, key_file: Callable[[str], str] | None = None) -> dict[str, Any]:
        """Returns the variables of templates and playbooks. `key_file` stores a private key, and returns its path."""
        resource = _shown(self.resource, key_file)
        location = _shown(self.location.get("properties", {}), key_file)
        return {
            "properties": resource,
            "dl_properties": location,
            **resource,
            "system_properties": _shown(self.system, key_file),
            "request_properties": _shown(self.request, None),
            "deployment_location": {**self.location, "properties": location},
            "associated_topology": dict(self.topology),
        }


def _shown(values: Mapping[str, Any], key_file: Callable[[str], str] | None) -> dict[str, Any]:
    shown = dict(values)
    for name, value in values.items():
        if is_key(value):
            shown[name] = {part: value.get(part) for part in _KEY_PARTS}
            if key_file:
                # OpenSSH refuses a key whose last line is not ended.
                shown[f"{name}_path"] = key_file(str(value.get("privateKey")).rstrip("\n") + "\n")
                shown[f"{name}_name"] = value.get("keyName")
    return shown


def checked_topology(given: Any) -> Topology:
    """Raises ValueError."""
    if not isinstance(given, Mapping):
        raise ValueError("must be a mapping of names to {id, type}, or to null for what is gone")
    for name, entry in given.items():
        if entry is None:
            continue
        for part in ("id", "type"):
            if not isinstance(entry, Mapping) or entry.get(part) in (None, ""):
                raise ValueError(f"has no `{part}` for {name!r}; each entry needs an `id` and a `type`")
    return {name: entry and {"id": entry["id"], "type": entry["type"]} for name, entry in given.items()}


def merged(topology: Mapping[str, Any], changes: Topology) -> dict[str, Any]:
    return {name: entry for name, entry in {**topology, **changes}.items() if entry is not None}
