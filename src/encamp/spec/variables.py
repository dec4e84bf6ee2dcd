"""The first stage of references: `${vars.X}`, `${env.X}` and `${secret.X}`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from encamp.errors import InputError, Problem
from encamp.spec import references, tree
from encamp.spec.tree import Mark
from encamp.spec.validation import MAX_PROBLEMS
from encamp.text import suggest

_TOO_MUCH = "variables expand past the limit of 4 MiB, 200,000 nodes or 64 levels; use fewer"


class Variables:
    """Fills variables in, and notes the secrets and the problems it meets."""

    def __init__(
        self, declared: object, given: Mapping[str, Any], environ: Mapping[str, str], problems: list[Problem]
    ) -> None:
        self.secrets: set[str] = set()
        self.secret_marks: set[Mark | None] = set()  # where a secret went, even by way of a variable
        self.used: set[str] = set()
        self._declared: dict[str, Any] = declared if isinstance(declared, dict) else {}
        self._values = {name: references.escaped(value) for name, value in given.items()}
        self._environ, self._problems = environ, problems
        self._known = self._declared.keys() | self._values.keys()
        self._secret_names: set[str] = set()
        self._reading: list[str] = []
        self._characters = self._nodes = 0

    def fill(self, value: Any) -> Any:
        return references.fill(value, self._lookup)

    def _lookup(self, reference: str, mark: Mark | None) -> Any:
        space, _, name = reference.partition(".")
        if space not in ("vars", "env", "secret"):
            return references.LATER
        try:
            value = self._variable(name) if space == "vars" else self._from_environment(name, secret=space == "secret")
        except LookupError as error:
            self._problems.append(Problem(f"${{{reference}}}: {error.args[0]}", *(mark or ())))
            if len(self._problems) >= MAX_PROBLEMS:
                raise InputError(self._problems) from None
            return references.UNSET
        except RecursionError:
            raise InputError(Problem(_TOO_MUCH, *(mark or ()))) from None
        if space == "secret" or (space == "vars" and self._secret_names & {name, name.partition(".")[0]}):
            self.secret_marks.add(mark)
            self._secret_names.update(self._reading)
        return self._counted(value, mark)

    def _from_environment(self, name: str, *, secret: bool) -> Any:
        if not name:
            raise LookupError("names no variable; add a dot and its name")
        if name not in self._environ:
            raise LookupError(f"{name} is not set; export it before running encamp")
        if secret:
            self.secrets.add(self._environ[name])
        return references.escaped(_utf8(self._environ[name]))

    def _variable(self, path: str) -> Any:
        known = self._known
        name, _, inner = (path, "", "") if path in known else path.partition(".")
        self.used.add(name)
        if name not in self._values:
            if self._declared.get(name) is None:
                near = "" if name in known or not known else f"; {suggest(name, known)} Or"
                raise LookupError(f"has no value{near or ';'} set it under `vars`, or pass --var {name}=VALUE")
            if name in self._reading or len(self._reading) >= tree.MAX_DEPTH:
                cycle = " -> ".join([*self._reading, name])
                raise LookupError(f"these variables form a cycle or too long a chain: {cycle}; give one a value")
            self._reading.append(name)
            mark = tree.mark_of(self._declared, name)
            self._values[name] = references.fill(self._declared[name], self._lookup, mark=mark)
            self._reading.pop()
        try:
            value = self._values[name]
            return value if value == references.UNSET else _utf8(references.dig(value, inner))
        except KeyError as error:
            raise LookupError(f"has no {error.args[0]!r}; {suggest(*error.args)}") from None

    def _counted(self, value: Any, mark: Mark | None, depth: int = 0) -> Any:
        """Counts a value against the file's limits, as variables can multiply each other like aliases."""
        self._nodes += 1
        self._characters += len(value) if isinstance(value, str) else 0
        if self._nodes > tree.MAX_NODES or self._characters > tree.MAX_BYTES or depth > tree.MAX_DEPTH:
            raise InputError(Problem(_TOO_MUCH, *(mark or ())))
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                self._counted(item, mark, depth + 1)
        return value


def _utf8(value: Any) -> Any:
    if isinstance(value, str) and re.search("[\ud800-\udfff]", value):
        raise LookupError("is not UTF-8 text; convert it, or encode it with base64")
    return value
