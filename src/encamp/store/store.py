"""Reads and writes environments. Every write is one transaction, fenced by the writer's epoch."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import operator
import socket
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa

from encamp.errors import BusyError, OperationError
from encamp.model import Event
from encamp.records import EnvironmentRecord, Record
from encamp.store import tables
from encamp.store.database import Database, setting
from encamp.store.locks import Lock
from encamp.store.opening import STATE_FILE, Location, check_key
from encamp.store.sealing import Sealer
from encamp.text import label_value

T = TypeVar("T")

_COLUMNS = ("id", "owner", "name", "status", "expires", "epoch")
_ENVIRONMENT_DATA = [f.name for f in dataclasses.fields(EnvironmentRecord) if f.name not in _COLUMNS]
_RECORD_DEFAULTS = {
    f.name: f.default if f.default_factory is dataclasses.MISSING else f.default_factory()
    for f in dataclasses.fields(Record)
    if f.name != "key"
}
_values_of_record = operator.attrgetter(*_RECORD_DEFAULTS)
_EVENT_COLUMNS = [f.name for f in dataclasses.fields(Event)]

# Built once: every status runs these two, and building one costs more than running it.
_NAMED = tables.environments.select().filter_by(owner=sa.bindparam("owner"), name=sa.bindparam("name"))
_RECORDS = sa.select(tables.resources.c.key, tables.resources.c.data).filter_by(environment=sa.bindparam("whose"))
_FENCE = (
    (tables.environments.update())
    .where(tables.environments.c.id == sa.bindparam("whose"))
    .where(tables.environments.c.epoch == sa.bindparam("when"))
)
_STILL_OURS = (
    sa.select(tables.environments.c.epoch).where(tables.environments.c.id == sa.bindparam("whose")).with_for_update()
)
_PUT_RECORD = sa.text(
    "INSERT INTO resources (environment, key, data) VALUES (:environment, :key, :data) "
    "ON CONFLICT (environment, key) DO UPDATE SET data = excluded.data"
).bindparams(sa.bindparam("data", type_=sa.JSON))
_DELETE_RECORD = (
    (tables.resources.delete())
    .where(tables.resources.c.environment == sa.bindparam("whose"))
    .where(tables.resources.c.key == sa.bindparam("which"))
)


@dataclass
class Batch:
    """Changes that are stored together or not at all."""

    environment: bool = False
    records: dict[str, Record | None] = field(default_factory=dict)  # None forgets one
    events: list[Event] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    keep_files: Collection[str] | None = None  # when given, every other stored file goes
    logs: dict[str, tuple[float, bytes]] = field(default_factory=dict)  # by name: a time, and the content


class Store:
    """One state: a folder, and its database, which is a SQLite file in it unless a PostgreSQL URL is given.

    `seal` is for a server. It encrypts the state from then on, as one in PostgreSQL always is.
    """

    def __init__(
        self, home: Path, database: str | None = None, key_file: Path | None = None, *, seal: bool = False
    ) -> None:
        self.home = home
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.location = location = Location.of(home, database, key_file)
            self.database = opened = location.open()
            self.sealer = sealer = Sealer(lambda: _read(opened, location.key))
            opened.check_writer = lambda connection: check_key(connection, sealer.key)
            try:
                self.id, self.sealer.key = self.read(lambda at: (str(setting(at, "store")), location.key(at)))
                if (seal or location.url) and not self.sealer.key:
                    self._seal()
                if seal and not (home / STATE_FILE).exists():
                    location.remember()
            except BaseException:
                self.close()
                raise
        except OSError as error:
            raise OperationError(
                f"cannot keep state in {home}: {error.strerror}. Set ENCAMP_HOME to a folder you can write to"
            ) from error

    def close(self) -> None:
        self.database.close()

    def read(self, work: Callable[[sa.Connection], T]) -> T:
        """Runs `work` in a transaction, and starts again if the database restarts in the middle."""
        return _read(self.database, work)

    def lock(self, owner: str, name: str, role: str = "writer") -> Lock:
        fences = role in ("writer", "driver")
        return self.database.lock(f"{label_value(owner)}+{label_value(name)}+{role}", fences=fences)

    @property
    def lock_scope(self) -> str:
        """Tells this state's locks from those of a copy, which knows nothing of who holds the original's."""
        if self.location.url:
            return hashlib.sha256(self.location.url.encode()).hexdigest()
        folder = self.home / "locks"
        return f"{socket.gethostname()} {folder.stat().st_ino if folder.exists() else ''}"

    def _seal(self) -> None:
        with self.database.writing() as connection:
            key = self.location.key(connection)
            if not key:
                self.sealer.key = key = self.location.first_key(connection)
                for table in (tables.environments, tables.resources, tables.files, tables.logs):
                    for place in connection.execute(sa.select(*table.primary_key)).mappings().all():
                        row = connection.execute(table.select().filter_by(**place)).mappings().one()
                        connection.execute(table.update().filter_by(**place), self._sealed(table, dict(row)))
            self.sealer.key = key
        self.database.erase_old_copies()

    def _sealed(self, table: sa.Table, row: dict[str, Any]) -> dict[str, Any]:
        context = "/".join([table.name, *(row[column.name] for column in table.primary_key)])
        if table in (tables.files, tables.logs):
            return {**row, "content": self.sealer.seal(row["content"], context)}
        clear = ["starts"] if table is tables.environments else []
        return {**row, "data": self.sealer.seal_fields(row["data"], context, clear=clear)}

    def _row(self, environment: EnvironmentRecord) -> dict[str, Any]:
        row = {**_fields(environment, _COLUMNS), "data": _fields(environment, _ENVIRONMENT_DATA)}
        return self._sealed(tables.environments, row)

    def _rows(self, query: sa.Executable, **values: str) -> Sequence[Any]:
        return self.read(lambda connection: connection.execute(query, values).all())

    def environments(self, **equal: str) -> list[EnvironmentRecord]:
        """Returns the environments whose columns have the given values, by name."""
        return self._environments(*(tables.environments.c[name] == value for name, value in equal.items()))

    def _environments(self, *conditions: sa.ColumnElement[bool]) -> list[EnvironmentRecord]:
        return self._opened(self._rows(tables.environments.select().where(*conditions)))

    def _opened(self, rows: Sequence[Any]) -> list[EnvironmentRecord]:
        return [
            EnvironmentRecord(**_fields(row, _COLUMNS), **self.sealer.open_fields(row.data, f"environments/{row.id}"))
            for row in sorted(rows, key=lambda row: row.name)  # here, because databases differ in their order
        ]

    def environment(self, owner: str, name: str) -> EnvironmentRecord | None:
        return next(iter(self._opened(self._rows(_NAMED, owner=owner, name=name))), None)

    def names(
        self, owner: str | None, after: tuple[str, str], limit: int | None, *, ended: bool
    ) -> list[tuple[str, str]]:
        """Returns a page of owners and names. An ended environment counts as live while it retains something."""
        table = tables.environments
        query = sa.select(table.c.owner, table.c.name).where(sa.tuple_(table.c.owner, table.c.name) > after)
        if not ended:
            retains = sa.exists().where(tables.resources.c.environment == table.c.id)
            query = query.where(sa.or_(table.c.status != "down", retains))
        if owner:
            query = query.where(table.c.owner == owner)
        return [(row.owner, row.name) for row in self._rows(query.order_by("owner", "name").limit(limit))]

    def epochs(self) -> dict[tuple[str, str], tuple[str, int, str]]:
        """Returns each live environment's id, epoch and status, by owner and name. Every change moves one on."""
        table = tables.environments
        query = sa.select(*table.c["owner", "name", "id", "epoch", "status"]).where(table.c.status != "down")
        return {(row[0], row[1]): (row[2], row[3], row[4]) for row in self._rows(query)}

    def records(self, environment: str) -> dict[str, Record]:
        return {
            key: Record(key=key, **self.sealer.open_fields(data, f"resources/{environment}/{key}"))
            for key, data in self._rows(_RECORDS, whose=environment)
        }

    def events(self, environment: str, after: int = 0, limit: int | None = None) -> list[tuple[int, Event]]:
        """Returns each event with its number, which a later call can continue `after`."""
        table = tables.events
        query = sa.select(table.c.number, *(table.c[name] for name in _EVENT_COLUMNS))
        query = query.where(table.c.environment == environment, table.c.number > after)
        return [(row[0], Event(*row[1:])) for row in self._rows(query.order_by(table.c.number).limit(limit))]

    def latest_events(self, names: Collection[str]) -> dict[tuple[str, str], tuple[str, str, int | None]]:
        """Returns the id, the status and the last event's number of everybody's environments of these names."""
        table, events = tables.environments, tables.events
        last = sa.select(sa.func.max(events.c.number)).where(events.c.environment == table.c.id).scalar_subquery()
        query = sa.select(*table.c["owner", "name", "id", "status"], last).where(table.c.name.in_(names))
        return {(row[0], row[1]): (row[2], row[3], row[4]) for row in self._rows(query)}

    def files(self, environment: str) -> dict[str, bytes]:
        table = tables.files
        query = sa.select(table.c.digest, table.c.content).where(table.c.environment == environment)
        return {digest: self.sealer.open(data, f"files/{environment}/{digest}") for digest, data in self._rows(query)}

    def logs(self, environment: str) -> list[tuple[str, float]]:
        """Returns the steps that have printed something, each with when it last did, the earliest first."""
        query = sa.select(*tables.logs.c["step", "updated"]).filter_by(environment=environment).order_by("updated")
        return [(step, updated) for step, updated in self._rows(query)]

    def log(self, environment: str, step: str) -> bytes:
        """Returns the output of one of those steps."""
        [(content,)] = self._rows(sa.select(tables.logs.c.content).filter_by(environment=environment, step=step))
        return self.sealer.open(content, f"logs/{environment}/{step}")

    def leases(self, begun_by: float | None = None, or_with_status: Collection[str] = ()) -> list[EnvironmentRecord]:
        """Returns the environments whose start and end Encamp keeps by itself."""
        starts, status = tables.environments.c.data["starts"].as_float(), tables.environments.c.status
        is_lease = starts.is_not(None) if begun_by is None else starts <= begun_by
        return self._environments(is_lease | status.in_(or_with_status) if or_with_status else is_lease)

    def claim(
        self,
        environment: EnvironmentRecord,
        also: Callable[[sa.Connection], None] | None = None,
        *,
        rehearsal: bool = False,
    ) -> None:
        """Makes the caller the one writer. A new environment takes the place of an ended one of its name.

        `also` is stored with the environment as it then stands, or neither is. A rehearsal is rolled back.
        """
        table = tables.environments
        with self.database.writing(alone=bool(also) or environment.epoch == 0) as connection:
            if environment.epoch == 0:
                ended = table.delete().filter_by(owner=environment.owner, name=environment.name, status="down")
                connection.execute(ended)
                try:
                    connection.execute(table.insert(), self._row(environment))
                except sa.exc.IntegrityError:
                    raise _taken_over(environment) from None
            if also:
                also(connection)
            if rehearsal:
                connection.rollback()
                return
            _write_fenced(
                connection, environment, {**(self._row(environment) if also else {}), "epoch": environment.epoch + 1}
            )
        environment.epoch += 1

    def write(self, environment: EnvironmentRecord, batch: Batch) -> None:
        attempts = itertools.count()
        ends = batch.environment and environment.status == "down"

        def attempt() -> None:
            again = next(attempts) > 0
            with self.database.writing(alone=ends) as connection:
                if batch.environment:
                    _write_fenced(connection, environment, self._row(environment))
                elif connection.scalar(_STILL_OURS, {"whose": environment.id}) != environment.epoch:
                    raise _taken_over(environment)
                if ends:  # in the same transaction, so that no kill leaves hosts booked
                    connection.execute(tables.bookings.delete().filter_by(environment=environment.id))
                if batch.records:
                    self._write_records(connection, environment.id, batch)
                if batch.events:
                    _write_events(connection, environment.id, batch, again=again)
                if batch.files or batch.keep_files is not None:
                    self._write_files(connection, environment.id, batch)
                self._write_logs(connection, environment.id, batch)

        self.database.patiently(attempt)

    def _write_records(self, connection: sa.Connection, whose: str, batch: Batch) -> None:
        forgotten = [{"whose": whose, "which": key} for key, record in batch.records.items() if record is None]
        if forgotten:
            connection.execute(_DELETE_RECORD, forgotten)
        rows = [
            self._sealed(tables.resources, {"environment": whose, "key": key, "data": _data_of(record)})
            for key, record in batch.records.items()
            if record
        ]
        if rows:
            connection.execute(_PUT_RECORD, rows)

    def _write_files(self, connection: sa.Connection, whose: str, batch: Batch) -> None:
        table = tables.files
        stored = set(connection.scalars(sa.select(table.c.digest).where(table.c.environment == whose)))
        for digest in batch.files.keys() - stored:
            row = {"environment": whose, "digest": digest, "content": batch.files[digest]}
            connection.execute(table.insert(), self._sealed(table, row))
        if batch.keep_files is not None:
            for digest in (stored | batch.files.keys()).difference(batch.keep_files):
                connection.execute(table.delete().filter_by(environment=whose, digest=digest))

    def _write_logs(self, connection: sa.Connection, whose: str, batch: Batch) -> None:
        for step, (updated, content) in batch.logs.items():
            row = {"environment": whose, "step": step, "updated": updated, "content": content}
            connection.execute(tables.logs.delete().filter_by(environment=whose, step=step))
            connection.execute(tables.logs.insert(), self._sealed(tables.logs, row))

    def forget(self, environment: EnvironmentRecord) -> None:
        """Drops an ended environment's last trace, unless it has been brought up again since."""
        self.database.change(tables.environments.delete().filter_by(id=environment.id, epoch=environment.epoch))


