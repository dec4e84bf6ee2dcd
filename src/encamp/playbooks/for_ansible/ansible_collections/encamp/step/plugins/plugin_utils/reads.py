"""Notes which files a run uses, through Python's audit events, so that Encamp knows which edits bear on it."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

# These reach the machines, and read nothing of the project but what Ansible has opened before.
_CONNECTORS = ("ssh", "sftp", "scp", "sshpass")


class Notes:
    """Appends `[WHAT, PATH]` lines to a file, from this process and from each worker that it forks."""

    def __init__(self, file: str, connectors: list[str]) -> None:
        self._file = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._connectors = {*_CONNECTORS, *connectors}
        self._noted: set[tuple[str, str]] = set()

    def start(self) -> None:
        sys.addaudithook(self._on_audit)
        os.register_at_fork(after_in_child=lambda: self._note("forked", ""))

    def _on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            self._note_path("wrote" if arguments[2] & (os.O_WRONLY | os.O_RDWR) else "read", arguments[0])
        elif event in ("os.scandir", "os.listdir"):
            self._note_path("listed", arguments[0])
        elif event in ("subprocess.Popen", "os.system"):
            program = os.fsdecode(arguments[0])
            if program not in self._connectors and program.rpartition("/")[2] not in self._connectors:
                self._note("ran", program)

    def _note_path(self, what: str, path: Any) -> None:
        if isinstance(path, str | bytes | os.PathLike):
            self._note(what, os.fsdecode(path))

    def _note(self, what: str, path: str) -> None:
        if (what, path) not in self._noted:
            self._noted.add((what, path))
            os.write(self._file, json.dumps([what, path]).encode() + b"\n")
