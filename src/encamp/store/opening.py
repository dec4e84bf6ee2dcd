"""Finds a state folder's database and its key."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

import sqlalchemy as sa

from encamp.errors import OperationError
from encamp.store import tables
from encamp.store.database import Database, setting
from encamp.store.sealing import Key, RotatedError, write_new
from encamp.store.sqlite import Sqlite

STATE_FILE, URL_FILE, KEY_FILE = "state.db", "database.url", "secret.key"
SQLITE = ""  # as a URL: the folder's own file, whatever the environment says
KEY_SETTING = "key"

# A provider is told only the folder, and must reach the same database as the server that it runs in.
_in_use: WeakValueDictionary[Path, Location] = WeakValueDictionary()


@dataclass(frozen=True)
class Location:
    home: Path
    url: str | None
    key_file: Path | None

    def __repr__(self) -> str:
        return f"Location({self.home})"  # the URL may hold a password

    @classmethod
    def of(cls, home: Path, url: str | None, key_file: Path | None) -> Location:
        known = _in_use.get(home)
        if known and url is None and not key_file:
            return known
        named = key_file or os.environ.get("ENCAMP_KEY_FILE")
        found = (os.environ.get("ENCAMP_DATABASE") or _remembered(home)) if url is None else url
        location = cls(home, found, Path(named).expanduser().absolute() if named else None)
        if url or (key_file and url is None):
            _in_use[home] = location
        return location

    def open(self) -> Database:
        if not self.url:
            return Sqlite(self.home / STATE_FILE)
        from encamp.store.postgres import Postgres  # kept off the command line's start

        return Postgres(self.url, self.home)

    def remember(self) -> None:
        """Notes the database in the state folder, so that commands that are given only the folder use it."""
        if self.url and self.url != _remembered(self.home):
            (self.home / URL_FILE).unlink(missing_ok=True)
            with suppress(FileExistsError):
                write_new(self.home / URL_FILE, f"{self.url}\n".encode())

    def key(self, connection: sa.Connection) -> Key | None:
        """The key that the database is sealed with, if it is."""
        stored = setting(connection, KEY_SETTING)
        if not stored:
            return None
        note = json.loads(stored)
        usual = [self.home / KEY_FILE, Path(note["path"])]
        paths = [self.key_file] if self.key_file else [path for path in usual if os.access(path, os.R_OK)] or usual[:1]
        for path in [*paths, *(each for each in map(successor_of, paths) if os.access(each, os.R_OK))]:
            key = Key(path)
            if _proves(stored, key):
                return key
        raise OperationError(
            f"{paths[0]} is not the key that this state is encrypted with. Nothing was changed. "
            f"Set ENCAMP_KEY_FILE to the right one, which was first kept in {note['path']}"
        )

    def first_key(self, connection: sa.Connection) -> Key:
        """Makes one if need be, and notes in the database how to tell it from any other."""
        key = Key.made_if_missing(self.key_file or self.home / KEY_FILE)
        connection.execute(tables.settings.insert().values(name=KEY_SETTING, value=key_note(key, key.path)))
        return key


def successor_of(key_file: Path) -> Path:
    """Returns where `encamp rotate-key` keeps the next key, which is the right one if that was killed near its end."""
    return key_file.with_name(f"{key_file.name}.next")


def key_note(key: Key, path: Path) -> str:
    return json.dumps({"path": str(path), "proof": key.seal(b"", KEY_SETTING).hex()})


def check_key(connection: sa.Connection, key: Key | None) -> None:
    """Refuses a process that still has the key from before a rotation, as nobody could read what it wrote."""
    stored = setting(connection, KEY_SETTING) if key else None
    if key and stored and not _proves(stored, key):
        raise RotatedError


def _proves(note: str, key: Key) -> bool:
    return key.open(bytes.fromhex(json.loads(note)["proof"]), KEY_SETTING) is not None


def _remembered(home: Path) -> str | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return (home / URL_FILE).read_text("utf-8").strip()
    return None
