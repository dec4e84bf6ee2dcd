"""Checks a part of the tree against a model, and words what is wrong."""

from __future__ import annotations

import typing
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from encamp.errors import Problem
from encamp.records import Origin
from encamp.spec.tree import Mark, marks_of
from encamp.text import suggest
from encamp.values import Settings

M = TypeVar("M", bound=Settings)

_WORDING = {
    "missing": "is required; add it",
    "model_type": "must be a mapping, such as {key: value}",
    "dict_type": "must be a mapping, such as {key: value}",
    "tuple_type": "must be a list, such as [a, b]",
    "list_type": "must be a list, such as [a, b]",
    "string_type": "must be text",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    **dict.fromkeys(("int_parsing", "int_type", "int_from_float"), "must be a whole number"),
}


def origin_of(entry: str, value: object, mark: Mark | None) -> Origin:
    return Origin(entry, {**dict(marks_of(value)), **({"": mark} if mark else {})})


class Checker:
    """Gathers problems, so that all are reported at once and each only once."""

    def __init__(self, directory: str, problems: Iterable[Problem] = ()) -> None:
        self.problems = list(problems)
        self.warnings: list[Problem] = []
        self._context = {"directory": directory}
        # A variable with no value already has its problem: what follows from it would be noise.
        self._explained = {(problem.file, problem.line) for problem in self.problems}
        self._said: set[tuple[object, ...]] = set()

    def add(self, origin: Origin, setting: str, message: str, *, warning: bool = False) -> None:
        problem = origin.problem(message, setting)
        if "${" in message and (problem.file, problem.line) in self._explained:
            return
        # One bad default would otherwise be reported for every machine.
        if (said := (problem.file, problem.line, setting, message)) not in self._said:
            self._said.add(said)
            (self.warnings if warning else self.problems).append(problem)

    def read(self, model: type[M], data: Any, origin: Origin, *, under: str = "", also: Iterable[str] = ()) -> M | None:
        """`data` as `model`, or None after noting why not. `also` are keys that the caller has taken out."""
        try:
            return model.model_validate(data, context=self._context)
        except ValidationError as error:
            found: dict[tuple[str, ...], list[str]] = {}
            for detail in error.errors(include_url=False):
                path, message = _explain(detail, model, data, also)
                found.setdefault(path, []).append(message)
        for path, messages in found.items():
            # Each branch of a union complains. The deepest complaint, or else the first, is the useful one.
            if not any(other != path and other[: len(path)] == path for other in found):
                self.add(origin, ".".join(filter(None, (under, *path))), messages[0])
        return None


def _explain(
    detail: ErrorDetails, model: type[Settings], data: Any, also: Iterable[str]
) -> tuple[tuple[str, ...], str]:
    path: list[str] = []
    location = detail["loc"]
    for part in location:
        if (isinstance(data, dict) and part in data) or (isinstance(data, list) and isinstance(part, int)):
            data = data[part]  # type: ignore[index]
            path.append(str(part))
    if detail["type"] == "extra_forbidden":
        key = str(location[-1])
        known = [*_keys_at(model, location[:-1]), *(also if len(location) == 1 else ())]
        return tuple(path), f"unknown key {key!r}; {suggest(key, known)}"
    if detail["type"] == "missing":
        return (*path, str(location[-1])), _WORDING["missing"]
    if detail["type"] == "value_error":
        return tuple(path), str(detail["ctx"]["error"])
    message = _WORDING.get(detail["type"]) or detail["msg"].replace("Input should", "must", 1)
    given = detail["input"]
    return tuple(path), message if isinstance(given, dict | list) else f"{message}, not {given!r}"


def _keys_at(model: type[Settings], location: Iterable[str | int]) -> list[str]:
    for part in location:
        if part in model.model_fields:
            model = next(_models_in(model.model_fields[str(part)].annotation), model)
    return [field.alias or name for name, field in model.model_fields.items()]


def _models_in(annotation: Any) -> Iterator[type[Settings]]:
    if isinstance(annotation, type) and not typing.get_args(annotation) and issubclass(annotation, Settings):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)
