"""Which environment a command means."""

from __future__ import annotations

import os
import re
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from encamp.errors import InputError, NotFoundError, Problem
from encamp.model import new_id
from encamp.records import EnvironmentRecord
from encamp.service.options import Project, UpOptions
from encamp.spec.manifest import FILE_NAMES, Source, default_name, locate
from encamp.spec.tree import mark_of
from encamp.text import digest, listed, suggest
from encamp.values import check_name

File = str | os.PathLike[str] | None


class Names(Protocol):
    """One owner's environments, here or on a server."""

    @abstractmethod
    def known(self, name: str) -> EnvironmentRecord | None: ...

    @abstractmethod
    def all_known(self) -> list[EnvironmentRecord]:
        """Returns every environment, ended ones too."""

    def stored(self, name: str, *, ended: bool = False) -> EnvironmentRecord:
        """Returns the environment called `name`, which must be up unless `ended` ones will do."""
        environment = self.known(name)
        if environment and (ended or environment.status != "down"):
            return environment
        names = [each.name for each in self.all_known() if each.status != "down"]
        others = f", or name another with -e: {suggest(name, names)}" if names else ""
        raise NotFoundError(f"no environment called {name!r} is up; run `encamp up`{others}")


def name_to_tether(backend: Names, file: File, name: str | None, variables: Mapping[str, Any]) -> str:
    name = _checked(name, Problem("-e")) if name else fresh_name(Source(file), variables)
    other = backend.known(name)
    if other and other.status not in ("new", "down"):
        raise InputError(f"{name} is up already, and this would take it down; choose another name")
    return name


def name_for_file(backend: Names, source: Source, name: str | None, variables: Mapping[str, Any]) -> str:
    name = name or _enclosing(source.path)
    if name:
        return _checked(name, Problem("-e"))
    written = source.tree.get("name")
    by_variable = isinstance(written, str) and "${vars." in written and not variables
    # The --var that named it is remembered like any other.
    only = _only_one_from(backend, source.path) if by_variable else None
    if only:
        return only.name
    name = _checked(source.name(variables), Problem("name", *(mark_of(source.tree, "name") or (source.shown,))))
    other = backend.known(name)
    namesake = written is None and other and other.status != "down" and other.source != str(source.path)
    if other and namesake and Path(other.source).exists():  # if not, the folder has only moved
        fix = f"give this file a `name`, or pass -e {name} if you do mean that environment"
        raise InputError(Problem(f"{name} is up from {other.source}, which gets the same name; {fix}", source.shown))
    return name


def project_of(backend: Names, file: File | Source, options: UpOptions) -> tuple[str, Project]:
    """Reads a file, and returns the name of its environment with it."""
    source = file if isinstance(file, Source) else Source(file)
    return name_for_file(backend, source, options.name, options.variables), Project(source, options)


def name_of_existing(backend: Names, file: File, name: str | None) -> str:
    """Finds the environment that a command means, even if its file is broken or gone, because `down` must."""
    path = locate(file).resolve()
    name = name or _enclosing(path if file or path.exists() else None)
    if name:
        return name
    try:
        name = name_for_file(backend, Source(file), None, {})
    except InputError:
        only = _only_one_from(backend, path) or _last_from(backend, path)
        if only:
            return only.name
        others = [each.name for each in made_from(backend, path) if not path.exists()]
        if others:
            raise InputError(f"{path} is gone, and {listed(others)} came from it; name one with -e") from None
        if file is None and not path.exists():
            message = "there is no encamp.yaml here; name an environment with -e (see `encamp list`), or a file with -f"
            raise InputError(message) from None
        raise
    known = backend.known(name)
    renamed = None if known else _only_one_from(backend, path)
    return renamed.name if renamed else name


def fresh_name(source: Source, variables: Mapping[str, Any]) -> str:
    stem = re.sub(r"[^A-Za-z0-9._-]", "", source.name(variables)).strip("._-") or default_name(source.path)
    return f"{stem[:56]}-{new_id(6)}"


def family_of(project: Project) -> str:
    """What a file's spares have in common: its name, and then its variables, since jobs may differ in those."""
    variables = dict(project.options.variables)
    return f"{digest(project.source.name(variables))[:12]}-{digest(variables)[:12]}"


def made_from(backend: Names, path: Path, *, ended: bool = False) -> list[EnvironmentRecord]:
    """Returns the environments that are up from a file, or with `ended` those that were."""
    sources = {str(path)}
    if not path.exists():  # so nothing tells any more which file a folder meant
        folder = path.parent if path.name == FILE_NAMES[0] else path
        sources.update(str(folder / name) for name in FILE_NAMES)
    stored = backend.all_known()
    return [each for each in stored if each.source in sources and (each.status == "down") == ended]


def _enclosing(path: Path | None) -> str | None:
    """Returns the environment of the `encamp run` around this command, if that is on the same file or on none."""
    its_file = os.environ.get("ENCAMP_FILE")
    return os.environ.get("ENCAMP_ENV") if its_file and (path is None or its_file == str(path)) else None


def _only_one_from(backend: Names, path: Path) -> EnvironmentRecord | None:
    found = [each for each in made_from(backend, path) if not each.named]
    return found[0] if len(found) == 1 else None


def _last_from(backend: Names, path: Path) -> EnvironmentRecord | None:
    """Returns the file's last environment if none is up, so that a second `down` and `events` work."""
    ended = [] if made_from(backend, path) else made_from(backend, path, ended=True)
    return max((each for each in ended if not each.named), key=lambda each: each.updated, default=None)


def _checked(name: str, where: Problem) -> str:
    try:
        return check_name(name)
    except ValueError as error:
        raise InputError(Problem(f"{where.message}: {error}", where.file, where.line)) from None
