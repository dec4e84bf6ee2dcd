"""The `configure` list: which machines each step runs on, and in what order."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, TypeVar

import yaml
from pydantic import Field, field_validator

from encamp.errors import Problem, SettingError
from encamp.records import Node, Origin
from encamp.spec import references, tree
from encamp.spec.bundle import Bundle
from encamp.spec.validation import Checker, origin_of
from encamp.text import label_value, suggest
from encamp.values import Data, Duration, Line, Lines, Name, Names, Settings

T = TypeVar("T")
Groups = Mapping[str, Sequence[str]]
"""Machine names by group. Every machine is also a group of one, and `all` holds them all."""


class Step(Settings):
    """A playbook to run once its machines are ready."""

    name: Name | None = Field(None, description="Default: the playbook's name.")
    playbook: Line
    hosts: Lines = Field(("all",), description="Machines, groups or patterns.")
    vars: Data = Field(default_factory=dict)
    after: Names = Field((), description="Steps or machines to wait for.")
    files: Lines = Field((), description="More files, as globs, whose change runs it again.")
    timeout: Duration = 3600.0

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
    """`broken` holds the keys whose problems are already noted, and gains those of faulty steps."""

    def __init__(self, groups: Groups, bundle: Bundle, checker: Checker, broken: set[str]) -> None:
        self._groups, self._bundle, self._checker, self._broken = groups, bundle, checker, broken
        self._steps: dict[str, tuple[Step | None, Origin]] = {}
        self._last_on: dict[str, str] = {}
        self._checked: set[str] = set()
        self.unread: list[tuple[Any, Origin]] = []  # the variables of faulty steps

    def nodes(self, listed: Sequence[Any]) -> list[Node]:
        for position, written in enumerate(listed):
            origin = origin_of(f"configure.{position}", written, tree.mark_of(listed, position))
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
        playbook = step.playbook if step else data.get("playbook")
        if not (given or playbook):
            self._broken.add("configure")  # any name could mean this step
        name = str(given) if given else label_value(PurePath(str(playbook)).stem)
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

        hosts, waits, files = attempt(self._hosts), attempt(self._after), attempt(self._files)
        if hosts is None or waits is None or files is None:
            self.unread.append(({"vars": step.vars}, origin))
            return None
        self._checker.spend(len(hosts) + len(waits), origin)
        earlier = [self._last_on[host] for host in hosts if host in self._last_on]
        after = tuple(dict.fromkeys([*(f"machines.{host}" for host in hosts), *earlier, *waits]))
        key = f"configure.{name}"
        self._last_on.update(dict.fromkeys(hosts, key))
        playbook = self._bundle.relative(references.literal(step.playbook))
        spec = {"playbook": references.escaped(playbook), "files": files, "hosts": hosts, "vars": step.vars}
        return Node(key, "playbook", None, spec, origin, after, timeout=step.timeout)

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

    def _files(self, step: Step) -> dict[str, list[Any]]:
        playbook = self._bundle.relative(references.literal(step.playbook))
        files = self._bundle.playbook(playbook, references.literal(step.files))
        if playbook not in self._checked:
            self._checked.add(playbook)
            self._checker.problems += _syntax_problems(playbook, self._bundle.read(playbook))
        return files


def _syntax_problems(name: str, content: bytes) -> list[Problem]:
    """Found now, a broken playbook costs no machines."""
    if content.startswith(b"$ANSIBLE_VAULT"):
        return []
    try:
        plays = yaml.compose(content, Loader=yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or "it is not UTF-8 text, or is nested too deep"
        return [Problem(f"not valid YAML: {cause}; check the indentation and quotes", name, mark and mark.line + 1)]
    if not isinstance(plays, yaml.SequenceNode) or not plays.value:
        return [Problem("a playbook is a list of plays; start it with `- hosts: all`", name, 1)]
    return []
