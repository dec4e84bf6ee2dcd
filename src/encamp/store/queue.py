"""A server's queue of operations, and their progress. Each write is fenced by the number of the attempt."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from encamp.model import Event
from encamp.store import tables
from encamp.store.server_tables import progress, requests
from encamp.store.store import Store

QUEUED, RUNNING = UNFINISHED = ("queued", "running")
SUCCEEDED, FAILED, CANCELLED = "succeeded", "failed", "cancelled"


@dataclass(frozen=True)
class QueuedOperation:
    """A command that a server has accepted, and what became of it. The command itself is stored beside it, sealed."""

    id: str
    owner: str
    name: str  # the environment's
    action: str
    actor: str
    created: float
    key: str | None = None  # the digest of its Idempotency-Key
    fingerprint: str = ""
    number: int = 0
    status: str = QUEUED
    attempt: int = 0
    cancelled: bool = False
    started: float | None = None
    finished: float | None = None
    before: dict[str, Any] | None = None  # how things stood at the first attempt, so that a second does no more
    outcome: dict[str, Any] | None = None


# Built once, because they run for every operation and building one costs more than running it.
_ALL = sa.select(*(requests.c[each.name] for each in dataclasses.fields(QueuedOperation)))
_UNFINISHED = sa.or_(requests.c.status == QUEUED, requests.c.status == RUNNING)
_BY_NAME = _ALL.filter_by(owner=sa.bindparam("owner"), name=sa.bindparam("name"))
_NEXT = _BY_NAME.where(_UNFINISHED).order_by(requests.c.number).limit(1)
_BY_ID = _ALL.filter_by(id=sa.bindparam("id"))
_BY_KEY = _ALL.filter_by(owner=sa.bindparam("owner"), key=sa.bindparam("key"))
_ATTEMPT = sa.select(requests.c.attempt).filter_by(number=sa.bindparam("which")).with_for_update()
_FENCED = requests.update().filter_by(number=sa.bindparam("which"), attempt=sa.bindparam("when")).where(_UNFINISHED)
_EVENT_FIELDS = [each.name for each in dataclasses.fields(Event)]
_PROGRESS = (
    sa.select(progress.c.number, *(progress.c[name] for name in _EVENT_FIELDS))
    .where(progress.c.request == sa.bindparam("which"), progress.c.number > sa.bindparam("after"))
    .order_by(progress.c.number)
)


class Queue:
    def __init__(self, store: Store) -> None:
        self._sealer, self._database = store.sealer, store.database

    def add(
        self, operation: QueuedOperation, body: bytes, admit: Callable[[sa.Connection, int], None]
    ) -> QueuedOperation:
        """Stores an operation, or returns the earlier one with its key.

        `admit` may refuse it, and is told how many of its owner's are unfinished.
        """
        row = {**vars(operation), "body": self._sealer.seal(body, f"request/{operation.id}")}
        del row["number"]
        unfinished = sa.select(sa.func.count()).where(_UNFINISHED, requests.c.owner == operation.owner)
        with self._database.writing() as connection:
            earlier = connection.execute(_BY_KEY, {"owner": operation.owner, "key": operation.key}).first()
            if earlier:
                return QueuedOperation(*earlier)
            admit(connection, connection.scalar(unfinished) or 0)
            number = connection.scalar(requests.insert().returning(requests.c.number), row)
        return dataclasses.replace(operation, number=number or 0)

    def _one(self, query: sa.Executable, **values: str) -> QueuedOperation | None:
        rows = self._database.rows(query, **values)
        return QueuedOperation(*rows[0]) if rows else None

    def with_key(self, owner: str, key: str) -> QueuedOperation | None:
        return self._one(_BY_KEY, owner=owner, key=key)

    def get(self, operation_id: str) -> QueuedOperation | None:
        return self._one(_BY_ID, id=operation_id)

    def next_for(self, owner: str, name: str) -> QueuedOperation | None:
        """Returns an environment's oldest unfinished operation."""
        return self._one(_NEXT, owner=owner, name=name)

    def unfinished_of(self, owner: str, name: str) -> list[QueuedOperation]:
        """Returns an environment's unfinished operations, the oldest first."""
        return [QueuedOperation(*row) for row in self._database.rows(_NEXT.limit(None), owner=owner, name=name)]

    def page(
        self, owner: str | None, name: str | None, limit: int, before: int | None = None, status: str | None = None
    ) -> list[QueuedOperation]:
        """Returns an owner's operations, or with None everybody's, the newest first."""
        given = {column: value for column, value in (("owner", owner), ("name", name), ("status", status)) if value}
        query = _ALL.filter_by(**given).order_by(requests.c.number.desc()).limit(limit)
        if before:
            query = query.where(requests.c.number < before)
        return [QueuedOperation(*row) for row in self._database.rows(query)]

    def begin(
        self, operation: QueuedOperation, before: dict[str, Any], now: float
    ) -> tuple[QueuedOperation, bytes] | None:
        """Starts the next attempt, which fences the last one out. Returns None if another process was quicker."""
        changes: dict[str, Any] = {"status": RUNNING, "attempt": operation.attempt + 1}
        if not operation.attempt:
            changes.update(started=now, before=before)
        with self._database.writing(alone=False) as connection:
            if not _write_fenced(connection, operation, changes):
                return None
            body = connection.scalar(sa.select(requests.c.body).filter_by(number=operation.number))
        return dataclasses.replace(operation, **changes), self._sealer.open(body or b"", f"request/{operation.id}")

    def report(self, news: Collection[tuple[QueuedOperation, Sequence[Event]]]) -> None:
        """Stores the progress of several running operations."""
        with self._database.writing(alone=False) as connection:
            for operation, events in sorted(news, key=lambda each: each[0].number):
                if connection.scalar(_ATTEMPT, {"which": operation.number}) == operation.attempt:
                    _add_events(connection, operation, events)

    def finish(
        self, operation: QueuedOperation, status: str, outcome: dict[str, Any], events: Sequence[Event], now: float
    ) -> bool:
        """Stores the outcome, and drops the body with its secrets. Returns False if a later attempt has taken over."""
        changes = {"status": status, "outcome": outcome, "finished": now, "body": None}
        with self._database.writing(alone=False) as connection:
            if not _write_fenced(connection, operation, changes):
                return False
            _add_events(connection, operation, events)
        return True

    def cancel(self, operation: QueuedOperation, now: float) -> None:
        """Ends an operation that is queued. One that is running is marked, and stopped by whoever runs it."""
        update = requests.update().filter_by(number=operation.number)
        with self._database.writing() as connection:
            connection.execute(update.where(_UNFINISHED).values(cancelled=True))
            connection.execute(update.filter_by(status=QUEUED).values(status=CANCELLED, finished=now, body=None))

    def fail(self, operations: Collection[QueuedOperation], outcome: dict[str, Any], now: float) -> None:
        """Ends those of the operations that are still queued."""
        with self._database.writing() as connection:
            _fail_queued(connection, outcome, now, requests.c.number.in_([each.number for each in operations]))

    def to_interrupt(self, now: float, outlast_expiry: Collection[str]) -> dict[int, bool]:
        """Returns, by number, the running ones that were cancelled (True) or whose environment has expired since."""
        environments = tables.environments
        same = sa.and_(environments.c.owner == requests.c.owner, environments.c.name == requests.c.name)
        expired = environments.c.expires.between(requests.c.created, now) & (environments.c.status != "down")
        expired &= requests.c.action.not_in(outlast_expiry)
        query = sa.select(requests.c.number, requests.c.cancelled).outerjoin(environments, same)
        query = query.where(requests.c.status == RUNNING, requests.c.cancelled | expired)
        return {row.number: row.cancelled for row in self._database.rows(query)}

    def progress(self, operation: QueuedOperation, after: int, limit: int) -> list[tuple[int, Event]]:
        rows = self._database.rows(_PROGRESS.limit(limit), which=operation.number, after=after)
        return [(row[0], Event(*row[1:])) for row in rows]

    def last_progress(self, numbers: Collection[int]) -> dict[int, int]:
        """Returns the number of the last event of each of these operations that has not ended."""
        last = sa.select(sa.func.max(progress.c.number)).where(progress.c.request == requests.c.number)
        query = sa.select(requests.c.number, last.scalar_subquery()).where(requests.c.number.in_(numbers), _UNFINISHED)
        return {row[0]: row[1] or 0 for row in self._database.rows(query)}

    def unfinished(self) -> Sequence[Any]:
        """Returns the `owner`, `name` and `status` of each operation that has not ended."""
        return self._database.rows(sa.select(*requests.c["owner", "name", "status"]).where(_UNFINISHED))

    def prune(self, before: float) -> None:
        self._database.change(requests.delete().where(requests.c.finished < before))


