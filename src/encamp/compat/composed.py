"""A test framework's machines, with what an encamp.yaml declares for them, as one file that `encamp.up` takes."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from encamp.errors import EncampError, InputError, Problem
from encamp.spec import tree
from encamp.spec.manifest import Source, locate

DEFAULT_TTL = "4h"  # a framework that is killed takes nothing down

_LEFT_OUT = ("name", "machines", "clusters", "stacks", "configure", "outputs", "spares")
_ON_DEMAND = ("networks", "volumes", "security_groups", "bookings", "images")


class Composed(Source):
    """The file made of `machines`, which come from `origin`, such as a molecule.yml.

    Paths start at `file`'s folder, or else at `origin`'s.
    """

    def __init__(self, machines: Mapping[str, Any], origin: Path, file: Path | None, ttl: str | None) -> None:
        if file and not locate(file).exists():
            raise InputError(Problem("no such file; correct `file`, or leave it out", str(locate(file))))
        super().__init__(file or "/dev/null")
        self._origin = str(origin)
        if file is None:
            self.shown, self.path = self._origin, origin.resolve()
        added: dict[str, Any] = {"machines": machines}
        if ttl is not None or not self.tree.keys() & {"ttl", "lease"}:
            added["ttl"] = DEFAULT_TTL if ttl is None else ttl
        own = tree.parse(json.dumps(added, default=str, ensure_ascii=False), self._origin, self._problems)
        self.tree = _without_unused(tree.merged(tree.without(self.tree, *_LEFT_OUT), own))
        self.text = json.dumps(tree.plain(self.tree), ensure_ascii=False)  # for a server

    def __fspath__(self) -> str:
        return str(self.path)

    def explain(self, error: EncampError, noun: str) -> str:
        """An error for somebody who calls a machine `noun`, and does not run Encamp's commands."""

        def reworded(problem: Problem) -> Problem:
            line = None if problem.file == self._origin else problem.line  # ours are not the user's lines
            message = re.sub(r"^machines\.", f"{noun} ", problem.message)
            message = message.replace("so declare it,", "so declare it in an encamp.yaml that `file` names,")
            return dataclasses.replace(problem, message=message, line=line)

        return str(InputError(map(reworded, error.problems)) if isinstance(error, InputError) else error)


def _without_unused(document: tree.Map) -> tree.Map:
    """Drops what nothing here names, since the file's own machines do not come up."""
    sections = {name: document[name] for name in _ON_DEMAND if isinstance(document.get(name), dict)}
    unused = {(section, name) for section, entries in sections.items() for name in entries}
    users = [tree.without(document, *sections)]
    for user in users:  # it grows, as an image can name a network or another image
        text = json.dumps(tree.plain(user), ensure_ascii=False)
        for section, name in sorted(unused):
            if re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text):
                unused.remove((section, name))
                users.append(sections[section][name])
    for section, entries in sections.items():
        document[section] = kept = tree.Map()
        for name in entries:
            if (section, name) not in unused:
                kept.put(name, entries[name], entries)
    return document
