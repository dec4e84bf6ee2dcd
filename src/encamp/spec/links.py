"""Finds each node's dependencies, and the references and cycles that cannot work."""

from __future__ import annotations

import dataclasses
import graphlib
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from encamp.records import Node, Origin, place_of
from encamp.spec import references
from encamp.spec.validation import Checker
from encamp.text import suggest

_SPACES = ("vars", "env", "secret", "index")


class Linker:
    """`main` has each key's first choice, and `broken` the entries whose problems are already noted."""

    def __init__(
        self,
        main: Mapping[str, Node],
        outputs_of: Callable[[Node], Collection[str]],
        broken: Collection[str],
        checker: Checker,
    ) -> None:
        self._main, self._outputs_of, self._broken, self._checker = main, outputs_of, broken, checker

    def linked(self, node: Node) -> Node:
        after = [*node.after, *node.uses, *self.targets(node.spec, node.origin)]
        if node.part_of:
            after.append(node.part_of)
        if node.profile:
            after += self.targets(node.profile, node.origin)
            after += self._jump(node, node.profile["ssh"].get("jump"))
            for key in node.profile["links"]:
                self._check_link(node, key)
        return dataclasses.replace(node, after=tuple(key for key in dict.fromkeys(after) if key in self._main))

    def targets(self, value: Any, origin: Origin) -> list[str]:
        """The keys that `value` refers to."""
        keys = []
        for reference, setting in references.found_in(value):
            if (target := references.split(reference, self._main)) is None:
                if not any(reference.startswith(f"{key}.") for key in self._broken):
                    self._checker.add(origin, setting, self._why_unknown(reference))
                continue
            key, path = target
            known = self._outputs_of(self._main[key])
            if (output := path.partition(".")[0]) not in known:
                fix = suggest(output, known) if output else f"add one of {', '.join(sorted(known))}"
                self._checker.add(origin, setting, f"${{{reference}}}: {key} has no output {output!r}; {fix}")
            keys.append(key)
        return keys

    def _why_unknown(self, reference: str) -> str:
        if reference.startswith("${"):
            return "a ${ is never closed; add the }, or write $${ for a literal"
        if reference == "index":
            return "${index} is only set in a machine with a `count`; add one"
        space, _, rest = reference.partition(".")
        spaces = {*_SPACES, *(key.partition(".")[0] for key in self._main)}
        if space not in spaces:
            return f"${{{reference}}} is no reference; {suggest(space, spaces)} (write $${{ for a literal)"
        name = rest.partition(".")[0]
        return f"${{{reference}}}: there is no {space}.{name}; {suggest(name, self._names(space))}"

    def _names(self, section: str) -> list[str]:
        return [key.partition(".")[2] for key in self._main if key.startswith(f"{section}.")]

    def _jump(self, node: Node, jump: str | None) -> list[str]:
        if jump is None or f"machines.{jump}" == node.key:  # a default jump host is not its own
            return []
        if f"machines.{jump}" in self._main:
            return [f"machines.{jump}"]
        if not set(jump) & set(".@:") and f"machines.{jump}" not in self._broken:
            fix = suggest(jump, self._names("machines"))
            self._checker.add(node.origin, "ssh.jump", f"there is no machine {jump!r}; {fix} (or write user@host)")
        return []

    def _check_link(self, node: Node, key: str) -> None:
        section, _, name = key.partition(".")
        if key in self._broken:
            return
        if key not in self._main:
            near = f"{suggest(name, names)} Or" if (names := self._names(section)) else "so"
            message = f"{name!r} is not under `{section}`; {near} declare it, with `external: true` if it exists"
            self._checker.add(node.origin, section, message)
        elif place_of(self._main[key].site) != place_of(node.site):
            self._checker.add(node.origin, section, f"{key} is on another provider; declare one on this provider")

    def check_cycles(self, nodes: Iterable[Node]) -> None:
        try:
            sorter_for(nodes).prepare()
        except graphlib.CycleError as error:
            cycle = list(reversed(error.args[1]))
            message = f"these depend on each other in a cycle: {' -> '.join(cycle)}; remove one of the references"
            self._checker.add(self._main[cycle[0]].origin, "", message)


def sorter_for(nodes: Iterable[Node]) -> graphlib.TopologicalSorter[str]:
    """A machine is not ready before its parts are, so it also waits for what they need."""
    nodes = list(nodes)
    owner = {node.key: node.part_of or node.key for node in nodes}
    sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for node in nodes:
        sorter.add(node.key, *node.after)
        if node.part_of:
            sorter.add(node.part_of, *(key for key in node.after if owner.get(key) != node.part_of))
    return sorter
