"""Which files make up an Ansible project, and so are stored with an environment.

It is the whole folder, but for what is plainly no part of it. Nothing here works out what a playbook uses: the run
itself shows that, and `playbooks/changes.py` keeps whatever it has read beyond these.
"""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from encamp.spec.shelves import Disk

OF_A_ROLE = frozenset(
    {"tasks", "handlers", "defaults", "vars", "meta", "files", "templates", "library", "module_utils"}
)
_ANSIBLES = OF_A_ROLE | {"roles", "collections", "plugins", "group_vars", "host_vars", "ansible.cfg"}

_NEVER = re.compile(r"\.git|__pycache__|\.DS_Store|.*~|\..*\.sw[a-p]|.*\.retry|state\.db(-\w+)?|\.venv")
# A folder that holds one of these is a Python environment, a cache, or Encamp's own state.
_MARKS_OF_A_TOOL = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "state.db")
_TEXT = (".yml", ".yaml", ".cfg", ".j2")
_LARGE_FILE = 8 * 2**20
_MOST_BYTES, _MOST_FILES = 48 * 2**20, 20_000
_MOST_OF_ANSIBLES = 200 * 2**20  # which leaves room in a bundle for the rest


def is_ansibles(name: str) -> bool:
    """Whether Ansible looks into a file or folder of this name by itself."""
    return name in _ANSIBLES or name.endswith("_plugins") or name in ("requirements.yml", "requirements.yaml")


def everything(disk: Disk, paths: Iterable[Path]) -> Iterator[Path]:
    """These files, and all the files in these folders. Raises OSError."""
    waiting = deque(paths)
    while waiting:
        path = waiting.popleft()
        if disk.is_folder(path):
            waiting += _inside(disk, path)
        elif disk.is_file(path):
            yield path


def fitting(disk: Disk, files: Iterable[Path]) -> Iterator[Path]:
    """These files, without the large ones that there is no room for. A run finds those in the checkout."""
    taken = 0
    for size, file in sorted((disk.size(file, "playbook"), file) for file in set(files)):
        taken += size
        if size <= _LARGE_FILE or taken <= _MOST_OF_ANSIBLES:
            yield file


class Rest:
    """The files in `folders` beside those `known`, the nearest first, for as long as there is room.

    What git ignores, what is hidden at the top and what is large may be a secret or a build's product. That is taken
    only if its name stands somewhere in the project's text, or in `settings`. So is a folder in the user's home.
    """

    def __init__(self, disk: Disk, folders: Iterable[Path], known: Iterable[Path], settings: str) -> None:
        self._disk, self._folders = disk, list(folders)
        self._ignored = {path for folder in self._folders for path in disk.ignored(folder)}
        self._words = _words(settings.encode(errors="replace"))
        self._files: dict[Path, None] = {}
        self._doubtful: list[Path] = []
        self._bytes_left, self._names_left = _MOST_BYTES, _MOST_FILES
        for path in known:
            self._take(path)

    def files(self) -> list[Path]:
        wanted = self._folders
        while wanted:
            self._walk(wanted)
            wanted = [path for path in self._doubtful if _words(os.fsencode(path.name)) <= self._words]
            self._doubtful = [path for path in self._doubtful if path not in wanted]
        return list(self._files)

    def _walk(self, paths: Iterable[Path]) -> None:
        disk, waiting = self._disk, deque(paths)
        while waiting and self._names_left > 0:
            path = waiting.popleft()
            self._names_left -= 1
            if disk.is_folder(path):
                for child in _readable_inside(disk, path):
                    (self._doubtful if self._is_doubtful(child) else waiting).append(child)
            elif path not in self._files and disk.is_file(path):
                self._take_if_it_fits(path)

    def _is_doubtful(self, path: Path) -> bool:
        is_hidden = path.name.startswith(".") and path.parent in self._folders
        is_large = self._disk.is_file(path) and self._disk.size(path, "playbook") > _LARGE_FILE
        is_in_home = self._disk.is_folder(path) and self._disk.is_home(path.parent)
        return path in self._ignored or is_hidden or is_large or is_in_home or path.name == "node_modules"

    def _take_if_it_fits(self, path: Path) -> None:
        size = self._disk.size(path, "playbook")
        if size <= self._bytes_left:
            self._bytes_left -= size
            self._take(path)

    def _take(self, path: Path) -> None:
        self._files[path] = None
        if path.suffix in _TEXT:
            self._words |= _words(self._disk.read(path)[0])


def _words(text: bytes) -> set[bytes]:
    return set(re.findall(rb"[\w.+-]+", text))


def _readable_inside(disk: Disk, folder: Path) -> list[Path]:
    try:
        return [path for path in _inside(disk, folder) if path.name.isprintable() and disk.is_readable(path)]
    except OSError:
        return []


def _inside(disk: Disk, folder: Path) -> list[Path]:
    # A link back up, as from tests/roles/NAME to a role's own top, is followed once.
    if disk.is_loop(folder):
        return []
    children = sorted(child for child in disk.children(folder) if not _NEVER.fullmatch(child.name))
    if disk.is_home(folder):  # .ssh and its like: a playbook that names one means the machine's
        children = [child for child in children if not child.name.startswith(".")]
    return [child for child in children if not _is_a_tools(disk, child)]


def _is_a_tools(disk: Disk, path: Path) -> bool:
    if not disk.is_folder(path) or not disk.is_readable(path):
        return False
    is_our_state = str(path) == os.path.abspath(os.environ.get("ENCAMP_HOME", "/"))  # noqa: PTH100 (links stay)
    return is_our_state or any(disk.is_file(path / mark) or disk.is_folder(path / mark) for mark in _MARKS_OF_A_TOOL)
