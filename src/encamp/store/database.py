"""Opens the database and brings its schema up to date."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from encamp.errors import OperationError
from encamp.model import new_id
from encamp.store import tables
from encamp.store.locks import exclusively

_MIGRATIONS = Path(__file__).parent / "migrations"


class Database:
    """A SQLite file that only its owner can read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._engine = sa.create_engine(
            "sqlite://", creator=self._connect, poolclass=sa.QueuePool, hide_parameters=True
        )
        # Switching a new file to WAL does not wait for other processes, so first opens take turns.
        with exclusively(path.parent):
            if not path.exists():
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            with self.reading() as connection:
                current = _revision(connection) == tables.REVISION
            if not current:
                with self.writing() as connection:
                    self._upgrade(connection)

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

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._transaction("BEGIN") as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction that takes the write lock first, so what it reads cannot change under it."""
        with self._transaction("BEGIN IMMEDIATE") as connection:
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    def _upgrade(self, connection: sa.Connection) -> None:
        revision = _revision(connection)
        if revision is None:
            tables.metadata.create_all(connection, checkfirst=False)
            for trigger in tables.NO_OVERLAP:
                connection.exec_driver_sql(trigger)
            tables.version.create(connection)
            connection.execute(tables.version.insert().values(version_num=tables.REVISION))
            connection.execute(tables.settings.insert().values(name="store", value=new_id()))
        elif revision > tables.REVISION:
            raise OperationError(f"a newer Encamp wrote {self._path}; upgrade Encamp to use it")
        else:
            migrate(connection)


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(tables.version.name):
        return None
    return str(connection.scalar(sa.select(tables.version.c.version_num)))


def migrate(connection: sa.Connection, revision: str = "head") -> None:
    from alembic import command, config  # slow to import, and needed once per upgrade

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, revision)
