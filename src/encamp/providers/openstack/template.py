"""Reads a HOT template with all that it names: nested templates, `get_file`, and environment files."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

import yaml

from encamp.provider import SettingError, listed, suggest

Read = Callable[[str, str], str]

_URL = re.compile(r"[a-z][a-z0-9+.-]*://")
_TEMPLATE_ENDINGS = (".yaml", ".template")  # all that Heat takes as a nested template
_VERSION_KEYS = {"heat_template_version", "HeatTemplateFormatVersion", "AWSTemplateFormatVersion"}
_MOST_NODES = 200_000


class _Loader(yaml.SafeLoader):
    """Reads YAML as Heat does: a version such as 2018-08-31 is text, and no date."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


class Package(TypedDict):
    """What Heat needs. Each path in it is rewritten to its file's key in `files`."""

    template: str
    files: dict[str, str]
    environment_files: list[str]


def load(read: Read, template: str, environment_files: Sequence[str], parameters: Mapping[str, Any]) -> Package:
    """Reads and checks a stack's files. `read` takes a path from the file's folder, and the setting to blame."""
    reader = _Reader(read)
    top = reader.template(posixpath.normpath(template), "template")
    keys = [posixpath.normpath(path) for path in environment_files]
    _check_parameters(top, [reader.environment(key) for key in keys], parameters)
    return Package(template=json.dumps(top), files=reader.files, environment_files=keys)


def _check_parameters(template: Any, environments: Sequence[Any], given: Mapping[str, Any]) -> None:
    declared = template.get("parameters") or {}
    if "heat_template_version" not in template or not isinstance(declared, dict):
        return  # Heat has its own words for those
    for name in given:
        if name not in declared:
            fix = suggest(name, map(str, declared))
            raise SettingError(f"parameters.{name}", f"the template has no such parameter; {fix}")
    sections = [each.get(section) for each in environments for section in ("parameters", "parameter_defaults")]
    known = {name for name, value in given.items() if value is not None}
    known.update(*(section for section in sections if isinstance(section, dict)))
    needed = [name for name, each in declared.items() if isinstance(each, dict) and each.get("default") is None]
    missing = [str(name) for name in needed if name not in known]
    if missing:
        raise SettingError("parameters", f"the template has no default for {listed(missing, 20)}; give a value")


class _Reader:
    def __init__(self, read: Read) -> None:
        self.files: dict[str, str] = {}
        self._read = read
        self._open: list[str] = []
        self._nodes = 0

    def template(self, path: str, setting: str) -> dict[str, Any]:
        if path in self._open:
            raise SettingError(setting, f"the templates nest in a circle: {' -> '.join([*self._open, path])}")
        document = self._document(path, setting)
        if not _VERSION_KEYS & document.keys():
            raise SettingError(setting, f"{path} is no Heat template; start it with `heat_template_version`")
        self._open.append(path)
        try:
            rewritten: dict[str, Any] = self._rewritten(document, path, setting)
        except RecursionError:
            raise SettingError(setting, f"{path} nests too deeply, or holds an alias of itself") from None
        self._open.pop()
        return rewritten

    def environment(self, path: str) -> dict[str, Any]:
        document = self._document(path, "environment_files")
        try:
            self._count(document, path, "environment_files")
            registry = document.get("resource_registry")
            if isinstance(registry, dict):
                document["resource_registry"] = self._registry(registry, posixpath.dirname(path))
        except RecursionError:
            raise SettingError("environment_files", f"{path} nests too deeply, or holds an alias of itself") from None
        self.files[path] = json.dumps(document, default=str)
        return document

    def _registry(self, registry: Mapping[str, Any], folder: str) -> dict[str, Any]:
        base = str(registry.get("base_url", "")).removeprefix("file://")
        if _URL.match(base):
            return dict(registry)  # Heat fetches those itself
        folder, result = posixpath.join(folder, base), {}
        for name, value in registry.items():
            if isinstance(value, dict):
                result[name] = self._registry(value, folder)
            elif name != "base_url":
                result[name] = self._nested(value, folder, "environment_files")
        return result

    def _document(self, path: str, setting: str) -> dict[str, Any]:
        try:
            document = yaml.load(self._read(path, setting), _Loader)
        except yaml.MarkedYAMLError as error:
            line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
            raise SettingError(setting, f"{path}{line} is not valid YAML: {error.problem}") from None
        except (yaml.YAMLError, RecursionError, ValueError):
            raise SettingError(setting, f"{path} is not valid YAML") from None
        if not isinstance(document, dict | None):
            raise SettingError(setting, f"{path} must be a YAML mapping")
        return document or {}

    def _spend(self, path: str, setting: str) -> None:
        self._nodes += 1
        if self._nodes > _MOST_NODES:
            raise SettingError(setting, f"with {path}, the templates are over the limit of 200,000 nodes")

    def _count(self, value: Any, path: str, setting: str) -> None:
        self._spend(path, setting)
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                self._count(item, path, setting)

    def _rewritten(self, value: Any, path: str, setting: str) -> Any:
        self._spend(path, setting)
        if isinstance(value, list):
            return [self._rewritten(item, path, setting) for item in value]
        if not isinstance(value, dict):
            return value if isinstance(value, str | int | float | None) else str(value)
        folder, result = posixpath.dirname(path), {}
        for key, item in value.items():
            if key == "get_file" and isinstance(item, str):
                result[key] = self._included(item, folder, setting)
            elif key == "type" and isinstance(item, str):
                result[key] = self._nested(item, folder, setting)
            else:
                result[key] = self._rewritten(item, path, setting)
        return result

    def _included(self, name: str, folder: str, setting: str) -> str:
        name = name.removeprefix("file://")
        if _URL.match(name):
            raise SettingError(setting, f"get_file: {name} is not fetched; keep a copy beside the template")
        path = posixpath.normpath(posixpath.join(folder, name))
        key = f"text:{path}"  # the same file may also be a nested template, which is rewritten
        self.files[key] = self._read(path, setting)
        return key

    def _nested(self, name: Any, folder: str, setting: str) -> Any:
        if not (isinstance(name, str) and name.endswith(_TEMPLATE_ENDINGS)) or _URL.match(name.removeprefix("file://")):
            return name
        path = posixpath.normpath(posixpath.join(folder, name.removeprefix("file://")))
        if path not in self.files:
            self.files[path] = json.dumps(self.template(path, setting))
        return path
