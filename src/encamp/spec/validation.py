"""Checks a part of the tree against a model, and words what is wrong."""

from __future__ import annotations

import dataclasses
import re
import typing
from collections.abc import Collection, Iterable, Iterator
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from encamp.errors import InputError, Problem
from encamp.records import Origin
from encamp.spec.references import UNSET
from encamp.spec.tree import Mark, marks_of
from encamp.text import Redactor, nearest, suggest
from encamp.values import Settings, as_text

M = TypeVar("M", bound=Settings)

MAX_PROBLEMS = 200
MAX_SETTINGS = 5_000_000
_LONGEST_MESSAGE = 800

_WORDING = {
    "missing": "is required; add it",
    **dict.fromkeys(("model_type", "dict_type"), "must be a mapping, such as {key: value}"),
    **dict.fromkeys(("tuple_type", "list_type"), "must be a list, such as [a, b]"),
    "string_type": "must be text",
    "string_pattern_mismatch": "must be a name of letters and digits",
    **dict.fromkeys(("float_parsing", "float_type"), "must be a number"),
    **dict.fromkeys(("bool_parsing", "bool_type"), "must be true or false"),
    **dict.fromkeys(("int_parsing", "int_type", "int_from_float", "int_parsing_size"), "must be a whole number"),
}


def origin_of(entry: str, value: object, mark: Mark | None) -> Origin:
    return Origin(entry, {**dict(marks_of(value)), **({"": mark} if mark else {})})


class Checker:
    """Gathers problems, so that all are reported at once and each only once."""

    def __init__(
        self,
        directory: str,
        problems: Iterable[Problem] = (),
        secrets: Collection[str] = (),
        secret_marks: Collection[Mark | None] = (),
    ) -> None:
        self.problems = list(problems)
        self.warnings: list[Problem] = []
        self._context = {"directory": directory}
        self._hide, self._secret_marks = Redactor(secrets), secret_marks
        self._secret_words = {word for secret in secrets for word in re.findall(r"\w+", secret.lower())}
        self._said: set[tuple[object, ...]] = set()
        self._settings = 0

    def add(self, origin: Origin, setting: str, message: str, *, warning: bool = False) -> None:
        if self.problems and UNSET in message:
            return
        problem = origin.problem(self._shown(message, origin, setting), setting)
        # One bad default would otherwise be reported for every machine.
        said = (problem.file, problem.line, setting, message)
        if said not in self._said:
            self._said.add(said)
            (self.warnings if warning else self.problems).append(problem)
        if len(self.problems) >= MAX_PROBLEMS:
            raise self.refusal()

    def refusal(self) -> InputError:
        return InputError(dataclasses.replace(each, message=self._hide(each.message)) for each in self.problems)

    def spend(self, settings: int, origin: Origin) -> None:
        """Counts settings against the limit: `count`, `defaults` and `fallback` can make a small file take hours."""
        self._settings += settings
        if self._settings > MAX_SETTINGS:
            self.add(origin, "", "takes the environment over the limit of 5,000,000 settings in all; split it")
            raise self.refusal()

    def _shown(self, message: str, origin: Origin, setting: str) -> str:
        message = self._hide(message)
        near = (mark for path, mark in origin.marks.items() if path.startswith(setting) or setting.startswith(path))
        if self._secret_marks and any(mark in self._secret_marks for mark in near):
            # The message may quote only a part of the secret, or a tidied form of it.
            message = re.sub(r"\w+", lambda word: "***" if word[0].lower() in self._secret_words else word[0], message)
        half = _LONGEST_MESSAGE // 2
        return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]} ... {message[-half:]}"

    def read(self, model: type[M], data: Any, origin: Origin, *, under: str = "", also: Iterable[str] = ()) -> M | None:
        """`data` as `model`, or None after noting why not. `also` are keys that the caller has taken out."""
        try:
            return model.model_validate(data, context=self._context)
        except ValidationError as error:
            details = error.errors(include_url=False)[:MAX_PROBLEMS]
        found: dict[tuple[str, ...], str] = {}
        meant = set()
        for detail in details:
            path, message = _explain(detail, model, data, also)
            if not (self.problems and detail["type"] != "extra_forbidden" and detail["input"] == UNSET):
                found.setdefault(path, message)
            if detail["type"] == "extra_forbidden":
                meant.add((*path[:-1], nearest(path[-1], _keys_at(model, detail["loc"][:-1]))))
        # Each branch of a union complains. The deepest complaint, or else the first, is the useful one.
        outer = {path[:length] for path in found for length in range(len(path))}
        for path, message in found.items():
            if path not in outer and not (path in meant and message == _WORDING["missing"]):
                self.add(origin, ".".join(filter(None, (under, *path))), message)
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
    if isinstance(given, dict | list | tuple):
        return tuple(path), f"{message}, not a {'mapping' if isinstance(given, dict) else 'list'}"
    shown = repr(given) if isinstance(given, str) else as_text(given)
    return tuple(path), f"{message}, not {shown or 'empty'}"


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
