"""Reads and writes environments. Every write is one transaction, fenced by the writer's epoch."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from encamp.errors import BusyError, OperationError
from encamp.model import Event
from encamp.records import EnvironmentRecord, Record
from encamp.store import tables
from encamp.store.database import Database
from encamp.store.locks import Lock
from encamp.text import label_value

_COLUMNS = ("id", "owner", "name", "status", "expires", "epoch")
_ENVIRONMENT_DATA = [f.name for f in dataclasses.fields(EnvironmentRecord) if f.name not in _COLUMNS]
_RECORD_DATA = [f.name for f in dataclasses.fields(Record) if f.name != "key"]
_EVENT_COLUMNS = [f.name for f in dataclasses.fields(Event)]

_FENCE = (
    (tables.environments.update())
    .where(tables.environments.c.id == sa.bindparam("whose"))
    .where(tables.environments.c.epoch == sa.bindparam("when"))
)
_STILL_OURS = sa.select(tables.environments.c.epoch).where(tables.environments.c.id == sa.bindparam("whose"))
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


class Store:
    """One state folder."""

    def __init__(self, home: Path) -> None:
        self.home = home
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.database = Database(home / "state.db")
        except OSError as error:
            raise OperationError(
                f"cannot keep state in {home}: {error.strerror}. Set ENCAMP_HOME to a folder you can write to"
            ) from error
        with self.database.reading() as connection:
            query = sa.select(tables.settings.c.value).where(tables.settings.c.name == "store")
            self.id: str = connection.execute(query).scalar_one()

    def close(self) -> None:
        self.database.close()

    def lock(self, owner: str, name: str, role: str = "writer") -> Lock:
        return Lock(self.home / "locks" / f"{label_value(owner)}+{label_value(name)}+{role}")

    def environments(self, **equal: str) -> list[EnvironmentRecord]:
        """Those whose columns have the given values, by name."""
        return self._environments(*(tables.environments.c[name] == value for name, value in equal.items()))

    def _environments(self, *conditions: sa.ColumnElement[bool]) -> list[EnvironmentRecord]:
        query = tables.environments.select().where(*conditions).order_by(tables.environments.c.name)
        with self.database.reading() as connection:
            rows = connection.execute(query).mappings().all()
        return [EnvironmentRecord(**{name: row[name] for name in _COLUMNS}, **row["data"]) for row in rows]

    def environment(self, owner: str, name: str) -> EnvironmentRecord | None:
        return next(iter(self.environments(owner=owner, name=name)), None)

    def records(self, environment: str) -> dict[str, Record]:
        table = tables.resources
        query = sa.select(table.c.key, table.c.data).where(table.c.environment == environment)
        with self.database.reading() as connection:
            return {key: Record(key=key, **data) for key, data in connection.execute(query)}

    def events(self, environment: str, after: int = 0) -> list[tuple[int, Event]]:
        """Each event with its number, which a later call can continue `after`."""
        table = tables.events
        query = sa.select(table.c.number, *(table.c[name] for name in _EVENT_COLUMNS))
        query = query.where(table.c.environment == environment, table.c.number > after)
        with self.database.reading() as connection:
            return [(row[0], Event(*row[1:])) for row in connection.execute(query.order_by(table.c.number))]

    def files(self, environment: str) -> dict[str, bytes]:
        table = tables.files
        query = sa.select(table.c.digest, table.c.content).where(table.c.environment == environment)
        with self.database.reading() as connection:
            return {row.digest: row.content for row in connection.execute(query)}

    def leases(self) -> list[EnvironmentRecord]:
        """The environments whose start and end Encamp keeps by itself."""
        return self._environments(tables.environments.c.data["starts"].as_float().is_not(None))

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
        with self.database.writing() as connection:
            if environment.epoch == 0:
                ended = table.delete().filter_by(owner=environment.owner, name=environment.name, status="down")
                connection.execute(ended)
                try:
                    connection.execute(table.insert(), _row(environment))
                except sa.exc.IntegrityError:
                    raise _taken_over(environment) from None
            if also:
                also(connection)
            if rehearsal:
                connection.rollback()
                return
            _write_fenced(
                connection, environment, {**(_row(environment) if also else {}), "epoch": environment.epoch + 1}
            )
        environment.epoch += 1

    def write(self, environment: EnvironmentRecord, batch: Batch) -> None:
        whose = environment.id
        with self.database.writing() as connection:
            if batch.environment:
                _write_fenced(connection, environment, _row(environment))
                if environment.status == "down":  # in the same transaction, so that no kill leaves hosts booked
                    connection.execute(tables.bookings.delete().filter_by(environment=whose))
            elif connection.scalar(_STILL_OURS, {"whose": whose}) != environment.epoch:
                raise _taken_over(environment)
            if batch.records:
                connection.execute(_DELETE_RECORD, [{"whose": whose, "which": key} for key in batch.records])
            records = [
                {"environment": whose, "key": key, "data": _fields(record, _RECORD_DATA)}
                for key, record in batch.records.items()
                if record
            ]
            if records:
                connection.execute(tables.resources.insert(), records)
            if batch.events:
                events = [{"environment": whose, **_fields(event, _EVENT_COLUMNS)} for event in batch.events]
                connection.execute(tables.events.insert(), events)
            if batch.files or batch.keep_files is not None:
                _write_files(connection, whose, batch)

    def forget(self, environment: EnvironmentRecord) -> None:
        """Drops an ended environment's last trace, unless it has been brought up again since."""
        query = tables.environments.delete().filter_by(id=environment.id, epoch=environment.epoch)
        with self.database.writing() as connection:
            connection.execute(query)


def _fields(value: object, names: Collection[str]) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names}


def _row(environment: EnvironmentRecord) -> dict[str, Any]:
    return {**_fields(environment, _COLUMNS), "data": _fields(environment, _ENVIRONMENT_DATA)}


def _write_fenced(connection: sa.Connection, environment: EnvironmentRecord, values: dict[str, Any]) -> None:
    if not connection.execute(_FENCE, {**values, "whose": environment.id, "when": environment.epoch}).rowcount:
        raise _taken_over(environment)


def _write_files(connection: sa.Connection, environment: str, batch: Batch) -> None:
    table = tables.files
    stored = set(connection.scalars(sa.select(table.c.digest).where(table.c.environment == environment)))
    for digest in batch.files.keys() - stored:
        connection.execute(
            table.insert(), {"environment": environment, "digest": digest, "content": batch.files[digest]}
        )
    if batch.keep_files is not None:
        for digest in (stored | batch.files.keys()).difference(batch.keep_files):
            connection.execute(table.delete().filter_by(environment=environment, digest=digest))


def _taken_over(environment: EnvironmentRecord) -> BusyError:
    return BusyError(
        f"another process has taken over {environment.name}, so this one stopped; "
        f"see `encamp status -e {environment.name}`"
    )
