"""The files that an environment's file names. They are stored with it, so later commands need no checkout."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from encamp.errors import SettingError
from encamp.records import StoredBundle
from encamp.spec import project, sources
from encamp.spec.shelves import UPLOADED, Disk, Files, Shelf
from encamp.text import digest
from encamp.values import absolute

__all__ = ["MAX_BYTES", "UPLOADED", "Bundle"]

MAX_BYTES = 256 * 2**20

Listing = dict[str, list[Any]]
"""Files by their path, each with its digest and whether it is executable."""


class Bundle:
    """Files by their path from the environment's folder. One that is not in it yet is read from disk.

    On a server the folder is `UPLOADED`, and such a file can only be one of those `uploaded`.
    """

    def __init__(
        self,
        directory: str,
        stored: StoredBundle | None = None,
        contents: Mapping[str, bytes] | None = None,
        uploaded: Files | None = None,
    ) -> None:
        self.directory = directory
        stored = stored or {}
        self.digests = dict(stored.get("digests", {}))
        self.contents: dict[str, bytes] = dict(contents or {})
        self._executable = set(stored.get("executable", ()))
        self._listings = dict(stored.get("playbooks", {}))
        self._projects = dict(stored.get("projects", {}))
        self._sources = dict(stored.get("sources", {}))
        self._size = 0
        self.earlier: Bundle | None = None  # the one that is stored, whose copies of Encamp's own folders still hold
        self._disk = Shelf(uploaded or {}) if directory == UPLOADED else Disk()
        self.asked: dict[tuple[str, ...], None] = {}  # each call's name and arguments, for a client to repeat

    def files(self) -> Files:
        return {name: (self.contents[each], name in self._executable) for name, each in self.digests.items()}

    def stored(self) -> StoredBundle:
        stored: StoredBundle = {
            "digests": self.digests,
            "executable": sorted(self._executable),
            "playbooks": self._listings,
            "projects": self._projects,
        }
        if self._sources:
            stored["sources"] = self._sources
        return stored

    def forget_uploaded(self) -> None:
        """Frees the memory of an upload that has been dealt with."""
        self._disk, self.contents = Shelf({}), {}

    def relative(self, path: str | Path) -> str:
        return os.path.relpath(absolute(str(path), self.directory), self.directory)

    def read(self, path: str, setting: str = "") -> bytes:
        self.asked["file", self.relative(path)] = None
        return self._read(path, setting)

    def _read(self, path: str, setting: str) -> bytes:
        name = self.relative(path)
        if name not in self.digests:
            file = Path(absolute(name, self.directory))
            try:
                self._size += self._disk.size(file, setting)
                if self._size > MAX_BYTES:
                    raise SettingError(setting, f"with {name}, the files are over the limit of 256 MiB; name fewer")
                content, executable = self._disk.read(file)
            except OSError as error:
                shown = name if self.directory == UPLOADED else file
                raise SettingError(
                    setting, f"cannot read {shown}: {error.strerror}; paths start at this file's folder"
                ) from None
            self.digests[name] = digest(content)
            self.contents[self.digests[name]] = content
            if executable:
                self._executable.add(name)
        return self.contents[self.digests[name]]

    def file(self, path: str) -> Listing:
        self.read(path)
        name = self.relative(path)
        return {name: [self.digests[name], name in self._executable]}

    def playbook(self, path: str, globs: Iterable[str] = (), inventories: Iterable[str] = ()) -> Listing:
        """The files of a playbook's project: this folder's, its own folder's, and those that `globs` name."""
        globs, inventories = list(globs), list(inventories)
        key = self._key(path, globs, inventories)
        self.asked["playbook", self.relative(path), *globs, *_as_globs(map(self.relative, inventories))] = None
        if key not in self._listings:
            self._read(path, "playbook")
            named = [found for pattern in globs for found in self._matching(pattern)]
            sources = [self._inventory(inventory) for inventory in inventories]
            surroundings = self._disk.surroundings(Path(self.directory))
            playbook = Path(absolute(path, self.directory))
            with _reading("playbook"):
                self._listings[key] = sorted(set(self._project(playbook, sources, named, surroundings)))
                watched = [self.relative(file) for file in project.everything(self._disk, named)]
            self._projects[key] = {**surroundings, "watched": sorted(watched)}
        return self._listed(key)

    def project(self, path: str, globs: Iterable[str], inventories: Iterable[str]) -> dict[str, Any] | None:
        """What else is known of a project that `playbook` has taken. None for one that an earlier release stored."""
        return self._projects.get(self._key(path, globs, inventories))

    def folder(self, path: str, setting: str) -> Listing:
        """All the files in a folder. Empty if there is no such folder."""
        key = f"{self.relative(path)}/"
        self.asked["folder", self.relative(path)] = None
        if key not in self._listings:
            top = Path(absolute(path, self.directory))
            with _reading(setting):
                files = project.everything(self._disk, [top]) if self._disk.is_folder(top) else ()
                self._listings[key] = sorted(self._take(files, setting))
        return self._listed(key)

    def sources(self, path: str, exclude: Sequence[str]) -> str:
        """A digest of a folder that is synced. Only a server keeps the files, as one archive under that digest."""
        name = _archive_of(path, exclude)
        self.asked["sources", path, *exclude] = None
        if name not in self._sources:
            if self.directory != UPLOADED:
                self._sources[name] = digest(sources.Folder(Path(self.directory), path, exclude).stamps)
            elif self._disk.is_file(Path(UPLOADED, name)):
                self._sources[name] = digest(self._read(name, "sync"))
            else:
                raise SettingError("sync", f"{path} was not sent; a server takes only folders inside the file's own")
        return self._sources[name]

    def pack_sources(self, path: str, exclude: Sequence[str]) -> None:
        """Takes in a folder that is synced, for a server."""
        name = _archive_of(path, exclude)
        if name not in self.digests:
            folder = sources.Folder(Path(self.directory), path, exclude)
            with _reading("sync"):
                packed = folder.pack(folder.stamps)
            self.digests[name] = digest(packed)
            self.contents[self.digests[name]] = packed

    def mount(self, name: str, folder: Path) -> None:
        """Takes in one of Encamp's own folders as `name`, unless it or the `earlier` bundle holds that already."""
        if f"{name}/" in self._listings:
            return
        if self.earlier and f"{name}/" in self.earlier._listings:
            contents = {path: self.earlier._read(path, "") for path in self.earlier._listings[f"{name}/"]}
        else:
            files = sorted(path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
            contents = {f"{name}/{file.relative_to(folder)}": file.read_bytes() for file in files}
        for path, content in contents.items():
            self.digests[path] = digest(content)
            self.contents[digest(content)] = content
            for parent in (parent for parent in Path(path).parents if parent.is_relative_to(name)):
                self._listings.setdefault(f"{parent}/", []).append(path)

    def _matching(self, pattern: str) -> list[Path]:
        found = self._disk.glob(Path(self.directory), pattern)
        if not found:
            raise SettingError("files", f"{pattern!r} matches no file; paths start at this file's folder")
        return [Path(os.path.normpath(path)) for path in found]

    def _inventory(self, path: str) -> Path:
        found = Path(absolute(path, self.directory))
        if not self._disk.is_file(found) and not self._disk.is_folder(found):
            raise SettingError("inventory", f"there is no {self.relative(path)}; paths start at this file's folder")
        return found

    def _project(
        self, playbook: Path, inventories: list[Path], named: list[Path], surroundings: Mapping[str, Any]
    ) -> list[str]:
        disk, top = self._disk, Path(self.directory)
        # What lies around an inventory that is kept elsewhere is not this project's, but for its variables.
        near = [inventory.parent for inventory in inventories if inventory.parent.is_relative_to(top)]
        folders = list(dict.fromkeys([top, playbook.parent, *near]))
        usual = [path for folder in folders for path in disk.glob(folder, "*") if project.is_ansibles(path.name)]
        usual += [
            file.parent / name for file in filter(disk.is_file, inventories) for name in ("group_vars", "host_vars")
        ]
        needed = list(project.everything(disk, [playbook, *inventories, *named]))
        needed += project.fitting(disk, project.everything(disk, usual))
        names = self._take(needed, "playbook")
        settings = " ".join(surroundings["variables"].values())
        return [*names, *self._take(project.Rest(disk, folders, needed, settings).files(), "playbook")]

    def _take(self, files: Iterable[Path], setting: str) -> list[str]:
        names = [self.relative(file) for file in files]
        for name in names:
            self._read(name, setting)
        return names

    def _key(self, path: str, globs: Iterable[str], inventories: Iterable[str]) -> str:
        return "\n".join([self.relative(path), *globs, *(f"-i {self.relative(each)}" for each in inventories)])

    def _listed(self, key: str) -> Listing:
        return {name: [self.digests[name], name in self._executable] for name in self._listings[key]}


def _archive_of(path: str, exclude: Sequence[str]) -> str:
    return f".encamp/sync-{digest([path, list(exclude)])[:16]}.tar"


def _as_globs(inventories: Iterable[str]) -> Iterator[str]:
    """Inventories and their variables, in the terms that a client of any release can be asked for."""
    for inventory in inventories:
        beside = os.path.dirname(inventory)  # noqa: PTH120 (these are names, not places)
        yield from (
            glob.escape(name) for name in (inventory, f"{beside or '.'}/group_vars", f"{beside or '.'}/host_vars")
        )


@contextmanager
def _reading(setting: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"cannot read {error.filename}: {error.strerror}; make it readable, or move it away"
        raise SettingError(setting, message) from None
