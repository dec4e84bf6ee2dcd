"""Finds each node's dependencies, and the references and cycles that cannot work."""

from __future__ import annotations

import dataclasses
import functools
import graphlib
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from encamp.declarations import SECTIONS
from encamp.records import Node, Origin, place_of
from encamp.spec import references, tree
from encamp.spec.validation import Checker
from encamp.text import nearest, suggest
from encamp.values import is_pending

_SPACES = ("vars", "env", "secret", "index", "configure", "clusters", "images", *SECTIONS)


class Linker:
    """Adds dependencies to nodes. `main` has each key's first choice, and `broken` the entries known to be faulty."""

    def __init__(
        self,
        main: Mapping[str, Node],
        outputs_of: Callable[[Node], Collection[str]],
        broken: Collection[str],
        checker: Checker,
    ) -> None:
        self._main, self._outputs_of, self._broken, self._checker = main, outputs_of, broken, checker
        self._why_unknown = functools.cache(self._explain)
        self._suggest = functools.cache(lambda name, section: suggest(name, self._names(section)))
        self._faulty: set[tuple[int, str]] = set()

    def linked(self, node: Node) -> Node:
        # The members of a group share their faults, and the first one's say it all.
        group, before = (id(node.origin), node.kind), len(self._checker.problems)
        if group not in self._faulty:
            node = self._linked(node)
        if len(self._checker.problems) > before:
            self._faulty.add(group)
        return node

    def _is_broken(self, key: str) -> bool:
        """Whether `key` leads into a section, an entry or a group whose problem is already noted."""
        within = (references.split(each, self._broken) for each in (key, re.sub(r"-\d+(?=\.|$)", "", key)))
        return key.partition(".")[0] in self._broken or any(within)

    def _linked(self, node: Node) -> Node:
        # A provider turns these links into references, and a wrong one is better explained as it was written.
        links = node.profile["links"] if node.profile else ()
        after = [*node.after, *node.uses, *self.targets(node.spec, node.origin, links)]
        if node.part_of:
            after.append(node.part_of)
        if node.profile:
            after += self.targets(node.profile, node.origin)
            after += self._jump(node, node.profile["ssh"].get("jump"))
            for key in links:
                self._check_link(node, key)
        needed = tuple(key for key in dict.fromkeys(after) if key in self._main)
        # Every node passes here, so no later layer meets the tree's own classes, which YAML cannot write.
        return dataclasses.replace(node, after=needed, spec=tree.plain(node.spec), profile=tree.plain(node.profile))

    def targets(self, value: Any, origin: Origin, links: Collection[str] = ()) -> list[str]:
        """The keys that `value` refers to."""
        keys = []
        for reference, setting in references.found_in(value):
            target = references.split(reference, self._main)
            if target is None:
                if not (self._is_broken(reference) or reference.rpartition(".")[0] in links):
                    self._checker.add(origin, setting, self._why_unknown(reference))
                continue
            key, path = target
            output, known = path.partition(".")[0], self._outputs_of(self._main[key])
            if output not in known:
                fix = suggest(output, known) if output else f"add one of {', '.join(sorted(known))}"
                self._checker.add(origin, setting, f"${{{reference}}}: {key} has no output {output!r}; {fix}")
            keys.append(key)
        return keys

    def _explain(self, reference: str) -> str:
        if reference.startswith("${"):
            return "a ${ is never closed; add the }, or write $${ for a literal"
        if "${" in reference:
            return "references do not nest; name one resource in full"
        if reference == "index":
            return "${index} is only set in a machine with a `count`; add one"
        space, _, rest = reference.partition(".")
        if space not in _SPACES:
            near = nearest(space, _SPACES)
            fix = f"did you mean {near!r}?" if near else "use ${vars.X} or ${env.X}."
            return f"${{{reference}}} is no reference; {fix} Write $${{ for a literal"
        name = rest.partition(".")[0]
        return f"${{{reference}}}: there is no {space}.{name}; {self._suggest(name, space)}"

    def _names(self, section: str) -> list[str]:
        return [key.partition(".")[2] for key in self._main if key.startswith(f"{section}.")]

    def _jump(self, node: Node, jump: str | None) -> list[str]:
        if jump is None or f"machines.{jump}" == node.key:  # a default jump host is not its own
            return []
        if f"machines.{jump}" in self._main:
            return [f"machines.{jump}"]
        if not set(jump) & set(".@:") and not (is_pending(jump) or self._is_broken(f"machines.{jump}")):
            fix = self._suggest(jump, "machines")
            self._checker.add(node.origin, "ssh.jump", f"there is no machine {jump!r}; {fix} (or write user@host)")
        return []

    def _check_link(self, node: Node, key: str) -> None:
        section, _, name = key.partition(".")
        if self._is_broken(key):
            return
        if key not in self._main:
            hint = self._suggest(name, section)
            near = f"{hint} Or" if hint.endswith("?") else "so"
            message = f"{name!r} is not under `{section}`; {near} declare it, with `external: true` if it exists"
            self._checker.add(node.origin, section, message)
        elif place_of(self._main[key].site) != place_of(node.site):
            self._checker.add(node.origin, section, f"{key} is on another provider; declare one on this provider")

    def check_cycles(self, nodes: Iterable[Node]) -> None:
        try:
            sorter_for(nodes).prepare()
        except graphlib.CycleError as error:
            cycle = list(reversed(error.args[1]))
            steps = all(key.startswith("configure.") for key in cycle)
            fix = "reorder the steps, or remove an `after` or a reference" if steps else "remove one of the references"
            message = f"these depend on each other in a cycle: {' -> '.join(cycle)}; {fix}"
            self._checker.add(self._main[cycle[0]].origin, "", message)


def sorter_for(nodes: Iterable[Node]) -> graphlib.TopologicalSorter[str]:
    """Orders nodes by their dependencies. A machine also waits for what its parts need."""
    nodes = list(nodes)
    owner = {node.key: node.part_of or node.key for node in nodes}
    sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for node in nodes:
        sorter.add(node.key, *node.after)
        if node.part_of:
            sorter.add(node.part_of, *(key for key in node.after if owner.get(key) != node.part_of))
    return sorter
