"""Reading and writing mrack's files. They are YAML 1.1, and relative paths start at the working directory."""

from __future__ import annotations

import os
import stat
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from encamp.errors import InputError, OperationError, Problem
from encamp.model import new_id
from encamp.spec import tree
from encamp.values import absolute

_TOO_MUCH = "is over the limit of 4 MiB, 200,000 nodes or 64 levels once its aliases are expanded"
_EXPECTED = {"dict_type": "a mapping", "model_type": "a mapping", "list_type": "a list", "string_type": "text"}


def located(path: str) -> Path:
    return Path(absolute(path, Path.cwd()))


def read_text(path: str, what: str) -> str:
    try:
        with located(path).open("rb") as file:
            data = file.read(tree.MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}") from None
    if len(data) > tree.MAX_BYTES:
        raise InputError(Problem(_TOO_MUCH, path))
    return tree.decode(data, path)


class Document:
    """A YAML file as plain data, which can still say on what line a value stands."""

    def __init__(self, path: str, what: str) -> None:
        self.path, self._nodes = path, 0
        text = read_text(path, what)
        try:
            loader = yaml.SafeLoader(text)
            self._top = loader.get_single_node()
            self._count(self._top, 0)
            self.data: Any = _unshared(self._top and loader.construct_document(self._top))
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else None
            raise InputError(Problem(f"is not valid YAML: {error.problem}", path, line)) from None
        except (yaml.YAMLError, ValueError) as error:
            raise InputError(Problem(f"is not valid YAML: {str(error).splitlines()[0]}", path)) from None
        except RecursionError:
            raise InputError(Problem(_TOO_MUCH, path)) from None

    def _count(self, node: yaml.Node | None, depth: int) -> None:
        self._nodes += 1
        if self._nodes > tree.MAX_NODES or depth > tree.MAX_DEPTH:
            raise RecursionError
        if isinstance(node, yaml.CollectionNode):
            children = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
            for child in children:
                self._count(child, depth + 1)

    def problem(self, place: Sequence[str | int], message: str) -> Problem:
        node, line = self._top, None
        for step in place:
            if isinstance(node, yaml.MappingNode):
                key, node = next(((key, value) for key, value in node.value if key.value == str(step)), (None, None))
            elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
                key = node = node.value[step]
            else:
                break
            line = key.start_mark.line + 1 if key else line
        return Problem(f"{'.'.join(map(str, place))}: {message}" if place else message, self.path, line)

    def check(self, shape: type[BaseModel], *place: str) -> None:
        value = self.data
        for step in place:
            value = value[step]
        try:
            shape.model_validate(value)
        except ValidationError as error:
            raise InputError(self.problem([*place, *each["loc"]], complaint(each)) for each in error.errors()) from None


def complaint(error: Any) -> str:
    """One of pydantic's errors in words. They never hold the value, which may be a password."""
    if error["type"] == "missing":
        return "is required; add it"
    if error["type"] in _EXPECTED:
        return f"must be {_EXPECTED[error['type']]}"
    return str(error["msg"]).removeprefix("Value error, ").replace("Input should", "must")


def _unshared(value: Any) -> Any:
    """A copy with aliases expanded, so that a host added to one group does not join every alias of it."""
    if isinstance(value, dict):
        return {key: _unshared(item) for key, item in value.items()}
    return [_unshared(item) for item in value] if isinstance(value, list) else value


def write(path: str, text: str) -> None:
    """Replaces a file in one step. One that is there keeps its mode, and a link keeps pointing at it."""
    target = located(path)
    try:
        if target.exists() and not target.is_file():  # such as /dev/stdout
            target.write_text(text, "utf-8")
            return
        target = target.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{new_id(6)}")
        try:
            with draft.open("x", encoding="utf-8") as file:
                if target.exists():
                    os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise OperationError(f"cannot write {path}: {error.strerror}. Mend the cause, then run this again.") from None
