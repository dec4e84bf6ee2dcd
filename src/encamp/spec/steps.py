"""The `configure` list: which machines each step runs on, and in what order."""

from __future__ import annotations

import dataclasses
import fnmatch
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, TypeVar

from pydantic import Field, field_validator, model_validator

from encamp.errors import InputError, Problem, SettingError
from encamp.records import Node, Origin
from encamp.spec import references, syntax, tree
from encamp.spec.bundle import UPLOADED, Bundle
from encamp.spec.packages import DOWN, UP, Package
from encamp.spec.validation import Checker, origin_of
from encamp.text import label_value, listed, suggest
from encamp.values import Data, Duration, Line, Lines, Name, Names, Settings, Text, Wait, absolute

T = TypeVar("T")
Groups = Mapping[str, Sequence[str]]
"""Machine names by group. Every machine is also a group of one, and `all` holds them all."""


class Retry(Settings):
    """How a step is tried again while a host is unreachable."""

    every: Duration = Field(5.0, description="The least time from the start of one attempt to the next.")
    deadline: Wait = Field(300.0, description="No attempt starts later than this after the first.")


class Location(Settings):
    """What a package written for a resource driver sees as `deployment_location`."""

    name: Line | None = None
    type: Line | None = None
    properties: Data = Field(default_factory=dict)


