"""Moves a state from SQLite into PostgreSQL."""

from __future__ import annotations

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from encamp.errors import BusyError, InputError
from encamp.store import schema, tables
from encamp.store.database import setting
from encamp.store.opening import SQLITE, STATE_FILE, Location
from encamp.store.postgres import Postgres, allow_pauses
from encamp.store.store import Store

RETIRED_FILE = f"{STATE_FILE}.copied"
_COPY_OF = "copy-of"
_ROWS_AT_ONCE = 500


@dataclass(frozen=True)
class Copied:
    database: str
    environments: int
    key_file: str


def copy_state(home: Path, url: str, key_file: Path | None = None) -> Copied:
    """Copies all or nothing. Safe to kill and repeat.

    The state keeps its id, so the file is then retired: of two live copies, each would change and end
    the same machines.
    """
    file = home / STATE_FILE
    if not file.exists():
        hint = "it has been copied already" if (home / RETIRED_FILE).exists() else "set ENCAMP_HOME to its folder"
        raise InputError(f"there is no SQLite state in {home}; {hint}")
    with closing(Postgres(url, home)) as target:
        with target.reading() as new:
            if not setting(new, _COPY_OF):
                _require_empty(new, target.name)
        Store(home, SQLITE, key_file).close()  # which checks it and its key, and brings it up to date
        with _undisturbed(file):
            pass
        with closing(Store(home, SQLITE, key_file, seal=True)) as sealed:
            key = sealed.sealer.key
        with _undisturbed(file) as old:
            digest = _digest(old)
            with target.writing() as new:
                allow_pauses(new)
                if setting(new, _COPY_OF) != digest:  # else only the last two steps are left from an earlier try
                    _require_empty(new, target.name)
                    _copy(old, new)
                    new.execute(tables.settings.delete().filter_by(name=_COPY_OF))
                    new.execute(tables.settings.insert().values(name=_COPY_OF, value=digest))
            copied = Copied(target.name, _count(old, tables.environments), str(key and key.path))
            Location(home, url, key_file).remember()
            file.rename(home / RETIRED_FILE)
    return copied


@contextmanager
def _undisturbed(file: Path) -> Iterator[sa.Connection]:
    """A connection that shuts out all others, to a file that is whole without its log."""
    with closing(sqlite3.connect(file, timeout=1, isolation_level=None)) as raw:
        try:
            raw.executescript("PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=DELETE; BEGIN EXCLUSIVE; COMMIT")
        except sqlite3.OperationalError:
            raise BusyError(
                f"{file} is in use. Nothing was copied; stop the server and any other Encamp command, then try again"
            ) from None
        with sa.create_engine("sqlite://", creator=lambda: raw, poolclass=sa.StaticPool).connect() as connection:
            yield connection


def _count(connection: sa.Connection, table: sa.Table) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(table)).scalar_one()


def _require_empty(connection: sa.Connection, name: str) -> None:
    used = [each for each in schema.every_table().sorted_tables if each is not tables.settings]
    if any(_count(connection, table) for table in used):
        raise InputError(f"{name} holds a state already. Nothing was copied; name a new, empty database")


def _batches(connection: sa.Connection, table: sa.Table) -> Iterator[list[dict[str, Any]]]:
    large = any(isinstance(column.type, sa.LargeBinary) for column in table.columns)
    rows = connection.execute(table.select().order_by(*table.primary_key)).mappings()
    for batch in rows.partitions(8 if large else _ROWS_AT_ONCE):
        yield [dict(row) for row in batch]


def _digest(connection: sa.Connection) -> str:
    digest = hashlib.sha256()
    for table in schema.every_table().sorted_tables:
        for batch in _batches(connection, table):
            digest.update(repr(batch).encode())
    return digest.hexdigest()


def _copy(old: sa.Connection, new: sa.Connection) -> None:
    new.execute(tables.settings.delete())
    for table in schema.every_table().sorted_tables:
        for batch in _batches(old, table):
            new.execute(table.insert(), batch)
        counter = table.autoincrement_column
        if counter is not None:  # or the next row would get a number that is taken
            sequence = sa.func.pg_get_serial_sequence(table.name, counter.name)
            new.execute(sa.select(sa.func.setval(sequence, sa.func.max(counter))))
