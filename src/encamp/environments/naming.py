"""Which environment a command means."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from encamp.environments.state import State
from encamp.errors import InputError, Problem
from encamp.model import new_id
from encamp.records import EnvironmentRecord
from encamp.spec.manifest import Source, default_name, locate
from encamp.spec.tree import mark_of
from encamp.values import check_name

File = str | os.PathLike[str] | None


def name_for_file(state: State, source: Source, name: str | None, variables: Mapping[str, Any]) -> str:
    if name := name or _enclosing(source.path):
        return _checked(name, Problem("-e"))
    written = source.tree.get("name")
    by_variable = isinstance(written, str) and "${vars." in written and not variables
    # The --var that named it is remembered like any other.
    if by_variable and (only := _only_one_from(state, source.path)):
        return only.name
    name = _checked(source.name(variables), Problem("name", *(mark_of(source.tree, "name") or (source.shown,))))
    other = state.store.environment(state.owner, name)
    namesake = written is None and other and other.status != "down" and other.source != str(source.path)
    if other and namesake and Path(other.source).exists():  # if not, the folder has only moved
        fix = f"give this file a `name`, or pass -e {name} if you do mean that environment"
        raise InputError(Problem(f"{name} is up from {other.source}, which gets the same name; {fix}", source.shown))
    return name


def name_of_existing(state: State, file: File, name: str | None) -> str:
    """Works with a file that is broken or gone, because `down` must."""
    path = locate(file).resolve()
    if name := name or _enclosing(path):
        return name
    try:
        name = name_for_file(state, Source(file), None, {})
    except InputError:
        if only := _only_one_from(state, path):
            return only.name
        if file is None and not path.exists():
            message = "there is no encamp.yaml here; name an environment with -e (see `encamp list`), or a file with -f"
            raise InputError(message) from None
        raise
    known = state.store.environment(state.owner, name)
    renamed = None if known else _only_one_from(state, path)
    return renamed.name if renamed else name


def fresh_name(source: Source, variables: Mapping[str, Any]) -> str:
    stem = re.sub(r"[^A-Za-z0-9._-]", "", source.name(variables)).strip("._-") or default_name(source.path)
    return f"{stem[:56]}-{new_id(6)}"


def _enclosing(path: Path) -> str | None:
    """Under `encamp run`, commands on the same file mean that run's environment."""
    return os.environ.get("ENCAMP_ENV") if os.environ.get("ENCAMP_FILE") == str(path) else None


def _only_one_from(state: State, path: Path) -> EnvironmentRecord | None:
    stored = state.store.environments(owner=state.owner)
    found = [each for each in stored if each.source == str(path) and not each.named and each.status != "down"]
    return found[0] if len(found) == 1 else None


def _checked(name: str, where: Problem) -> str:
    try:
        return check_name(name)
    except ValueError as error:
        raise InputError(Problem(f"{where.message}: {error}", where.file, where.line)) from None
