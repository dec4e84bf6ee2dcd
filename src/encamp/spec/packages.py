"""How a lifecycle package is laid out, and what can be found wrong with one before any machine is made."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

from encamp.errors import Problem
from encamp.spec import syntax
from encamp.text import suggest

UP = ("Create", "Install", "Configure", "Start", "Integrity")
DOWN = ("Stop", "Uninstall", "Delete")
RESERVED = ("system_properties", "request_properties", "deployment_location", "associated_topology")
DESCRIPTOR = "Definitions/lm/resource.yaml"

_A_LIST = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|#.*|%.*|---)*+[-\[]")
_NAMES_HOSTS = re.compile(rb"""\b(hosts|import_playbook)["']?\s*:""")
_READ_BY_ANSIBLE = {"tasks", "handlers", "vars", "defaults", "meta", "group_vars", "host_vars"}
_ONLY_CARRIED = {"files", "templates", "collections"}


def step_name(written: str) -> str:
    """Returns a step's name, so that `install` and `Install` are one.

    Raises ValueError for a name that could be taken for a path or a flag.
    """
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", written):
        raise ValueError(
            f"{written[:100]!r} is not a safe step name; use up to 100 letters, digits, '-', '_' and '.', "
            "starting with a letter or digit"
        )
    return _capitalised(written)


def _capitalised(name: str) -> str:
    return name[:1].upper() + name[1:]


def is_key(value: Any) -> bool:
    return isinstance(value, Mapping) and value.get("type") == "key"


class Package:
    """A package's files, by their path from its top. It is laid out for a resource driver, or is a plain folder."""

    def __init__(self, contents: Mapping[str, bytes]) -> None:
        self.contents = contents
        self.root = next((name[:18] for name in contents if name.lower().startswith("lifecycle/ansible/")), "")
        # A plain folder may well have a scripts/ of its own, for shell scripts.
        plain = not self.root and bool(self._steps_in("").keys() & {*UP, *DOWN} or not self._steps_in("scripts/"))
        self.config = None if plain else f"{self.root}config/"
        self.scripts = "" if plain else f"{self.root}scripts/"
        self.steps = self._steps_in(self.scripts)

    def _steps_in(self, folder: str) -> dict[str, str]:
        found: dict[str, str] = {}
        for name in sorted(self.contents):  # which is the order of preference: capitals first, .yaml before .yml
            if match := re.fullmatch(rf"{re.escape(folder)}([^/.][^/]*)\.ya?ml", name):
                step, content = _capitalised(match[1]), self.contents[name]
                # Variables and tasks lie beside the playbooks. A broken playbook must count, so this is no parse.
                if step in (*UP, *DOWN) or (_A_LIST.match(content) and _NAMES_HOSTS.search(content)):
                    found.setdefault(step, name)
        return found

    def inventory(self, location_type: str) -> str | None:
        """The package's own inventory for this type of location."""
        if self.config is None:
            return None
        names = {name.lower(): name for name in self.contents}
        endings = [f".{location_type}", *([".k8s"] if location_type.lower() == "kubernetes" else []), ""]
        for wanted in (f"{self.config}inventory{ending}" for ending in endings):
            if wanted in self.contents or any(name.startswith(f"{wanted}/") for name in self.contents):
                return wanted
            if wanted.lower() in names:
                return names[wanted.lower()]
        return None

    def names_own_hosts(self, location_type: str) -> bool:
        """Whether its plays run on hosts of its own choosing, not on the environment's inventory."""
        by_default = self.config and any(b"run_hosts" in self.contents[name] for name in self.steps.values())
        return bool(self.inventory(location_type) or by_default)

    def descriptor(self) -> dict[str, Any] | None:
        if DESCRIPTOR not in self.contents:
            return None
        try:
            described = syntax.load(self.contents[DESCRIPTOR], as_text=True)  # `default: 1.10` is no number
        except ValueError:
            return None
        return described if isinstance(described, dict) else None

    def declared(self) -> dict[str, dict[str, Any]] | None:
        """The properties in its descriptor, if it has one."""
        descriptor = self.descriptor()
        if descriptor is None:
            return None
        return {name: _mapping(each) for name, each in _mapping(descriptor.get("properties")).items()}

    def defaults(self) -> dict[str, Any]:
        return {name: _typed(each) for name, each in (self.declared() or {}).items() if "default" in each}

    def variable_problems(self, variables: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        """Each with the name of the variable at fault, or "" for one that is missing."""
        declared = self.declared()
        for name, value in variables.items():
            if name in RESERVED:
                yield name, f"a package's steps get {name!r} from Encamp; call the variable something else"
            elif declared is not None and name not in declared:
                yield name, f"the package declares no property {name!r} in {DESCRIPTOR}; {suggest(name, declared)}"
            elif is_key(value) and not (value.get("privateKey") and isinstance(value["privateKey"], str)):
                yield name, "a key needs a `privateKey`; add one, such as ${secret.KEY}"
        for name, each in (declared or {}).items():
            filled = name in variables or {"default", "value"} & each.keys() or _is_true(each.get("read-only"))
            if _is_true(each.get("required")) and not filled:
                yield "", f"the package requires the property {name!r}; add it"

    def problems(self) -> Iterator[Problem]:
        """Files are named from the package's top."""
        for step, name in self.steps.items():
            try:
                step_name(step)
            except ValueError as error:
                yield Problem(str(error), name)
            yield from syntax.playbook_problems(name, self.contents[name], templates=True)
        for name, content in self.contents.items():
            path = PurePosixPath(name)
            folders = set(path.parts[:-1])
            if self.config and name.startswith(self.config):
                yield from syntax.template_problems(name, content, plain_jinja=True)
            elif path.suffix == ".j2" and "collections" not in folders:
                yield from syntax.template_problems(name, content)
            elif name == DESCRIPTOR or (
                path.suffix in (".yml", ".yaml")
                and not folders & _ONLY_CARRIED
                and (folders & _READ_BY_ANSIBLE or path.stem == "requirements")
            ):
                yield from syntax.yaml_problems(name, content, templates=bool(folders & {"tasks", "handlers"}))
        yield from self._descriptor_problems()

    def _descriptor_problems(self) -> Iterator[Problem]:
        descriptor = self.descriptor() or {}
        others = any(name.startswith("Lifecycle/") and not name.startswith(self.root) for name in self.contents)
        for section in ("lifecycle", "operations"):
            listed = descriptor.get(section)
            steps = dict.fromkeys(map(str, listed)) if isinstance(listed, list) else _mapping(listed)
            for written, settings in steps.items():
                drivers = _mapping(_mapping(settings).get("drivers"))
                try:
                    step = step_name(written)
                except ValueError as error:
                    yield Problem(str(error), DESCRIPTOR)
                    continue
                if step not in self.steps and ("ansible" in drivers if drivers else not others):
                    yield Problem(f"there is no such step as {written}; add {self.scripts}{step}.yaml", DESCRIPTOR)


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _is_true(value: Any) -> bool:
    return str(value).lower() in ("true", "yes")


def _typed(declaration: Mapping[str, Any]) -> Any:
    value, kind = declaration["default"], str(declaration.get("type")).lower()
    try:
        return _is_true(value) if kind == "boolean" else {"integer": int, "float": float}[kind](value)
    except (KeyError, TypeError, ValueError):
        return value
