"""Loads a file into a manifest: everything that is wanted, with nothing left to read from outside."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from encamp.declarations import SECTIONS, Machine
from encamp.errors import InputError, Problem
from encamp.records import Site, StoredLease, StoredManifest
from encamp.spec import references, tree
from encamp.spec.bundle import Bundle
from encamp.spec.validation import MAX_PROBLEMS
from encamp.spec.variables import Variables
from encamp.text import label_value, nearest, suggest
from encamp.times import parse_time
from encamp.values import Count, Data, Duration, Line, Name, Settings, Text, Wait

EARLIEST = "earliest"
FILE_NAMES = ("encamp.yaml", "encamp.yml")
_OUTSIDE = ("env", "secret")
_SECRET_NAME = "name: is shown everywhere, so it cannot hold a secret; use ${env.X} or ${vars.X}"


class Reminder(Settings):
    """A warning among the events shortly before the end, and a command to run then on this computer."""

    before: Duration = 900.0
    run: Text | None = Field(None, description="A shell line, run in the file's folder.")


class Lease(Settings):
    """A window of time for which the environment is up."""

    start: Line = Field("now", description="A time such as 2030-01-02 09:00+01:00, `now` or `earliest`.")
    length: Duration = Field(alias="for", description="Such as 8h.")
    warn: Reminder | None = None

    @field_validator("start")
    @classmethod
    def _is_a_time(cls, start: str) -> str:
        if start.lower() != EARLIEST:
            parse_time(start, 0)
        return start

    def stored(self) -> StoredLease:
        warn = self.warn
        return {
            "start": self.start,
            "length": self.length,
            "warn": {"before": warn.before, "run": warn.run} if warn else None,
        }


class Header(Settings):
    """The file's keys that are not resources."""

    version: Annotated[Literal[1], BeforeValidator(lambda value: 1 if value == "1" else value)] = 1
    name: Name | None = Field(None, description="Default: the folder's name. Unique per owner.")
    ttl: Duration | None = Field(None, description="How long it lives, such as 4h. Default: until `down`.")
    lease: Lease | None = None
    on_failure: Literal["retry", "abort", "keep"] = "retry"
    retries: Count = Field(2, description="New tries for a resource that fails, under `on_failure: retry`.")
    capacity_wait: Wait = Field(600.0, description="How long `up` waits for room before it gives up.")
    spares: Count = Field(0, le=100, description="Environments to keep up, for `encamp run` and pytest to claim.")
    vars: Data = Field(default_factory=dict, description="Values for ${vars.NAME}; --var overrides them.")
    providers: Data = Field(default_factory=dict)
    defaults: Data = Field(default_factory=dict)
    outputs: Data = Field(default_factory=dict, description="Values to report once it is up.")

    @field_validator("lease")
    @classmethod
    def _has_one_end(cls, lease: Lease | None, info: ValidationInfo) -> Lease | None:
        if lease and info.data.get("ttl"):
            raise ValueError("`ttl` says when it ends too; keep one of the two")
        return lease


@dataclass
class Manifest:
    """A file as it has been read.

    `document` has its variables filled in. The rest grows as it is compiled, and is stored with it.
    """

    document: dict[str, Any]
    bundle: Bundle
    secrets: list[str] = field(default_factory=list)
    sites: dict[str, Site] = field(default_factory=dict)  # by provider name
    keys: dict[str, str] = field(default_factory=dict)  # public keys, by the private key's path
    problems: list[Problem] = field(default_factory=list)  # found while loading; reported with the rest
    secret_marks: set[tree.Mark | None] = field(default_factory=set)
    uploaded_secrets: list[str] = field(default_factory=list)  # on a server: the caller's, without the operator's
    is_builder: bool = False  # it builds an image for another file
    mark: tree.Mark | None = None  # where to report what has no line of its own

    def stored(self) -> StoredManifest:
        stored: StoredManifest = {
            "document": self.document,
            "directory": self.bundle.directory,
            "bundle": self.bundle.stored(),
            "sites": {name: site.stored() for name, site in self.sites.items()},
            "keys": self.keys,
        }
        if self.uploaded_secrets:
            stored["uploaded_secrets"] = self.uploaded_secrets
        return stored

    @classmethod
    def restored(cls, stored: StoredManifest, contents: Mapping[str, bytes]) -> Manifest:
        return cls(
            stored["document"],
            Bundle(stored["directory"], stored["bundle"], contents),
            sites={name: Site(**site) for name, site in stored["sites"].items()},
            keys=dict(stored["keys"]),
            uploaded_secrets=stored.get("uploaded_secrets", []),
        )