def drop_queued(
    connection: sa.Connection, owner: str, name: str, outcome: dict[str, Any], now: float, *, but: Collection[str]
) -> None:
    """Fails an environment's operations that wait behind its oldest unfinished one, `but` for some actions."""
    ours = (requests.c.owner == owner, requests.c.name == name)
    oldest = connection.scalar(sa.select(sa.func.min(requests.c.number)).where(*ours, _UNFINISHED))
    if oldest is not None:
        _fail_queued(connection, outcome, now, *ours, requests.c.number > oldest, requests.c.action.not_in(but))


def _fail_queued(connection: sa.Connection, outcome: dict[str, Any], now: float, *which: Any) -> None:
    update = requests.update().where(requests.c.status == QUEUED, *which)
    connection.execute(update.values(status=FAILED, outcome=outcome, finished=now, body=None))


def _write_fenced(connection: sa.Connection, operation: QueuedOperation, changes: dict[str, Any]) -> bool:
    return bool(connection.execute(_FENCED, {**changes, "which": operation.number, "when": operation.attempt}).rowcount)


def _add_events(connection: sa.Connection, operation: QueuedOperation, events: Sequence[Event]) -> None:
    rows = [{"request": operation.number, **{name: getattr(each, name) for name in _EVENT_FIELDS}} for each in events]
    if rows:
        connection.execute(progress.insert(), [{**row, "message": row["message"].replace("\0", "")} for row in rows])
