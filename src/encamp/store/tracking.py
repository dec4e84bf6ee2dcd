"""What a server tracks for each environment beside its records: usage, tether and drift."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from encamp.records import EnvironmentRecord
from encamp.store.database import Database
from encamp.store.server_tables import drift, holdings, tethers

# Built once, because they run for every environment and building one costs more than running it.
_HELD = sa.select(holdings.c.machines).filter_by(owner=sa.bindparam("owner"), name=sa.bindparam("name"))
_TETHER = sa.select(tethers.c.until).filter_by(owner=sa.bindparam("owner"), name=sa.bindparam("name"))
_DRIFT = sa.select(drift.c.data).filter_by(environment=sa.bindparam("id"), epoch=sa.bindparam("epoch"))

UsageCheck = Callable[[int | None, int, int], None]
"""Is given an environment's machines (None if it is new), its owner's other environments, and their machines."""


class Usage:
    """How many machines each environment counts against its owner's limits."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def check(self, owner: str, name: str, check: UsageCheck) -> None:
        with self._database.reading() as connection:
            check(*_usage(connection, owner, name))

    def reserve(self, owner: str, name: str, machines: int, check: UsageCheck) -> None:
        """Raises the environment's count to `machines`, unless `check` refuses."""
        with self._database.writing() as connection:
            held, others, their_machines = _usage(connection, owner, name)
            check(held, others, their_machines)
            if held is None:
                connection.execute(holdings.insert(), {"owner": owner, "name": name, "machines": machines})
            elif held < machines:
                connection.execute(holdings.update().filter_by(owner=owner, name=name).values(machines=machines))

    def settle(self, owner: str, name: str, machines: int | None) -> None:
        """Stores what the environment turned out to have. None is for one that is gone."""
        if self._database.value(_HELD, owner=owner, name=name) != machines:
            self._database.change(*_replacing(holdings, {"owner": owner, "name": name}, machines=machines))


def _replacing(table: sa.Table, key: dict[str, str], **values: Any) -> list[sa.Executable]:
    """Returns the statements that replace one row. If a value is None, they only remove it."""
    delete = table.delete().filter_by(**key)
    return [delete] if None in values.values() else [delete, table.insert().values(**key, **values)]


def _usage(connection: sa.Connection, owner: str, name: str) -> tuple[int | None, int, int]:
    totals = sa.select(sa.func.count(), sa.func.coalesce(sa.func.sum(holdings.c.machines), 0))
    others, machines = connection.execute(totals.where(holdings.c.owner == owner, holdings.c.name != name)).one()
    return connection.scalar(_HELD, {"owner": owner, "name": name}), others, int(machines)


class Tethers:
    """Stores until when the process that an environment belongs to is believed to be alive."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def until(self, owner: str, name: str) -> float | None:
        until: float | None = self._database.value(_TETHER, owner=owner, name=name)
        return until

    def set(self, owner: str, name: str, until: float | None) -> None:
        with self._database.writing() as connection:
            set_tether(connection, owner, name, until)

    def claim(self, owner: str, name: str, now: float, until: float) -> bool:
        """Sets a tether. Returns False if there is one that has not lapsed."""
        with self._database.writing() as connection:
            if (connection.scalar(_TETHER, {"owner": owner, "name": name}) or 0) > now:
                return False
            set_tether(connection, owner, name, until)
            return True

    def drop_if_lapsed(self, owner: str, name: str, now: float) -> float | None:
        """Removes a tether that has lapsed. Returns the end of one that has not."""
        until = self.until(owner, name)
        if until is None or until > now:
            return until
        self._database.change(tethers.delete().filter_by(owner=owner, name=name, until=until))
        return None

    def renew(self, owner: str, name: str, until: float) -> bool:
        """Moves a tether's end. Returns False if there is no such tether."""
        return bool(self._database.change(tethers.update().filter_by(owner=owner, name=name).values(until=until)))


def set_tether(connection: sa.Connection, owner: str, name: str, until: float | None) -> None:
    for statement in _replacing(tethers, {"owner": owner, "name": name}, until=until):
        connection.execute(statement)


class Drift:
    """How the cloud last differed from an environment's records. Any change to the environment outdates it."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def last_seen(self, environment: EnvironmentRecord) -> dict[str, Any] | None:
        found: dict[str, Any] | None = self._database.value(_DRIFT, id=environment.id, epoch=environment.epoch)
        return found

    def note(self, environment: EnvironmentRecord, data: dict[str, Any] | None) -> None:
        self._database.change(*_replacing(drift, {"environment": environment.id}, epoch=environment.epoch, data=data))
