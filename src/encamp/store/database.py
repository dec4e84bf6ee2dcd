"""What a store needs of a database, and bringing its schema up to date."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import sqlalchemy as sa

from encamp.errors import OperationError
from encamp.model import new_id
from encamp.store import schema, tables
from encamp.store.locks import Lock
from encamp.store.overlap import NO_OVERLAP

T = TypeVar("T")


class UnavailableError(OperationError):
    """The database is away. A write that raised this may or may not have been stored."""


class Database(ABC):
    """Transactions are short, and never span an `await` or a call to a cloud."""

    name: str  # for messages, so without a password
    check_writer: Callable[[sa.Connection], None] | None = None  # may refuse a write, from inside its transaction

    @abstractmethod
    def reading(self) -> AbstractContextManager[sa.Connection]:
        """A transaction that sees one moment."""

    @abstractmethod
    def writing(self, *, alone: bool = True) -> AbstractContextManager[sa.Connection]:
        """A transaction that takes the write lock first, so what it reads cannot change under it.

        One that is not `alone` may run beside others, and must lock the rows that it depends on.
        """

    @abstractmethod
    def lock(self, name: str, *, fences: bool = False) -> Lock:
        """Returns the lock of this name. If it `fences`, a task that has lost it can write nothing more."""

    @abstractmethod
    def close(self) -> None: ...

    def patiently(self, work: Callable[[], T]) -> T:
        """Does `work` again if the database goes away in the middle of it, so it must be safe to repeat."""
        return work()

    def rows(self, query: sa.Executable, /, **values: object) -> Sequence[Any]:
        """Runs one query in a transaction of its own."""
        with self.reading() as connection:
            return connection.execute(query, values).all()

    def value(self, query: sa.Executable, /, **values: object) -> Any:
        """Returns the first column of a query's first row, or None."""
        with self.reading() as connection:
            return connection.scalar(query, values)

    def change(self, *statements: sa.Executable) -> int:
        """Runs statements in one transaction, and returns how many rows they changed."""
        with self.writing() as connection:
            return sum(connection.execute(each).rowcount for each in statements)

    def shut_out_writers(self, connection: sa.Connection) -> None:  # noqa: B027
        """Makes a writing transaction the only one, even beside those that are not `alone`, and lets it be long."""

    def erase_old_copies(self) -> None:  # noqa: B027
        """Removes from the disk what has been overwritten, where the database allows that."""

    def _prepare(self) -> None:
        with self.reading() as connection:
            if _revision(connection) == schema.REVISION:
                return
        with self.writing() as connection:
            revision = _revision(connection)
            if revision is None:
                self._create(connection)
            elif revision > schema.REVISION:
                raise OperationError(f"a newer Encamp wrote {self.name}; upgrade Encamp to use it")
            elif revision < schema.REVISION:
                self._migrate(connection)

    def _create(self, connection: sa.Connection) -> None:
        schema.every_table().create_all(connection, checkfirst=False)
        for statement in NO_OVERLAP[connection.dialect.name]:
            connection.exec_driver_sql(statement)
        tables.version.create(connection)
        connection.execute(tables.version.insert().values(version_num=schema.REVISION))
        connection.execute(tables.settings.insert().values(name="store", value=new_id()))

    def _migrate(self, connection: sa.Connection) -> None:
        migrate(connection)


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(tables.version.name):
        return None
    return str(connection.scalar(sa.select(tables.version.c.version_num)))


def setting(connection: sa.Connection, name: str) -> str | None:
    value: str | None = connection.scalar(sa.select(tables.settings.c.value).filter_by(name=name))
    return value


def migrate(connection: sa.Connection, revision: str = "head") -> None:
    from alembic import command, config  # slow to import, and needed once per upgrade

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(schema.MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, revision)