def _fields(value: object, names: Collection[str]) -> dict[str, Any]:
    return dict(zip(names, operator.attrgetter(*names)(value), strict=True))


def _data_of(record: Record) -> dict[str, Any]:
    """Leaves out the fields that are at their defaults, as most are."""
    fields = zip(_RECORD_DEFAULTS.items(), _values_of_record(record), strict=True)
    return {name: value for (name, default), value in fields if value != default}


def _read(database: Database, work: Callable[[sa.Connection], T]) -> T:
    def attempt() -> T:
        with database.reading() as connection:
            return work(connection)

    return database.patiently(attempt)


def _write_fenced(connection: sa.Connection, environment: EnvironmentRecord, values: dict[str, Any]) -> None:
    if not connection.execute(_FENCE, {**values, "whose": environment.id, "when": environment.epoch}).rowcount:
        raise _taken_over(environment)


def _write_events(connection: sa.Connection, whose: str, batch: Batch, *, again: bool) -> None:
    rows = [{"environment": whose, **_fields(event, _EVENT_COLUMNS)} for event in batch.events]
    for row in rows:  # a command's output may hold what no text column can
        row["message"] = row["message"].replace("\0", "\ufffd").encode(errors="replace").decode()
    # The last attempt may have been stored with its answer lost. All else in a batch can be written twice.
    if not (again and connection.scalar(sa.select(tables.events.c.number).filter_by(**rows[-1]))):
        connection.execute(tables.events.insert(), rows)


def _taken_over(environment: EnvironmentRecord) -> BusyError:
    return BusyError(
        f"another process has taken over {environment.name}, so this one stopped; "
        f"see `encamp status -e {environment.name}`"
    )
