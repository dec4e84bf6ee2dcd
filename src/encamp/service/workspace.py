"""An environment's private folder: its key and outputs as files. All of it can be made again from the store."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from encamp.outputs import FORMATS
from encamp.records import EnvironmentRecord

JSON_FILE = "environment.json"


class Workspace:
    def __init__(self, home: Path, environment: EnvironmentRecord) -> None:
        self.folder = home / "environments" / environment.id
        self._environment = environment
        self._keys: set[str] = set()

    def ensure(self) -> Path:
        self.folder.parent.mkdir(0o700, exist_ok=True)
        self.folder.mkdir(0o700, exist_ok=True)
        return self.folder

    def key_file(self, *, rsa: bool = False) -> str:
        name = "rsa-key" if rsa else "key"
        if name not in self._keys:
            self.write(name, self._environment.rsa_keys[0] if rsa else self._environment.private_key)
            self._keys.add(name)
        return str(self.folder / name)

    def script(self, name: str, text: str) -> str:
        self.write(name, text, 0o700)
        return str(self.folder / name)

    def holds_a_secret(self, text: str) -> bool:
        return any(secret and secret in text for secret in self._environment.secrets)

    def write(self, name: str, text: str, mode: int = 0o600) -> None:
        """Writes a file as UTF-8. It is readable by its owner alone, and never seen half written."""
        data = text.encode(errors="surrogateescape")  # a path on this computer need not be UTF-8
        with suppress(FileNotFoundError):
            if (self.folder / name).read_bytes() == data:
                return
        descriptor, draft = tempfile.mkstemp(dir=self.ensure())
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            os.fchmod(descriptor, mode)
        Path(draft).replace(self.folder / name)

    def paths(self) -> Mapping[str, str]:
        names = {**{name: each.file for name, each in FORMATS.items()}, "json": JSON_FILE}
        return {name: str(self.folder / file) for name, file in names.items()}

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


class UnwrittenWorkspace(Workspace):
    """Names the files and makes none, for a reader that may run beside the `down` that removes them."""

    def ensure(self) -> Path:
        return self.folder

    def write(self, name: str, text: str, mode: int = 0o600) -> None:
        pass
