"""Where a bundle's files come from: this computer's disk, or what a caller sent to a server."""

from __future__ import annotations

import errno
import fnmatch
import os
import re
import stat
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from encamp.errors import SettingError

UPLOADED = "/<uploaded>"
"""Stands for the folder of a file that was sent to a server. No such folder is ever opened."""

SURROUNDINGS = ".encamp/surroundings.json"
"""Among uploaded files: what `Disk.surroundings` said on the caller's computer."""

PROJECT = "{encamp_project}"
"""Stands for the file's folder in the value of a variable, so that a stored copy can take its place."""

# These limit one run, or say how it looks. Neither is part of the project.
_OF_ONE_RUN = re.compile(
    r"ANSIBLE_(\w+_TAGS|\w*COLOR\w*|\w*COW\w*|VERBOSITY|DEBUG|LOG_\w+|STDOUT_CALLBACK|DISPLAY_\w+)"
)

Files = Mapping[str, tuple[bytes, bool]]
"""By path from the file's folder: the content, and whether it is executable."""


class _Surroundings(BaseModel):
    model_config = ConfigDict(defer_build=True)

    folder: Annotated[str, StringConstraints(pattern=r"^[^/\x00]{0,255}$")] = "project"
    variables: dict[
        Annotated[str, StringConstraints(pattern=r"^ANSIBLE_\w+$")],
        Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")],
    ] = {}
    world_writable: bool = False


class Disk:
    """This computer's files."""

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

    def is_readable(self, path: Path) -> bool:
        return os.access(path, os.R_OK | os.X_OK if os.path.isdir(path) else os.R_OK)  # noqa: PTH112 (Path's can raise)

    def is_loop(self, folder: Path) -> bool:
        """Whether it is a link back up that has been followed once already."""
        return folder.is_symlink() and sum(parent.samefile(folder) for parent in folder.parents) > 1

    def is_home(self, folder: Path) -> bool:
        return os.path.realpath(folder) == os.path.realpath(os.path.expanduser("~"))  # noqa: PTH111 (Path's can raise)

    def ignored(self, folder: Path) -> list[Path]:
        """What git ignores in a folder. Nothing, without git or a repository."""
        words = ["git", "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
        try:
            listed = subprocess.run(words, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True).stdout
        except OSError:
            return []
        return [folder / os.fsdecode(name) for name in listed.split(b"\0") if name]

    def surroundings(self, folder: Path) -> dict[str, Any]:
        """What bears on Ansible beside a project's files: its variables, and the folder's name and rights."""
        variables = {
            name: value.replace(str(folder), PROJECT)
            for name, value in sorted(os.environ.items())
            if name.startswith("ANSIBLE_") and not _OF_ONE_RUN.fullmatch(name)
        }
        is_open = bool(folder.stat().st_mode & stat.S_IWOTH) and (folder / "ansible.cfg").exists()
        return {"folder": folder.name, "variables": variables, "world_writable": is_open}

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

    def is_readable(self, path: Path) -> bool:
        return True

    def is_loop(self, folder: Path) -> bool:
        return False

    def is_home(self, folder: Path) -> bool:
        return False

    def ignored(self, folder: Path) -> list[Path]:
        return []

    def surroundings(self, folder: Path) -> dict[str, Any]:
        try:
            sent = _Surroundings.model_validate_json(self._files.get(folder / SURROUNDINGS, (b"{}",))[0])
        except ValidationError:
            raise SettingError("playbook", f"the bundle's {SURROUNDINGS} is damaged; leave it out") from None
        return sent.model_dump()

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
