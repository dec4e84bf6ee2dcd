"""The database that many machines share. It may restart, and any of its clients may freeze."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa

from encamp.errors import EncampError, InputError, OperationError
from encamp.store import schema, tables
from encamp.store.database import Database, UnavailableError
from encamp.store.shared_locks import SharedLock, SharedLocks

T = TypeVar("T")

_EXAMPLE = "postgresql://USER@HOST:5432/NAME"
_WRITE_LOCK = int.from_bytes(b"encamp")
_LONGEST_STALL = 5.0
# So that a server which has vanished without a word is noticed. The URL may say otherwise.
_CONNECTING = {"connect_timeout": "5", "keepalives_idle": "5", "keepalives_interval": "2", "tcp_user_timeout": "15000"}
# SQLSTATEs that time mends: connection, rollback, too many connections, lock timeout, shutdown, idle too long.
_PASSING = ("08", "40", "53300", "55P03", "57P", "25P03")

# Set per transaction and not per connection, so that a pooler may stand in between.
_LIMITS = (
    "SET LOCAL idle_in_transaction_session_timeout = {0}; SET LOCAL lock_timeout = {0}; "
    "SET LOCAL application_name = 'encamp'"
)
# The idle timeout misses a client that froze in the middle of sending or receiving.
_EVICT_THE_FROZEN = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND application_name = 'encamp'
      AND wait_event_type = 'Client' AND xact_start IS NOT NULL
      AND state_change < clock_timestamp() - make_interval(secs => :seconds)
      AND pid IN (SELECT pid FROM pg_locks WHERE locktype = 'transactionid' OR locktype = 'advisory')
"""


class Postgres(Database):
    def __init__(self, url: str, home: Path) -> None:
        address = _parse(url)
        self.name = address.set(query={}).render_as_string(hide_password=True)
        self.patience = 0.0  # a wrong address is reported at once
        self._trying = threading.local()
        self._prepared = False
        try:
            self._engine = sa.create_engine(
                address.set(drivername="postgresql+psycopg", query={**_CONNECTING, **address.query}),
                connect_args={"prepare_threshold": None},
                hide_parameters=True,
                pool_size=4,
                max_overflow=12,
            )
        except ImportError:
            raise InputError("PostgreSQL needs its driver: pip install 'encamp[postgres]'") from None
        self.locks = SharedLocks(self, home / "holders")
        try:
            with self.reading():
                self.patience = 60.0
            self.patiently(self._prepare)
        except BaseException:
            self.close()
            raise

    @property
    def _stall(self) -> float:
        """The longest that a frozen client can hold up the others."""
        return min(_LONGEST_STALL, self.locks.seconds / 5)

    def reading(self) -> AbstractContextManager[sa.Connection]:
        return self._transaction("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")

    @contextmanager
    def writing(self, *, alone: bool = True) -> Iterator[sa.Connection]:
        with self._transaction(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})" if alone else "") as connection:
            self.locks.fence(connection)
            # After an upgrade, a process of the older version must not write rows as it knew them.
            if self._prepared and connection.scalar(sa.select(tables.version.c.version_num)) != schema.REVISION:
                raise OperationError(f"a newer Encamp wrote {self.name}; upgrade Encamp to use it")
            if self.check_writer:
                self.check_writer(connection)
            yield connection

    def shut_out_writers(self, connection: sa.Connection) -> None:
        allow_pauses(connection)
        connection.exec_driver_sql("LOCK TABLE settings IN ACCESS EXCLUSIVE MODE")  # where each checks its key

    def unfenced(self) -> AbstractContextManager[sa.Connection]:
        """Starts a transaction that needs no lock, for work on the locks themselves."""
        return self._transaction("")

    def lock(self, name: str, *, fences: bool = False) -> SharedLock:
        return SharedLock(self.locks, name, fences=fences)

    def close(self) -> None:
        self.locks.close()
        self._engine.dispose()

    def patiently(self, work: Callable[[], T], patience: float | None = None) -> T:
        if getattr(self._trying, "already", False):
            return work()
        deadline, pause = time.monotonic() + (self.patience if patience is None else patience), 0.02
        self._trying.already = True
        try:
            while True:
                try:
                    return work()
                except UnavailableError:
                    if time.monotonic() + pause > deadline:
                        raise
                time.sleep(pause)
                pause = min(pause * 2, 0.5)
        finally:
            self._trying.already = False

    @contextmanager
    def _transaction(self, first: str) -> Iterator[sa.Connection]:
        connection = self.patiently(lambda: self._begin(first))
        with self._explained(), connection:
            yield connection
            connection.commit()

    def _begin(self, first: str) -> sa.Connection:
        with self._explained():
            connection = self._engine.connect()
            try:
                connection.exec_driver_sql(f"{_LIMITS.format(int(self._stall * 1000))}; {first}")
            except BaseException:
                connection.close()
                raise
            return connection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.IntegrityError:
            raise
        except sa.exc.TimeoutError:
            raise UnavailableError(f"every connection to {self.name} is in use; try again") from None
        except sa.exc.DBAPIError as error:
            raise self._explain(error) from error

    def _explain(self, error: sa.exc.DBAPIError) -> EncampError:
        code, words = getattr(error.orig, "sqlstate", None) or "", str(error.orig).partition("\n")[0]
        if code == "55P03":
            with suppress(sa.exc.DBAPIError), self._engine.begin() as connection:
                connection.execute(sa.text(_EVICT_THE_FROZEN), {"seconds": self._stall})
        unanswered = not code and isinstance(error, sa.exc.OperationalError)
        if unanswered or error.connection_invalidated or code.startswith(_PASSING):
            return UnavailableError(
                f"cannot reach the database {self.name}: {words}. Check that it is running and that the URL is right"
            )
        if isinstance(error, sa.exc.DataError):
            return InputError(f"the database cannot hold that value: {words}")
        return OperationError(
            f"cannot use the database {self.name}: {words}. Encamp needs a database of its own, which its user owns"
        )

    def _prepare(self) -> None:
        super()._prepare()
        self._prepared = True

    def _create(self, connection: sa.Connection) -> None:
        allow_pauses(connection)
        super()._create(connection)
        tables.locks.create(connection)

    def _migrate(self, connection: sa.Connection) -> None:
        allow_pauses(connection)
        super()._migrate(connection)


def allow_pauses(connection: sa.Connection) -> None:
    """Lets a transaction be long, without being taken for a frozen one."""
    connection.exec_driver_sql(
        "SET LOCAL idle_in_transaction_session_timeout = '10min'; SET LOCAL lock_timeout = '1min'; "
        "SET LOCAL application_name = 'encamp maintenance'"
    )


def _parse(url: str) -> sa.URL:
    # The URL may hold a password, so no message repeats it.
    try:
        address = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        raise InputError(f"the database's URL cannot be read; write it as {_EXAMPLE}") from None
    if address.drivername not in ("postgresql", "postgres", "postgresql+psycopg"):
        raise InputError(f"the database must be PostgreSQL, as in {_EXAMPLE}; for SQLite, name no database")
    if "@" in (address.host or ""):
        raise InputError("the database's URL has two @ signs; write one in a password as %40")
    return address.set(drivername="postgresql")
