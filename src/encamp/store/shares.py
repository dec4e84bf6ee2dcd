"""Finds the environments that are shared with somebody, without opening every one."""

from __future__ import annotations

import sqlalchemy as sa

from encamp.records import EnvironmentRecord
from encamp.store.store import Store
from encamp.store.tables import environments, shares


def store(state: Store, environment: EnvironmentRecord) -> None:
    """Stores an environment together with the index of its shares."""

    def index(connection: sa.Connection) -> None:
        connection.execute(shares.delete().filter_by(environment=environment.id))
        for colleague in environment.shares:
            connection.execute(shares.insert().values(environment=environment.id, colleague=colleague))

    state.claim(environment, index)


def shared_with(state: Store, colleague: str) -> list[EnvironmentRecord]:
    """Returns them by owner and name."""
    query = sa.select(*environments.c["owner", "name"]).join(shares).where(shares.c.colleague == colleague)
    found = (state.environment(*key) for key in sorted(map(tuple, state.database.rows(query))))
    return [each for each in found if each and colleague in each.shares]