def locate(file: str | os.PathLike[str] | None) -> Path:
    """The file that `-f` means: itself, or the one in that folder."""
    path = Path(file or ".")
    if path.is_dir():
        return next((path / name for name in FILE_NAMES if (path / name).exists()), path / FILE_NAMES[0])
    return path


def default_name(path: Path) -> str:
    folder = path.resolve().parent.name
    return label_value(re.sub(r"\s+", "-", folder).strip("._-") or "encamp")


def config_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "encamp")


def user_providers(problems: list[Problem]) -> dict[str, Any]:
    """The providers in the user's own config.yaml."""
    path = config_folder() / "config.yaml"
    if not os.path.exists(path):  # noqa: PTH110 (Path's own raises in a folder we may not enter)
        return {}
    config = tree.without(tree.read(path, str(path), problems))
    for key, value in config.items():
        if key != "providers" or not isinstance(value, dict):
            message = f"{key}: this file takes one key, `providers`, which holds a mapping"
            raise InputError(Problem(message, *config.marks[key]))
    return config.get("providers") or {}


class Source:
    """A file that has been read, and whose variables are still open."""

    def __init__(self, file: str | os.PathLike[str] | None) -> None:
        shown = locate(file)
        self.shown, self.path = str(shown), shown.resolve()
        self.text = tree.text_of(shown)
        self._environ: Mapping[str, str] = os.environ
        self._parse()

    def _parse(self) -> None:
        self._problems: list[Problem] = []
        self.tree = tree.without(_as_meant(tree.parse(self.text, self.shown, self._problems), self._problems))
        declared = self.tree.get("vars")
        self.variables: dict[str, Any] = declared if isinstance(declared, dict) else {}

    def name(self, given: Mapping[str, Any]) -> str:
        problems: list[Problem] = []
        variables = Variables(self.variables, given, self._environ, problems)
        name = variables.fill(self._only("name")).get("name")
        if variables.secrets:
            problems.append(Problem(_SECRET_NAME, *self.tree.marks["name"]))
        if problems:
            raise InputError([*self._problems, *problems])
        return default_name(self.path) if name is None else name if isinstance(name, str) else json.dumps(name)

    def manifest(self, given: Mapping[str, Any], remembered: Mapping[str, Any]) -> Manifest:
        problems = list(self._problems)
        variables = Variables(self.variables, {**remembered, **given}, self._environ, problems)
        document = variables.fill(tree.without(self.tree, "vars"))
        if not isinstance(self.tree.get("vars", {}), dict):
            document.put("vars", self.tree["vars"], self.tree)
        own = document.get("providers", {})
        if isinstance(own, dict):
            # Only those in use: another's secrets need not be set, and are not ours to store.
            used = self._shared_providers(own, {*own, *_provider_names(document)}, variables, problems)
            document.put("providers", _over(used, own), document)
        known = {*self.variables, *variables.used, *_variable_names(self.variables)}
        for name in given.keys() - known:
            problems.append(Problem(f"--var {name}: there is no such variable; {suggest(name, known)}", self.shown))
        _type_free_data(document)
        if isinstance(document.get("outputs"), dict):
            _type_flags(document["outputs"])
        if isinstance(document.get("releases"), dict):
            for release in document["releases"].values():
                if isinstance(release, dict) and isinstance(release.get("values"), dict):
                    _type_flags(release["values"])
        return Manifest(
            tree.without(document),
            self._new_bundle(),
            sorted(variables.secrets),
            problems=problems,
            secret_marks=variables.secret_marks,
            mark=(self.shown, 1),
        )

    def environ(self) -> dict[str, str]:
        """The values of the ${env.X} and ${secret.X} that it names, for a server to fill in."""
        named = (reference.partition(".") for reference, _ in references.found_in(self.tree))
        return {name: self._environ[name] for space, _, name in named if space in _OUTSIDE and name in self._environ}

    def _new_bundle(self) -> Bundle:
        return Bundle(str(self.path.parent))

    def _shared_providers(
        self, own: dict[str, Any], wanted: set[str], variables: Variables, problems: list[Problem]
    ) -> dict[str, Any]:
        shared = user_providers(problems)
        used: dict[str, Any] = variables.fill(tree.without(shared, *(shared.keys() - wanted)))
        return used

    def providers(self) -> Manifest:
        """A manifest of nothing but the file's providers, for commands that make nothing."""
        return providers_only(self._only("providers").get("providers", {}), self.variables, self.path.parent)

    def provider_names(self) -> set[str]:
        """The providers that its entries and defaults name, as far as that can be told without compiling it."""
        entries = tree.without(self.tree, "vars", "providers", "configure", "outputs")
        return set(_provider_names(Variables(self.variables, {}, self._environ, []).fill(entries)))

    def _only(self, key: str) -> tree.Map:
        return tree.without(self.tree, *(self.tree.keys() - {key}))


