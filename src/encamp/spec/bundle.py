"""The files that an environment's file names. They are stored with it, so later commands need no checkout."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from encamp.errors import SettingError
from encamp.text import digest
from encamp.values import absolute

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
    """Files by their path from the environment's folder. One that is not in it yet is read from disk."""

    def __init__(
        self, directory: str, stored: Mapping[str, Any] | None = None, contents: Mapping[str, bytes] | None = None
    ) -> None:
        self.directory = directory
        self.digests: dict[str, str] = dict((stored or {}).get("digests", {}))
        self.contents: dict[str, bytes] = dict(contents or {})
        self._executable: set[str] = set((stored or {}).get("executable", ()))
        self._playbooks: dict[str, list[str]] = dict((stored or {}).get("playbooks", {}))
        self._size = 0

    def stored(self) -> dict[str, Any]:
        return {"digests": self.digests, "executable": sorted(self._executable), "playbooks": self._playbooks}

    def relative(self, path: str | Path) -> str:
        return os.path.relpath(absolute(str(path), self.directory), self.directory)

    def read(self, path: str, setting: str = "") -> bytes:
        name = self.relative(path)
        if name not in self.digests:
            file = Path(absolute(name, self.directory))
            try:
                status = file.stat()
                if not stat.S_ISREG(status.st_mode):
                    raise SettingError(setting, f"{file} is a folder, a pipe or a device; name a file")
                self._size += status.st_size
                if self._size > MAX_BYTES:
                    raise SettingError(setting, f"with {name}, the files are over the limit of 256 MiB; name fewer")
                content = file.read_bytes()
            except OSError as error:
                raise SettingError(
                    setting, f"cannot read {file}: {error.strerror}; paths start at this file's folder"
                ) from None
            self.digests[name] = digest(content)
            self.contents[self.digests[name]] = content
            if status.st_mode & 0o100:
                self._executable.add(name)
        return self.contents[self.digests[name]]

    def playbook(self, path: str, globs: Iterable[str] = ()) -> dict[str, list[Any]]:
        """A playbook's files, each with its digest and whether it is executable.

        Its whole folder will not do: that is often a checkout, where any log file would make it run again.
        So these are Ansible's usual folders beside it, and whatever its YAML names.
        """
        key = "\n".join([self.relative(path), *globs])
        if key not in self._playbooks:
            self.read(path, "playbook")
            playbook = Path(absolute(path, self.directory))
            beside = [found for pattern in _BESIDE_A_PLAYBOOK for found in playbook.parent.glob(pattern)]
            beside += Path(self.directory).glob("ansible.cfg")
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
        if key not in self._playbooks:
            top = Path(absolute(path, self.directory))
            try:
                self._playbooks[key] = sorted(self._gather([top], top)) if top.is_dir() else []
            except OSError as error:
                message = f"cannot read {error.filename}: {error.strerror}; make it readable, or move it away"
                raise SettingError(setting, message) from None
        return {name: [self.digests[name], name in self._executable] for name in self._playbooks[key]}

    def _matching(self, pattern: str) -> list[Path]:
        if not (found := _glob(Path(self.directory), pattern)):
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
            if path.is_dir():
                # Two links may lead to one folder, and each name is needed. One that leads back up is a loop.
                if not any(parent in visited and parent.samefile(path) for parent in path.parents):
                    waiting.extend(path.iterdir())
            elif path.is_file():
                content = self.read(str(path), "playbook")
                names.add(self.relative(path))
                if path.suffix in (".yml", ".yaml") and "collections" not in path.parts[len(base.parts) :]:
                    waiting.extend(_named_by(content, {path.parent, base}, base))
        return names


def _named_by(content: bytes, folders: set[Path], base: Path) -> Iterator[Path]:
    try:
        top = yaml.compose(content, Loader=yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError):
        return
    for text in _file_names(top, set()):
        pattern = re.sub(r"(\{\{.*?\}\})+", "*", re.sub(r"^\{\{\s*playbook_dir\s*\}\}/", "", text))
        # An absolute path is more likely the remote machine's, and a bare variable could be anything.
        if not pattern.startswith(("/", "~", "*/")) and pattern.strip("*./"):
            found = (path for folder in folders for path in _glob(folder, pattern))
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


def _glob(folder: Path, pattern: str) -> list[Path]:
    try:
        return list(folder.glob(pattern))
    except (OSError, ValueError, NotImplementedError):
        return []
