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


@dataclass(frozen=True, kw_only=True)
class Request:
    number: int = 0
    id: str
    owner: str
    name: str
    action: str
    actor: str
    key: str | None = None
    fingerprint: str = ""
    status: str = QUEUED
    attempt: int = 0
    cancelled: bool = False
    created: float
    started: float | None = None
    finished: float | None = None
    before: dict[str, Any] | None = None  # how things stood at the first attempt, so that a second does no more
    outcome: dict[str, Any] | None = None


_ALL = sa.select(*(requests.c[each.name] for each in dataclasses.fields(Request)))
_UNFINISHED = sa.or_(requests.c.status == QUEUED, requests.c.status == RUNNING)
_NEXT = (
    _ALL.where(requests.c.owner == sa.bindparam("owner"), requests.c.name == sa.bindparam("name"), _UNFINISHED)
    .order_by(requests.c.number)
    .limit(1)
)
_BY_ID = _ALL.where(requests.c.id == sa.bindparam("id"))
_ATTEMPT = sa.select(requests.c.attempt).where(requests.c.number == sa.bindparam("which")).with_for_update()
_FENCED = requests.update().where(
    requests.c.number == sa.bindparam("which"), requests.c.attempt == sa.bindparam("when"), _UNFINISHED
)
_EVENT_FIELDS = [each.name for each in dataclasses.fields(Event)]
_PROGRESS = (
    sa.select(progress.c.number, *(progress.c[name] for name in _EVENT_FIELDS))
    .where(progress.c.request == sa.bindparam("which"), progress.c.number > sa.bindparam("after"))
    .order_by(progress.c.number)
)


class Requests:
    def __init__(self, store: Store) -> None:
        self._store, self._database = store, store.database

    def add(self, request: Request, body: bytes, admit: Callable[[sa.Connection, int], None]) -> Request:
        """Returns the earlier one with its key, if any. `admit` is told how many of its owner's are unfinished."""
        sealed = self._store.sealer.seal(body, _context(request))
        with self._database.writing() as connection:
            if earlier := _with_key(connection, request.owner, request.key):
                return earlier
            waiting = sa.select(sa.func.count()).where(_UNFINISHED, requests.c.owner == request.owner)
            admit(connection, connection.scalar(waiting) or 0)
            values = {name: value for name, value in vars(request).items() if name != "number"}
            number = connection.scalar(requests.insert().returning(requests.c.number), {**values, "body": sealed})
        return dataclasses.replace(request, number=number or 0)

    def with_key(self, owner: str, key: str | None) -> Request | None:
        with self._database.reading() as connection:
            return _with_key(connection, owner, key)

    def get(self, request_id: str) -> Request | None:
        with self._database.reading() as connection:
            return _first(connection.execute(_BY_ID, {"id": request_id}))

    def next_for(self, owner: str, name: str) -> Request | None:
        with self._database.reading() as connection:
            return _first(connection.execute(_NEXT, {"owner": owner, "name": name}))

    def page(self, limit: int, before: int | None = None, **equal: str | None) -> list[Request]:
        """The newest first."""
        query = _ALL.filter_by(**{name: value for name, value in equal.items() if value is not None})
        query = query.where(requests.c.number < before) if before else query
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(requests.c.number.desc()).limit(limit))
            return [Request(**row) for row in rows.mappings()]

    def begin(self, request: Request, before: dict[str, Any], now: float) -> tuple[Request, bytes] | None:
        """Starts the next attempt, which fences the last one out. None if another process was quicker."""
        changes: dict[str, Any] = {"status": RUNNING, "attempt": request.attempt + 1}
        changes.update({} if request.attempt else {"started": now, "before": before})
        with self._database.writing(alone=False) as connection:
            if not connection.execute(_FENCED, {**changes, **_fence(request)}).rowcount:
                return None
            body = connection.scalar(sa.select(requests.c.body).where(requests.c.number == request.number))
        return dataclasses.replace(request, **changes), self._store.sealer.open(body or b"", _context(request))

    def report(self, news: Collection[tuple[Request, Sequence[Event]]]) -> None:
        with self._database.writing(alone=False) as connection:
            for request, events in sorted(news, key=lambda each: each[0].number):
                if connection.scalar(_ATTEMPT, {"which": request.number}) == request.attempt:
                    _add_events(connection, request, events)

    def finish(
        self, request: Request, status: str, outcome: dict[str, Any], events: Sequence[Event], now: float
    ) -> bool:
        """Its body goes, with the secrets in it. False if a later attempt has taken over."""
        changes = {"status": status, "outcome": outcome, "finished": now, "body": None}
        with self._database.writing(alone=False) as connection:
            if ours := bool(connection.execute(_FENCED, {**changes, **_fence(request)}).rowcount):
                _add_events(connection, request, events)
        return ours

    def cancel(self, request: Request, now: float) -> None:
        """One that is queued ends here. One that is running is stopped by whoever runs it."""
        mine = requests.update().where(requests.c.number == request.number)
        with self._database.writing() as connection:
            connection.execute(mine.where(_UNFINISHED).values(cancelled=True))
            connection.execute(mine.filter_by(status=QUEUED).values(status=CANCELLED, finished=now, body=None))

    def to_interrupt(self, now: float, outlast_expiry: Collection[str]) -> list[tuple[int, bool]]:
        """The numbers of running ones that were cancelled (true), or whose environment has ended meanwhile."""
        environments = tables.environments
        same = sa.and_(environments.c.owner == requests.c.owner, environments.c.name == requests.c.name)
        overtaken = sa.and_(
            environments.c.expires.between(requests.c.started, now), requests.c.action.not_in(outlast_expiry)
        )
        query = sa.select(requests.c.number, requests.c.cancelled).outerjoin(environments, same)
        query = query.where(requests.c.status == RUNNING, sa.or_(requests.c.cancelled, overtaken))
        with self._database.reading() as connection:
            return [(number, cancelled) for number, cancelled in connection.execute(query)]

    def progress(self, request: Request, after: int, limit: int) -> list[tuple[int, Event]]:
        with self._database.reading() as connection:
            rows = connection.execute(_PROGRESS.limit(limit), {"which": request.number, "after": after})
            return [(row[0], Event(*row[1:])) for row in rows]

    def unfinished(self) -> list[tuple[str, str, str]]:
        """The owner, name and status of each."""
        query = sa.select(requests.c.owner, requests.c.name, requests.c.status).where(_UNFINISHED)
        with self._database.reading() as connection:
            return [(owner, name, status) for owner, name, status in connection.execute(query)]

    def prune(self, before: float) -> None:
        with self._database.writing() as connection:
            connection.execute(requests.delete().where(requests.c.finished < before))


def _context(request: Request) -> str:
    return f"request/{request.id}"


def _fence(request: Request) -> dict[str, int]:
    return {"which": request.number, "when": request.attempt}


def _first(rows: sa.Result[Any]) -> Request | None:
    return Request(**row) if (row := rows.mappings().first()) else None


def _with_key(connection: sa.Connection, owner: str, key: str | None) -> Request | None:
    return _first(connection.execute(_ALL.filter_by(owner=owner, key=key))) if key else None


def _add_events(connection: sa.Connection, request: Request, events: Sequence[Event]) -> None:
    if events:
        rows = [{"request": request.number, **{name: getattr(each, name) for name in _EVENT_FIELDS}} for each in events]
        connection.execute(progress.insert(), [{**row, "message": row["message"].replace("\0", "")} for row in rows])
