"""The database of one machine."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

import sqlalchemy as sa

from encamp.errors import OperationError
from encamp.store.database import Database, UnavailableError
from encamp.store.locks import FileLock, exclusively

_CANNOT_WRITE = ("SQLITE_CANTOPEN", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY")


class Sqlite(Database):
    """A SQLite file that only its owner can read."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path
        self._engine = sa.create_engine(
            "sqlite://", creator=self._connect, poolclass=sa.QueuePool, hide_parameters=True
        )
        # Never kept open, since it may not notice later writes.
        self._read_only = sa.create_engine(
            "sqlite://", creator=self._connect_read_only, poolclass=sa.NullPool, hide_parameters=True
        )
        # Switching a new file to WAL does not wait for other processes, so first opens take turns.
        with exclusively(path.parent):
            if not path.exists():
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._prepare()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, timeout=60, isolation_level=None, check_same_thread=False)
        # FULL: a stored intent must survive a power cut. Secure delete: keys go when their row does.
        try:
            for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
                connection.execute(f"PRAGMA {pragma}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _connect_read_only(self) -> sqlite3.Connection:
        """Opens it on a full or read-only disk, where SQLite cannot make the index of its write-ahead log."""
        log = self._path.with_name(f"{self._path.name}-wal")
        # A log with something in it has its index already. Without one, the file itself holds everything.
        mode = "mode=ro" if log.exists() and log.stat().st_size else "immutable=1"
        return sqlite3.connect(f"{self._path.absolute().as_uri()}?{mode}", uri=True, isolation_level=None)

    def _connection(self, *, may_be_read_only: bool) -> sa.Connection:
        try:
            return self._engine.connect()
        except sa.exc.OperationalError as error:
            if may_be_read_only and getattr(error.orig, "sqlite_errorname", "").startswith(_CANNOT_WRITE):
                return self._read_only.connect()
            raise

    @contextmanager
    def _transaction(self, *, writes: bool) -> Iterator[sa.Connection]:
        try:
            with self._connection(may_be_read_only=not writes) as connection, connection.begin():
                connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
                if writes and self.check_writer:
                    self.check_writer(connection)
                yield connection
        except sa.exc.IntegrityError:
            raise
        except sa.exc.TimeoutError:
            raise UnavailableError(f"every connection to {self._path} is in use; try again") from None
        except sa.exc.DatabaseError as error:
            if getattr(error.orig, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                raise UnavailableError(f"another program keeps {self._path} locked; end it, and try again") from error
            raise OperationError(
                f"cannot use the state in {self._path}: {error.orig}. Check that its disk has room and that "
                "the file is whole; `encamp down --id ID --provider P` works with an empty ENCAMP_HOME"
            ) from error

    def reading(self) -> AbstractContextManager[sa.Connection]:
        return self._transaction(writes=False)

    def writing(self, *, alone: bool = True) -> AbstractContextManager[sa.Connection]:
        return self._transaction(writes=True)

    def lock(self, name: str, *, fences: bool = False) -> FileLock:
        return FileLock(self._path.parent / "locks" / name)  # its holder cannot lose it

    def erase_old_copies(self) -> None:
        with closing(self._connect()) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._engine.dispose()