class Step(Settings):
    """A playbook, a package of them, or shell commands, to run once its machines are ready."""

    name: Name | None = Field(None, description="Default: the name of the playbook, package or script.")
    playbook: Line | None = None
    package: Line | None = Field(None, description="A folder of playbooks: Install, Configure, Start, Stop ...")
    shell: Text | None = Field(None, description="Lines for the machine's sh, which stops at the first that fails.")
    script: Line | None = Field(None, description="A script's file, to run on the machine.")
    become: bool = Field(False, description="Runs a `shell` or `script` as root, through sudo.")
    hosts: Lines = Field(("all",), description="Machines, groups or patterns.")
    vars: Data = Field(default_factory=dict)
    after: Names = Field((), description="Steps or machines to wait for.")
    inventory: Lines = Field((), description="The project's own, for its groups and variables. Not for its hosts.")
    files: Lines = Field((), description="Files, as globs, that are always stored, and whose change runs it again.")
    timeout: Duration = 3600.0
    retry: Retry | None = None
    location: Location | None = None

    @model_validator(mode="after")
    def _is_one_thing(self) -> Step:
        if sum(map(bool, (self.playbook, self.package, self.shell, self.script))) != 1:
            raise ValueError("needs either a `playbook`, a `package`, a `shell` or a `script`; give one of them")
        if self.shell or self.script:
            return self._is_plain()
        if self.become:
            raise ValueError("`become` goes with a `shell` or a `script`; a play has a `become` of its own")
        if self.package and self.files:
            raise ValueError("`files` goes with a `playbook`; a package takes its whole folder")
        if self.package and self.inventory:
            raise ValueError("`inventory` goes with a `playbook`; a package's is in its config/ folder")
        if self.playbook and self.location:
            raise ValueError("`location` goes with a `package`; remove it")
        return self

    def _is_plain(self) -> Step:
        for setting in ("files", "inventory", "retry", "location"):
            if getattr(self, setting):
                raise ValueError(f"`{setting}` does not go with a `shell` or a `script`; remove it")
        for name in self.vars:
            if not (name.isascii() and name.isidentifier()):
                raise ValueError(f"{name!r} in `vars` is no name for a shell's variable; use letters, digits and _")
        return self

    @field_validator("hosts")
    @classmethod
    def _names_some(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        if not "".join(hosts).strip(",: "):
            raise ValueError("is empty; name machines or groups, or write `all`")
        return hosts


def select(patterns: Iterable[str], groups: Groups) -> list[str]:
    """The machines that patterns name: names, groups and globs; `!X` leaves out and `&X` narrows."""
    chosen: set[str] = set()
    parts = [part.strip() for pattern in patterns for part in pattern.replace(":", ",").split(",")]
    if any(parts) and all(part.startswith(("!", "&")) for part in parts if part):
        parts.insert(0, "all")
    for part in sorted(filter(None, parts), key=lambda part: part[0] in "!&"):
        glob = part.lstrip("!&")
        # `a*` means names that start with an a, and `all` is not meant.
        names = [glob] if glob in groups else [name for name in fnmatch.filter(groups, glob) if name != "all"]
        if not names:
            raise SettingError("hosts", f"{glob!r} is no machine or group; {suggest(glob, groups)}")
        matched = {machine for name in names for machine in groups[name]}
        chosen = chosen - matched if part[0] == "!" else chosen & matched if part[0] == "&" else chosen | matched
    return [machine for machine in groups["all"] if machine in chosen]


class Steps:
    """Compiles the `configure` section.

    `broken` holds the keys whose problems are already noted, and gains those of faulty steps.
    """

    def __init__(self, groups: Groups, bundle: Bundle, checker: Checker, broken: set[str]) -> None:
        self._groups, self._bundle, self._checker, self._broken = groups, bundle, checker, broken
        self._steps: dict[str, tuple[Step | None, Origin]] = {}
        self._last_on: dict[str, str] = {}
        self._checked: set[str] = set()
        self.unread: list[tuple[Any, Origin]] = []  # the variables of faulty steps

    def nodes(self, entries: Sequence[Any]) -> list[Node]:
        for position, written in enumerate(entries):
            origin = origin_of(f"configure.{position}", written, tree.mark_of(entries, position))
            data = tree.without(written) if isinstance(written, dict) else written
            step = self._checker.read(Step, data, origin)
            name = self._name(data if isinstance(data, dict) else {}, step, position, origin)
            self._steps[name] = (step, origin)
            if step is None and isinstance(data, dict):
                self.unread.append(({"vars": data.get("vars")}, origin))
        nodes = []
        for name, (step, origin) in self._steps.items():
            if node := step and self._node(name, step, origin):
                nodes.append(node)
            else:
                self._broken.add(f"configure.{name}")
        return nodes

    def _name(self, data: dict[str, Any], step: Step | None, position: int, origin: Origin) -> str:
        given = step.name if step else data.get("name")
        package = data.get("package")
        playbook = data.get("playbook") or data.get("script") or (data.get("shell") and "shell")
        if not (given or playbook or package):
            self._broken.add("configure")  # any name could mean this step
        stem = (
            PurePath(absolute(str(package), self._bundle.directory)).name if package else PurePath(str(playbook)).stem
        )
        name = str(given) if given else label_value(stem)
        if given and name in self._steps:
            self._checker.add(origin, "name", f"another step is called {name!r}; rename one")
        while name in self._steps:
            name = f"{name}-{position + 1}"
        return name

    def _node(self, name: str, step: Step, origin: Origin) -> Node | None:
        def attempt(part: Callable[[Step], T]) -> T | None:
            try:
                return part(step)
            except SettingError as error:
                self._checker.add(origin, error.setting, str(error))
                return None

        hosts, waits = attempt(self._hosts), attempt(self._after)
        kind = "package" if step.package else "playbook" if step.playbook else "shell"
        specs = {"package": lambda step: self._package(step, origin), "playbook": self._playbook, "shell": self._shell}
        spec = attempt(specs[kind])
        if hosts is None or waits is None or spec is None:
            self.unread.append(({"vars": step.vars}, origin))
            return None
        self._checker.spend(len(hosts) + len(waits), origin)
        earlier = [self._last_on[host] for host in hosts if host in self._last_on]
        after = tuple(dict.fromkeys([*(f"machines.{host}" for host in hosts), *earlier, *waits]))
        key = f"configure.{name}"
        self._last_on.update(dict.fromkeys(hosts, key))
        spec.update(hosts=hosts, vars=step.vars)
        if "project" in spec:
            others = {name.removeprefix("machines.") for name in waits if name.startswith("machines.")} - {*hosts}
            spec["project"]["after"] = sorted(others)
        if retry := step.retry or (Retry() if step.package else None):
            spec["retry"] = {"every": retry.every, "deadline": retry.deadline}
        return Node(key, kind, None, spec, origin, after, timeout=step.timeout)

    def _hosts(self, step: Step) -> list[str]:
        return [] if "machines" in self._broken else select(step.hosts, self._groups)

    def _after(self, step: Step) -> list[str]:
        keys = []
        for other in step.after:
            if other in self._steps:
                keys.append(f"configure.{other}")
            elif other in self._groups:
                keys += [f"machines.{machine}" for machine in self._groups[other]]
            elif not self._broken & {"machines", "configure"}:
                fix = suggest(other, [*self._steps, *self._groups])
                raise SettingError("after", f"{other!r} is no step or machine; {fix}")
        return keys

    def _shell(self, step: Step) -> dict[str, Any]:
        if step.script is None:
            return {"text": step.shell, "become": step.become}
        path = references.literal(step.script)
        try:
            text = tree.decode(self._bundle.read(path, "script"), path)
        except InputError as error:
            raise SettingError("script", str(error)) from None
        return {"text": references.escaped(text), "become": step.become}

    def _playbook(self, step: Step) -> dict[str, Any]:
        playbook = self._bundle.relative(references.literal(step.playbook))
        globs = references.literal(step.files)
        inventories = [self._bundle.relative(each) for each in references.literal(step.inventory)]
        spec = {"playbook": references.escaped(playbook), "files": self._bundle.playbook(playbook, globs, inventories)}
        if playbook not in self._checked:
            self._checked.add(playbook)
            self._checker.problems += syntax.playbook_problems(playbook, self._bundle.read(playbook))
            if self._bundle.directory == UPLOADED:
                self._check_imports(playbook)
        project = self._bundle.project(playbook, globs, inventories)
        if project is not None:
            spec["project"] = references.escaped({**project, "inventories": inventories})
        return spec

    def _check_imports(self, playbook: str) -> None:
        for name, line in syntax.imports(self._bundle.read(playbook)):
            if os.path.normpath(PurePath(playbook).parent / name).startswith("../"):
                fix = "a server takes only files inside the file's folder, so move or link it there"
                self._checker.problems.append(Problem(f"it imports {name}; {fix}", playbook, line))

    def _package(self, step: Step, origin: Origin) -> dict[str, Any]:
        top = self._bundle.relative(references.literal(step.package))
        directory = self._bundle.directory
        files = {
            os.path.relpath(absolute(name, directory), absolute(top, directory)): stored
            for name, stored in self._bundle.folder(top, "package").items()
        }
        if not files:
            raise SettingError("package", f"{top} is no folder, or an empty one; paths start at this file's folder")
        package = Package({name: self._bundle.contents[stored] for name, (stored, _) in files.items()})
        if not package.steps:
            wanted = listed([f"{each}.yml" for each in (*UP, *DOWN)], 8)
            raise SettingError("package", f"{top} has no step; put one of {wanted} in it, or in its scripts/")
        if top not in self._checked:
            self._checked.add(top)
            for problem in package.problems():
                self._checker.problems.append(dataclasses.replace(problem, file=f"{top}/{problem.file}"))
        for name, message in package.variable_problems(step.vars):
            self._checker.add(origin, f"vars.{name}".rstrip("."), message)
        if not package.steps.keys() & {*UP, *DOWN}:
            unused = f"`up` and `down` run none of its steps ({listed(package.steps)}); their steps are {listed(UP)}"
            self._checker.add(origin, "package", f"{unused}, {listed(DOWN)}", warning=True)
        return {
            "files": files,
            "location": step.location.model_dump(exclude_none=True) if step.location else {},
            "timeout": step.timeout if "timeout" in step.model_fields_set else None,
            "empty": sorted(group for group, machines in self._groups.items() if not machines),
        }


def warn_of_templates(nodes: Sequence[Node], checker: Checker) -> None:
    """A variable that was moved here from an inventory may be a template, and Ansible gets the file's as text."""
    steps = [node for node in nodes if node.kind == "playbook"]
    machines = [node for node in nodes if node.profile] if steps else []
    for node in (*machines, *steps):
        for name, value in (node.profile or node.spec)["vars"].items():
            if syntax.holds_a_template(value):
                fix = "to have Ansible render it, move it to the project's group_vars, host_vars or `inventory`"
                checker.add(
                    node.origin, f"vars.{name}", f"its {{{{ }}}} reaches playbooks as text; {fix}", warning=True
                )
