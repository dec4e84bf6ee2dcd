"""The database of one machine."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

import sqlalchemy as sa

from encamp.errors import OperationError
from encamp.store.database import Database
from encamp.store.locks import FileLock, exclusively


class Sqlite(Database):
    """A SQLite file that only its owner can read."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path
        self._engine = sa.create_engine(
            "sqlite://", creator=self._connect, poolclass=sa.QueuePool, hide_parameters=True
        )
        # Switching a new file to WAL does not wait for other processes, so first opens take turns.
        with exclusively(path.parent):
            if not path.exists():
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._prepare()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, timeout=60, isolation_level=None, check_same_thread=False)
        # FULL: a stored intent must survive a power cut. Secure delete: keys go when their row does.
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
            connection.execute(f"PRAGMA {pragma}")
        return connection

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(begin)
                yield connection
        except (sa.exc.OperationalError, sa.exc.DatabaseError) as error:
            if isinstance(error, sa.exc.IntegrityError):
                raise
            raise OperationError(
                f"cannot use the state in {self._path}: {error.orig}. Check that its disk has room and that "
                "the file is whole; `encamp down --id ID --provider P` works with an empty ENCAMP_HOME"
            ) from error

    def reading(self) -> AbstractContextManager[sa.Connection]:
        return self._transaction("BEGIN")

    def writing(self, *, alone: bool = True) -> AbstractContextManager[sa.Connection]:
        return self._transaction("BEGIN IMMEDIATE")

    def lock(self, name: str, *, fences: bool = False) -> FileLock:
        return FileLock(self._path.parent / "locks" / name)  # its holder cannot lose it

    def erase_old_copies(self) -> None:
        with closing(self._connect()) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._engine.dispose()
