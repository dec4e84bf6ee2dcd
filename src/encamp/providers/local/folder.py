"""A local machine on disk and in the process table."""

from __future__ import annotations

import json
import os
import shutil
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

FOLDER_VARIABLE = "ENCAMP_LOCAL_FOLDER"  # every process of a machine inherits it
SNAPSHOT_SUFFIX = ".snapshot"  # of the folders beside the machines' that hold a copy of one
ENDPOINT_WORD = "encamp-local-endpoint"  # on the endpoint's command line


@dataclass
class Folder:
    """A machine's folder, and the processes that belong to it."""

    path: Path
    endpoints: list[psutil.Process] = field(default_factory=list)
    others: list[psutil.Process] = field(default_factory=list)

    @property
    def home(self) -> Path:
        return self.path / "home"

    def read(self) -> dict[str, Any]:
        """The machine's labels, spec and port. Empty for a folder whose making or removal was cut short."""
        try:
            described: dict[str, Any] = json.loads((self.path / "machine.json").read_bytes())
        except (FileNotFoundError, NotADirectoryError, json.JSONDecodeError):
            return {}
        return described

    def write(self, described: Mapping[str, Any]) -> None:
        draft = self.path / "machine.json.new"
        draft.touch(0o600)
        draft.write_text(json.dumps(described), "utf-8")
        draft.replace(self.path / "machine.json")

    @property
    def is_paused(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            return any(endpoint.status() == psutil.STATUS_STOPPED for endpoint in self.endpoints)
        return False

    def signal(self, number: int) -> None:
        """Signals all its processes, the endpoint last, so that what that shows holds for the rest."""
        for process in (*self._guests(), *self.endpoints):
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                process.send_signal(number)

    def _guests(self) -> list[psutil.Process]:
        guests = set(self.others)
        for endpoint in self.endpoints:
            with suppress(psutil.NoSuchProcess):
                guests.update(endpoint.children(recursive=True))
        return _alive(guests)

    def end_processes(self) -> bool:
        """Signals what is running, and says whether nothing was.

        The endpoint goes last: it adopts whatever the others leave, and so keeps it findable.
        """
        doomed = self._guests() or _alive(self.endpoints)
        for process in doomed:
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                process.kill()
        return not doomed

    def remove_home(self) -> None:
        for parent, folders, _ in os.walk(self.path):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(stat.S_IRWXU)  # tools such as Go leave read-only folders
        with suppress(FileNotFoundError):
            shutil.rmtree(self.home)

    def remove(self) -> None:
        self.remove_home()  # the description goes last, so that a removal that is cut short can still be found
        with suppress(FileNotFoundError):
            shutil.rmtree(self.path)


def _alive(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Returns the processes that have not ended, but for this one, which a machine may have started."""
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.pid != os.getpid() and process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def scan(root: Path) -> dict[Path, Folder]:
    """The folders under `root`, and those of this user's running machines wherever they are."""
    folders = {path: Folder(path) for path in root.glob("*") if path.suffix != SNAPSHOT_SUFFIX}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            path = process.environ().get(FOLDER_VARIABLE)
            if path and process.uids().real == os.getuid():
                folder = folders.setdefault(Path(path), Folder(Path(path)))
                (folder.endpoints if ENDPOINT_WORD in process.cmdline() else folder.others).append(process)
    return folders
