"""What a server knows of environments beyond their records, and its audit trail."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from encamp.model import Event
from encamp.records import EnvironmentRecord
from encamp.store.database import Database
from encamp.store.tables import environments, events, resources
from encamp.store.team_tables import audit, drift, holdings, tethers


def _whose(table: sa.Table) -> sa.ColumnElement[bool]:
    return sa.and_(table.c.owner == sa.bindparam("whose"), table.c.name == sa.bindparam("which"))


_HELD = sa.select(holdings.c.machines).where(_whose(holdings))
_TETHER = sa.select(tethers.c.until).where(_whose(tethers))
_DRIFT = sa.select(drift.c.data).where(drift.c.environment == sa.bindparam("id"), drift.c.epoch == sa.bindparam("when"))


class Books:
    def __init__(self, database: Database) -> None:
        self._database = database

    def names(
        self, owner: str | None, after: tuple[str, str], limit: int | None, *, ended: bool
    ) -> list[tuple[str, str]]:
        """A page of environments, by owner and name. An ended one counts as live while it retains something."""
        table = environments
        query = sa.select(table.c.owner, table.c.name).where(sa.tuple_(table.c.owner, table.c.name) > after)
        if not ended:
            query = query.where(
                sa.or_(table.c.status != "down", sa.exists().where(resources.c.environment == table.c.id))
            )
        query = query.where(table.c.owner == owner) if owner else query
        with self._database.reading() as connection:
            return [(row[0], row[1]) for row in connection.execute(query.order_by("owner", "name").limit(limit))]

    def epochs(self) -> dict[tuple[str, str], tuple[str, int, str]]:
        """For each live environment: its id, epoch and status, which every change moves on."""
        table = environments
        query = sa.select(*table.c["owner", "name", "id", "epoch", "status"]).where(table.c.status != "down")
        with self._database.reading() as connection:
            return {(row[0], row[1]): (row[2], row[3], row[4]) for row in connection.execute(query)}

    def events(self, environment: str, after: int, limit: int) -> list[tuple[int, Event]]:
        query = sa.select(*events.c["number", "time", "resource", "status", "message", "level"])
        query = query.where(events.c.environment == environment, events.c.number > after)
        with self._database.reading() as connection:
            return [(row[0], Event(*row[1:])) for row in connection.execute(query.order_by("number").limit(limit))]

    def hold(self, owner: str, name: str, machines: int, admit: Callable[[int | None, int, int], None]) -> None:
        """`admit` may refuse. It is told what this environment held, and how many others hold how many machines."""
        with self._database.writing() as connection:
            held, others, theirs = _usage(connection, owner, name)
            admit(held, others, theirs)
            if held is None:
                connection.execute(holdings.insert(), {"owner": owner, "name": name, "machines": machines})
            elif held < machines:
                connection.execute(holdings.update().filter_by(owner=owner, name=name).values(machines=machines))

    def usage(self, owner: str, name: str) -> tuple[int | None, int, int]:
        with self._database.reading() as connection:
            return _usage(connection, owner, name)

    def settle(self, owner: str, name: str, machines: int | None) -> None:
        """What it turned out to hold. None for one that is gone."""
        whose = {"whose": owner, "which": name}
        with self._database.reading() as connection:
            if connection.scalar(_HELD, whose) == machines:
                return
        with self._database.writing() as connection:
            connection.execute(holdings.delete().where(_whose(holdings)), whose)
            if machines is not None:
                connection.execute(holdings.insert(), {"owner": owner, "name": name, "machines": machines})

    def tether(self, owner: str, name: str) -> float | None:
        """Until when the process that it belongs to is believed to be alive."""
        with self._database.reading() as connection:
            until: float | None = connection.scalar(_TETHER, {"whose": owner, "which": name})
        return until

    def set_tether(self, owner: str, name: str, until: float | None) -> None:
        with self._database.writing() as connection:
            set_tether(connection, owner, name, until)

    def renew_tether(self, owner: str, name: str, until: float) -> bool:
        with self._database.writing() as connection:
            return bool(
                connection.execute(tethers.update().filter_by(owner=owner, name=name).values(until=until)).rowcount
            )

    def drift(self, environment: EnvironmentRecord) -> dict[str, Any] | None:
        with self._database.reading() as connection:
            found: dict[str, Any] | None = connection.scalar(_DRIFT, {"id": environment.id, "when": environment.epoch})
        return found

    def set_drift(self, environment: EnvironmentRecord, data: dict[str, Any] | None) -> None:
        with self._database.writing() as connection:
            connection.execute(drift.delete().filter_by(environment=environment.id))
            if data:
                connection.execute(
                    drift.insert(), {"environment": environment.id, "epoch": environment.epoch, "data": data}
                )

    def note(self, **entry: Any) -> None:
        with self._database.writing() as connection:
            note(connection, **entry)

    def trail(self, owner: str | None, before: int | None, limit: int) -> list[dict[str, Any]]:
        """The newest first."""
        query = audit.select().filter_by(owner=owner) if owner else audit.select()
        query = query.where(audit.c.number < before) if before else query
        with self._database.reading() as connection:
            return [
                dict(row) for row in connection.execute(query.order_by(audit.c.number.desc()).limit(limit)).mappings()
            ]


def note(connection: sa.Connection, **entry: Any) -> None:
    connection.execute(audit.insert(), entry)


def set_tether(connection: sa.Connection, owner: str, name: str, until: float | None) -> None:
    connection.execute(tethers.delete().filter_by(owner=owner, name=name))
    if until is not None:
        connection.execute(tethers.insert(), {"owner": owner, "name": name, "until": until})


def _usage(connection: sa.Connection, owner: str, name: str) -> tuple[int | None, int, int]:
    totals = sa.select(sa.func.count(), sa.func.coalesce(sa.func.sum(holdings.c.machines), 0))
    others, machines = connection.execute(totals.where(holdings.c.owner == owner, holdings.c.name != name)).one()
    return connection.scalar(_HELD, {"whose": owner, "which": name}), others, int(machines)
