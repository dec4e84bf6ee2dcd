"""Where a bundle's files come from: this computer's disk, or what a caller sent to a server."""

from __future__ import annotations

import errno
import fnmatch
import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from encamp.errors import SettingError

UPLOADED = "/<uploaded>"
"""Stands for the folder of a file that was sent to a server. No such folder is ever opened."""

Files = Mapping[str, tuple[bytes, bool]]
"""By path from the file's folder: the content, and whether it is executable."""


class Disk:
    def size(self, path: Path, setting: str) -> int:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise SettingError(setting, f"{path} is a folder, a pipe or a device; name a file")
        return status.st_size

    def read(self, path: Path) -> tuple[bytes, bool]:
        return path.read_bytes(), bool(path.stat().st_mode & 0o100)

    def is_file(self, path: Path) -> bool:
        return path.is_file()

    def is_folder(self, path: Path) -> bool:
        return path.is_dir()

    def is_same(self, one: Path, other: Path) -> bool:
        return one.samefile(other)

    def children(self, folder: Path) -> Iterable[Path]:
        return folder.iterdir()

    def glob(self, folder: Path, pattern: str) -> list[Path]:
        try:
            return list(folder.glob(pattern))
        except (OSError, ValueError, NotImplementedError):
            return []


class Shelf(Disk):
    """Uploaded files, in memory. It never touches the disk (rule 13)."""

    def __init__(self, files: Files) -> None:
        self._files = {Path(UPLOADED, name): file for name, file in files.items()}
        self._folders: dict[Path, set[Path]] = {}
        for path in self._files:
            while path != Path(UPLOADED):
                self._folders.setdefault(path.parent, set()).add(path)
                path = path.parent

    def size(self, path: Path, setting: str) -> int:
        if not path.is_relative_to(UPLOADED):
            raise SettingError(setting, "a server takes no path outside the file's folder; give one relative to it")
        if path not in self._files:
            number = errno.EISDIR if path in self._folders else errno.ENOENT
            raise OSError(number, os.strerror(number))
        return len(self._files[path][0])

    def read(self, path: Path) -> tuple[bytes, bool]:
        return self._files[path]

    def is_file(self, path: Path) -> bool:
        return path in self._files

    def is_folder(self, path: Path) -> bool:
        return path in self._folders

    def is_same(self, one: Path, other: Path) -> bool:
        return one == other

    def children(self, folder: Path) -> Iterable[Path]:
        return self._folders.get(folder, ())

    def glob(self, folder: Path, pattern: str) -> list[Path]:
        found = {folder}
        for part in Path(pattern).parts:
            if part == "..":
                found = {path.parent for path in found}
            elif part == "**":
                found = {each for each in self._folders if each in found or not found.isdisjoint(each.parents)}
            else:
                inside = (child for path in found for child in self.children(path))
                found = {child for child in inside if fnmatch.fnmatchcase(child.name, part)}
        return [path for path in found if self.is_file(path) or self.is_folder(path)]
