"""The `configure` list: which machines each step runs on, and in what order."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import yaml

from encamp.declarations import Step
from encamp.errors import Problem, SettingError
from encamp.records import Node
from encamp.spec import tree
from encamp.spec.bundle import Bundle
from encamp.spec.validation import Checker, origin_of
from encamp.text import label_value, suggest

Groups = Mapping[str, Sequence[str]]
"""Machine names by group. Every machine is also a group of one, and `all` holds them all."""


def select(patterns: Iterable[str], groups: Groups) -> list[str]:
    """The machines that patterns name: names, groups and globs; `!X` leaves out and `&X` narrows."""
    chosen: set[str] = set()
    parts = [part.strip() for pattern in patterns for part in pattern.replace(":", ",").split(",")]
    if all(part.startswith(("!", "&")) for part in parts):
        parts.insert(0, "all")
    for part in sorted(filter(None, parts), key=lambda part: part[0] in "!&"):
        glob = part.lstrip("!&")
        names = [glob] if glob in groups else fnmatch.filter(groups, glob)
        if not names:
            raise SettingError("hosts", f"{glob!r} is no machine or group; {suggest(glob, groups)}")
        matched = {machine for name in names for machine in groups[name]}
        chosen = chosen - matched if part[0] == "!" else chosen & matched if part[0] == "&" else chosen | matched
    return [machine for machine in groups["all"] if machine in chosen]


def step_nodes(listed: Sequence[Any], groups: Groups, bundle: Bundle, checker: Checker) -> list[Node]:
    steps = {}
    for position, written in enumerate(listed):
        origin = origin_of(f"configure.{position}", written, tree.mark_of(listed, position))
        data = tree.without(written) if isinstance(written, dict) else written
        if step := checker.read(Step, data, origin):
            name = step.name or label_value(PurePath(step.playbook).stem)
            if name in steps and step.name:
                checker.add(origin, "name", f"another step is called {name!r}; rename one")
            steps[name if name not in steps else f"{name}-{position + 1}"] = (step, origin)
    nodes = []
    last_on: dict[str, str] = {}
    for name, (step, origin) in steps.items():
        try:
            hosts = select(step.hosts, groups)
            after = [*(f"machines.{host}" for host in hosts), *(last_on[h] for h in hosts if h in last_on)]
            for other in step.after:
                if other not in steps and other not in groups:
                    raise SettingError("after", f"{other!r} is no step or machine; {suggest(other, [*steps, *groups])}")
                after += [f"configure.{other}"] if other in steps else [f"machines.{m}" for m in groups[other]]
            playbook = bundle.relative(step.playbook)
            files = bundle.playbook(step.playbook, step.files)
        except SettingError as error:
            checker.add(origin, error.setting, str(error))
            continue
        checker.problems += _syntax_problems(playbook, bundle.read(playbook))
        key = f"configure.{name}"
        last_on.update(dict.fromkeys(hosts, key))
        spec = {"playbook": playbook, "files": files, "hosts": hosts, "vars": step.vars}
        nodes.append(Node(key, "playbook", None, spec, origin, tuple(dict.fromkeys(after)), timeout=step.timeout))
    return nodes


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