def providers_only(own: Any, declared: dict[str, Any], directory: Path) -> Manifest:
    problems: list[Problem] = []
    variables = Variables(declared, {}, os.environ, problems)
    providers = _over(user_providers(problems), own if isinstance(own, dict) else {})
    for name, options in providers.items():
        if isinstance(options, dict):
            providers[name] = variables.fill(tree.without(options, "defaults"))
    return Manifest({"providers": providers}, Bundle(str(directory)), sorted(variables.secrets), problems=problems)


def _as_meant(top: tree.Map, problems: list[Problem]) -> tree.Map:
    """Notes a mistyped or misplaced key and reads on as if it were right, or all that needs it would be wrong too."""
    sections = ["vars", "providers", "defaults", "configure", "clusters", "images", *SECTIONS]
    known = [*Header.model_fields, *sections]
    for key in [key for key in top if key not in known][:MAX_PROBLEMS]:
        meant = nearest(key, known)
        # `image: debian` is a machine's key, and `image: {base: ...}` a slip for the section.
        if key in Machine.model_fields and not (f"{key}s" in sections and isinstance(top[key], dict)):
            fix = "put it in a machine, or under `defaults` for all of them"
            problems.append(Problem(f"{key}: is a machine's key; {fix}", *top.marks[key]))
            top["defaults"] = _with_default(top, key)
            top.marks.setdefault("defaults", top.marks[key])
            del top[key]
        elif meant and meant in sections and meant not in top:
            problems.append(Problem(f"{key}: unknown key {key!r}; did you mean {meant!r}?", *top.marks[key]))
            top[meant], top.marks[meant] = top.pop(key), top.marks[key]
    return top


def _with_default(top: tree.Map, key: str) -> Any:
    """The file's `defaults` with this top-level key among them. If they are no mapping, that is reported later."""
    defaults, misplaced = top.get("defaults") or {}, tree.Map()
    misplaced.put(key, top[key], top)
    return tree.merged(misplaced, defaults, depth=0) if isinstance(defaults, dict) else defaults


def _over(shared: dict[str, Any], own: dict[str, Any]) -> tree.Map:
    """The file's providers over the user's. One of another type has nothing in common with its namesake."""
    providers = tree.merged(shared, own, depth=2)
    for name in shared.keys() & own.keys():
        theirs, ours = shared[name], own[name]
        if ours is None:
            providers.put(name, theirs, shared)
        elif isinstance(ours, dict) and isinstance(theirs, dict):
            providers[name] = providers[name] if ours.get("type") in (None, theirs.get("type", name)) else ours
    return providers


def _variable_names(value: Any) -> Iterator[str]:
    return (name.split(".")[1] for name, _ in references.found_in(value) if name.startswith("vars."))


def _provider_names(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(value.get("provider"), str):
        yield value["provider"]
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _provider_names(item)


def _type_flags(value: Any) -> None:
    """Gives the flags in free data their types. It works in place, so that each value keeps its line."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list):
            _type_flags(item)
        else:
            value[key] = tree.free_data(item)


def _type_free_data(value: Any) -> None:
    """Done before the manifest is stored, as JSON cannot tell `True` from "True"."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if key == "vars" and isinstance(item, dict):
                _type_flags(item)
            else:
                _type_free_data(item)
