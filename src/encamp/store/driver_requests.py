"""The resource driver's requests. Each is stored before it is answered, and gets one result."""

from __future__ import annotations

import base64
import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

import sqlalchemy as sa

from encamp.store.driver_tables import holdings, operations, outbox
from encamp.store.store import Store

T = TypeVar("T")


@dataclass(frozen=True)
class Message:
    """A message on its way to the broker."""

    topic: str
    value: bytes
    key: str | None = None
    tenant: str | None = None


@dataclass(frozen=True)
class StoredRequest:
    id: str
    driver: str
    request: dict[str, Any] | None
    result: dict[str, Any] | None


class DriverRequests:
    """The stored requests, the outbox, and what each subject holds. Every write is safe to repeat."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._topics: dict[str, str] = {}  # of what is in the outbox, where they are sealed

    def add(self, name: str, driver: str, subject: str, request: Mapping[str, Any]) -> None:
        """Stores a request, unless its id is known."""
        self._write(lambda connection: self._add(connection, name, driver, subject, request))

    def finish(self, name: str, driver: str, result: Mapping[str, Any], messages: Sequence[Message]) -> None:
        """Stores the result and its messages together, unless there is a result already."""

        def work(connection: sa.Connection) -> None:
            self._add(connection, name, driver, name, {})
            ending = {"finished": time.time(), "request": None, "result": self._sealed(result, f"result/{name}")}
            if connection.execute(operations.update().filter_by(id=name, finished=None).values(ending)).rowcount:
                for number, message in enumerate(messages):
                    fields = {**asdict(message), "value": base64.b64encode(message.value).decode()}
                    row = {"id": f"{name}/{number}", "created": time.time()}
                    connection.execute(outbox.insert(), {**row, "message": self._sealed(fields, f"outbox/{row['id']}")})

        self._write(work)

    def get(self, name: str) -> StoredRequest | None:
        rows = self._rows(operations.select().filter_by(id=name))
        if not rows:
            return None
        request = self._opened(rows[0].request, f"request/{name}")
        return StoredRequest(name, rows[0].driver, request, self._opened(rows[0].result, f"result/{name}"))

    def next_by_subject(self) -> dict[str, tuple[str, str]]:
        """The id and driver of each subject's oldest unfinished request, oldest first."""
        query = sa.select(operations.c.id, operations.c.driver, operations.c.subject).filter_by(finished=None)
        first: dict[str, tuple[str, str]] = {}
        for row in self._rows(query.order_by(operations.c.created, operations.c.id)):
            first.setdefault(row.subject, (row.id, row.driver))
        return first

    def topics(self) -> dict[str, str]:
        """The topic of each message in the outbox, by its id, oldest first."""
        names = [row.id for row in self._rows(sa.select(outbox.c.id).order_by(outbox.c.created, outbox.c.id))]
        known = {name: self._topics.get(name) or getattr(self._message(name), "topic", None) for name in names}
        self._topics = {name: topic for name, topic in known.items() if topic}
        return self._topics

    def unsent(self, most: int, topic: str | None = None) -> dict[str, Message]:
        names = [name for name, its in self.topics().items() if topic in (None, its)][:most]
        return {name: message for name in names if (message := self._message(name))}

    def _message(self, name: str) -> Message | None:
        """None if another process has sent it meanwhile."""
        for row in self._rows(outbox.select().filter_by(id=name)):
            fields = self._opened(row.message, f"outbox/{name}")
            return Message(**{**fields, "value": base64.b64decode(fields["value"])})
        return None

    def count_unsent(self) -> int:
        return int(self._rows(sa.select(sa.func.count()).select_from(outbox))[0][0])

    def sent(self, name: str) -> None:
        self._write(lambda connection: connection.execute(outbox.delete().filter_by(id=name)))

    def forget(self, before: float, *, unsent_too: bool) -> None:
        self._write(lambda connection: connection.execute(operations.delete().where(operations.c.finished < before)))
        if unsent_too:
            self._write(lambda connection: connection.execute(outbox.delete().where(outbox.c.created < before)))

    def held(self, subject: str) -> dict[str, Any]:
        return next((dict(row.objects) for row in self._rows(holdings.select().filter_by(subject=subject))), {})

    def hold(self, subject: str, objects: Mapping[str, Any]) -> None:
        def work(connection: sa.Connection) -> None:
            connection.execute(holdings.delete().filter_by(subject=subject))
            if objects:
                connection.execute(holdings.insert().values(subject=subject, objects=dict(objects)))

        self._write(work)

    def _add(self, connection: sa.Connection, name: str, driver: str, subject: str, request: Mapping[str, Any]) -> None:
        if connection.scalar(sa.select(operations.c.id).filter_by(id=name)) is None:
            row = {"id": name, "driver": driver, "subject": subject, "created": time.time()}
            connection.execute(operations.insert(), {**row, "request": self._sealed(request, f"request/{name}")})

    def _sealed(self, value: Mapping[str, Any], context: str) -> bytes:
        return self._store.sealer.seal(json.dumps(value).encode(), f"driver/{context}")

    def _opened(self, stored: bytes | None, context: str) -> Any:
        return json.loads(self._store.sealer.open(stored, f"driver/{context}")) if stored else None

    def _rows(self, query: sa.Select[Any]) -> Sequence[sa.Row[Any]]:
        return self._store.read(lambda connection: connection.execute(query).all())

    def _write(self, work: Callable[[sa.Connection], T]) -> T:
        def attempt() -> T:
            with self._store.database.writing() as connection:
                return work(connection)

        return self._store.database.patiently(attempt)
