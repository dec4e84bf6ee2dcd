"""Requests and results as they travel."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from encamp.compat.driver import archive
from encamp.errors import InputError
from encamp.playbooks.properties import Properties, Topology, checked_topology
from encamp.playbooks.runner import Files
from encamp.spec.packages import RESERVED, is_key, step_name
from encamp.text import Redactor

VERSION = "1.0.0"
RESULTS_TOPIC = "lm_vnfc_lifecycle_execution_events"

_SOUNDS_SECRET = re.compile(r"passw|secret|token|credential|private|os_key$|key-data|client_?config", re.IGNORECASE)
_SHORTEST_SECRET = 4


class Code(StrEnum):
    INFRASTRUCTURE = "INFRASTRUCTURE_ERROR"
    INTERNAL = "INTERNAL_ERROR"
    NOT_FOUND = "RESOURCE_NOT_FOUND"
    ALREADY_EXISTS = "RESOURCE_ALREADY_EXISTS"
    NO_CAPACITY = "INSUFFICIENT_CAPACITY"


class StepError(Exception):
    """Ends a step as FAILED."""

    def __init__(self, code: Code, description: object) -> None:
        super().__init__(str(description))
        self.code = code


@dataclass(frozen=True)
class Request:
    """A request as the Kafka topic spells it, which is also how it is stored. Its parts raise InputError."""

    fields: Mapping[str, Any]

    @classmethod
    def posted(cls, body: bytes, tenant: str | None, trace: Mapping[str, str]) -> Request:
        fields = {_snake(name): value for name, value in parsed(body).items()}
        return cls({**fields, "tenant_id": tenant, "logging_context": trace})

    def check(self) -> None:
        """Raises InputError unless the request has what every step needs."""
        self._field("systemProperties", dict)
        _ = self.step, self.properties, self.files

    @property
    def step(self) -> str:
        try:
            return step_name(self._field("lifecycleName", str))
        except ValueError as error:
            raise InputError(f"lifecycleName: {error}") from None

    @property
    def instance_name(self) -> str:
        return str(self._field("instanceName", str))

    @property
    def tenant(self) -> str | None:
        tenant = self.fields.get("tenant_id")
        return None if tenant is None else str(tenant)

    @property
    def trace(self) -> dict[str, str]:
        given = self.fields.get("logging_context")
        named = {name.lower(): str(value) for name, value in given.items()} if isinstance(given, dict) else {}
        return {name: value for name, value in named.items() if name.startswith("tracectx.")}

    @functools.cached_property
    def files(self) -> Files:
        return archive.unpacked(self._field("driverFiles", str))

    @property
    def location(self) -> dict[str, Any]:
        location = self._field("deploymentLocation", dict)
        if not location.get("name"):
            raise InputError("deploymentLocation has no `name`")
        if not isinstance(location.get("properties") or {}, dict):
            raise InputError("deploymentLocation.properties must be an object")
        return {**location, "properties": location.get("properties") or {}}

    @functools.cached_property
    def properties(self) -> Properties:
        resource, system, request = (self._typed(f"{whose}Properties") for whose in ("resource", "system", "request"))
        taken = [name for name in resource if name in RESERVED]
        if taken:
            raise InputError(f"a resource property cannot be called {taken[0]!r}, which templates get from the driver")
        try:
            topology = checked_topology(self._field("associatedTopology", dict, {}))
        except ValueError as error:
            raise InputError(f"associatedTopology {error}") from None
        return Properties(resource, system, request, self.location, {k: v for k, v in topology.items() if v})

    def redactor(self) -> Redactor:
        """Hides the request's secrets, even a bad request's. The protocol marks only keys, so the rest go by name."""
        fields = {name: value for name, value in self.fields.items() if name != "driver_files"}
        return Redactor(secret for secret in _secrets(fields, False) if len(secret) >= _SHORTEST_SECRET)

    def _field(self, name: str, shape: type, default: Any = None) -> Any:
        value = self.fields.get(_snake(name))
        if value is None and default is None:
            raise InputError(f"the request has no `{name}`")
        if value is not None and not isinstance(value, shape):
            raise InputError(f"{name} must be {'an object' if shape is dict else 'text'}")
        return default if value is None else value

    def _typed(self, name: str) -> dict[str, Any]:
        values = {}
        for key, given in self._field(name, dict, {}).items():
            if isinstance(given, dict) and "type" not in given:
                raise InputError(f'{name}.{key} has no `type`; send a map as {{"type": "map", "value": ...}}')
            if is_key(given) and not isinstance(given.get("privateKey"), str):
                raise InputError(f"{name}.{key} is a key with no `privateKey`")
            values[key] = given.get("value") if isinstance(given, dict) and not is_key(given) else given
        return values


def parsed(body: bytes) -> dict[str, Any]:
    try:
        value = json.loads(body)
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()  # what no result or file could hold
    except (ValueError, RecursionError):
        raise InputError("the request is not valid JSON") from None
    if not isinstance(value, dict):
        raise InputError("the request must be a JSON object")
    if _is_deeper(value, 64):
        raise InputError("the request is over the limit of 64 levels")
    return value


def _snake(name: str) -> str:
    return re.sub("(?=[A-Z])", "_", name).lower()


def _is_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(item, levels - 1) for item in items)


def _secrets(value: Any, named_so: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            # A kubeconfig as a map holds much that is no secret, and names the parts that are.
            yield from _secrets(item, bool(_SOUNDS_SECRET.search(name)) or (named_so and name == "value"))
    elif isinstance(value, list):
        for item in value:
            yield from _secrets(item, named_so)
    elif named_so and isinstance(value, str):
        yield value
        # A kubeconfig as text.
        yield from re.findall(r"""(?:token|password|key-data)["']?\s*:\s*["']?([^\s"',}]+)""", value)


@dataclass
class Outcome:
    """A step's outputs and topology. It is filled in as the step goes, so a failure reports what was made."""

    outputs: dict[str, Any] = field(default_factory=dict)
    topology: Topology = field(default_factory=dict)

    def result(self, name: str, status: str = "COMPLETE") -> dict[str, Any]:
        parts = {"outputs": self.outputs, "associatedTopology": self.topology}
        return {"requestId": name, "status": status, **parts, "version": VERSION}

    def failure(self, name: str, code: Code, description: str) -> dict[str, Any]:
        return {**self.result(name, "FAILED"), "failureDetails": {"failureCode": code, "description": description}}
