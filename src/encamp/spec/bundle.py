"""The files that an environment's file names. They are stored with it, so later commands need no checkout."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from encamp.errors import SettingError
from encamp.spec.shelves import UPLOADED, Disk, Files, Shelf
from encamp.text import digest
from encamp.values import absolute

__all__ = ["MAX_BYTES", "UPLOADED", "Bundle"]

MAX_BYTES = 256 * 2**20

_BESIDE_A_PLAYBOOK = (
    *("roles", "collections", "library", "module_utils", "*_plugins", "ansible.cfg", "requirements.y*ml"),
    *("files", "templates", "tasks", "handlers", "vars", "group_vars", "host_vars"),
)
_NAMES_A_FILE = {
    *("src", "file", "dir", "script", "role", "roles", "vars_files"),
    *("import_playbook", "import_tasks", "include_tasks", "include_vars"),
}
_SKIPPED = re.compile(r"\.git|__pycache__|\.venv|\.DS_Store|.*~|\..*\.sw[a-p]|.*\.retry")


class Bundle:
    """Files by their path from the environment's folder. One that is not in it yet is read from disk.

    On a server the folder is `UPLOADED`, and such a file can only be one of those `uploaded`.
    """

    def __init__(
        self,
        directory: str,
        stored: Mapping[str, Any] | None = None,
        contents: Mapping[str, bytes] | None = None,
        uploaded: Files | None = None,
    ) -> None:
        self.directory = directory
        self.digests: dict[str, str] = dict((stored or {}).get("digests", {}))
        self.contents: dict[str, bytes] = dict(contents or {})
        self._executable: set[str] = set((stored or {}).get("executable", ()))
        self._playbooks: dict[str, list[str]] = dict((stored or {}).get("playbooks", {}))
        self._size = 0
        self._disk = Shelf(uploaded or {}) if directory == UPLOADED else Disk()
        self.asked: dict[tuple[str, ...], None] = {}  # each call's name and arguments, for a client to repeat

    def files(self) -> Files:
        return {name: (self.contents[each], name in self._executable) for name, each in self.digests.items()}

    def stored(self) -> dict[str, Any]:
        return {"digests": self.digests, "executable": sorted(self._executable), "playbooks": self._playbooks}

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

    def playbook(self, path: str, globs: Iterable[str] = ()) -> dict[str, list[Any]]:
        """A playbook's files, each with its digest and whether it is executable.

        Its whole folder will not do: that is often a checkout, where any log file would make it run again.
        So these are Ansible's usual folders beside it, and whatever its YAML names.
        """
        key = "\n".join([self.relative(path), *globs])
        self.asked["playbook", self.relative(path), *globs] = None
        if key not in self._playbooks:
            self._read(path, "playbook")
            playbook = Path(absolute(path, self.directory))
            beside = [found for pattern in _BESIDE_A_PLAYBOOK for found in self._disk.glob(playbook.parent, pattern)]
            beside += self._disk.glob(Path(self.directory), "ansible.cfg")
            named = [found for pattern in globs for found in self._matching(pattern)]
            try:
                gathered = self._gather([playbook, *beside, *named], playbook.parent)
            except OSError as error:
                message = f"cannot read {error.filename}: {error.strerror}; make it readable, or move it away"
                raise SettingError("playbook", message) from None
            self._playbooks[key] = sorted({self.relative(path), *gathered})
        return {name: [self.digests[name], name in self._executable] for name in self._playbooks[key]}

    def folder(self, path: str, setting: str) -> dict[str, list[Any]]:
        """All the files in a folder, as `playbook` gives them. Empty if there is no such folder."""
        key = f"{self.relative(path)}/"
        self.asked["folder", self.relative(path)] = None
        if key not in self._playbooks:
            top = Path(absolute(path, self.directory))
            try:
                self._playbooks[key] = sorted(self._gather([top], top)) if self._disk.is_folder(top) else []
            except OSError as error:
                message = f"cannot read {error.filename}: {error.strerror}; make it readable, or move it away"
                raise SettingError(setting, message) from None
        return {name: [self.digests[name], name in self._executable] for name in self._playbooks[key]}

    def mount(self, name: str, folder: Path) -> None:
        """Takes in one of Encamp's own folders as `name`, unless it holds that already."""
        if f"{name}/" in self._playbooks:
            return
        for file in sorted(path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts):
            content, path = file.read_bytes(), f"{name}/{file.relative_to(folder)}"
            self.digests[path] = digest(content)
            self.contents[digest(content)] = content
            for parent in (parent for parent in Path(path).parents if parent.is_relative_to(name)):
                self._playbooks.setdefault(f"{parent}/", []).append(path)

    def _matching(self, pattern: str) -> list[Path]:
        if not (found := self._disk.glob(Path(self.directory), pattern)):
            raise SettingError("files", f"{pattern!r} matches no file; paths start at this file's folder")
        return found

    def _gather(self, waiting: list[Path], base: Path) -> set[str]:
        names: set[str] = set()
        visited: set[Path] = set()
        while waiting:
            path = Path(os.path.normpath(waiting.pop()))
            if _SKIPPED.fullmatch(path.name) or path in visited:
                continue
            visited.add(path)
            if self._disk.is_folder(path):
                # Two links may lead to one folder, and each name is needed. One that leads back up is a loop.
                if not any(parent in visited and self._disk.is_same(parent, path) for parent in path.parents):
                    waiting.extend(self._disk.children(path))
            elif self._disk.is_file(path):
                content = self._read(str(path), "playbook")
                names.add(self.relative(path))
                if path.suffix in (".yml", ".yaml") and "collections" not in path.parts[len(base.parts) :]:
                    waiting.extend(_named_by(self._disk, content, {path.parent, base}, base))
        return names


def _named_by(disk: Disk, content: bytes, folders: set[Path], base: Path) -> Iterator[Path]:
    try:
        top = yaml.compose(content, Loader=yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError):
        return
    for text in _file_names(top, set()):
        pattern = re.sub(r"(\{\{.*?\}\})+", "*", re.sub(r"^\{\{\s*playbook_dir\s*\}\}/", "", text))
        # An absolute path is more likely the remote machine's, and a bare variable could be anything.
        if not pattern.startswith(("/", "~", "*/")) and pattern.strip("*./"):
            found = (path for folder in folders for path in disk.glob(folder, pattern))
            yield from (path for path in found if not base.is_relative_to(os.path.normpath(path)))


def _file_names(node: yaml.Node | None, seen: set[int], *, named: bool = False) -> Iterator[str]:
    if isinstance(node, yaml.ScalarNode):
        if named:
            yield node.value
            yield node.value.split(" ")[0]
        yield from re.findall(r"\bsrc=(\S+)", node.value)
        yield from re.findall(r"""lookup\(\s*['"][\w.]*(?:file|template)['"]\s*,\s*['"]([^'"]+)""", node.value)
    elif node is not None and id(node) not in seen:
        seen.add(id(node))
        for item in node.value:
            if isinstance(node, yaml.MappingNode):
                key = item[0].value.rpartition(".")[2] if isinstance(item[0], yaml.ScalarNode) else ""
                yield from _file_names(item[1], seen, named=key in _NAMES_A_FILE)
            else:
                yield from _file_names(item, seen, named=named)
