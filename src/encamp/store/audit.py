"""A server's audit trail: who did what."""

from __future__ import annotations

from typing import Any

import sqlalchemy as sa

from encamp.store.database import Database
from encamp.store.server_tables import audit


class Audit:
    def __init__(self, database: Database) -> None:
        self._database = database

    def note(self, **entry: Any) -> None:
        self._database.change(audit.insert().values(entry))

    def prune(self, most: int) -> None:
        """Keeps each owner's newest entries, so that one owner's noise pushes out nobody else's."""
        for (owner,) in self._database.rows(sa.select(audit.c.owner).group_by("owner").having(sa.func.count() > most)):
            theirs = sa.select(audit.c.number).filter_by(owner=owner).order_by(audit.c.number.desc())
            newest_to_go = self._database.value(theirs.offset(most).limit(1)) or 0
            self._database.change(audit.delete().filter_by(owner=owner).where(audit.c.number <= newest_to_go))

    def trail(self, owner: str | None, before: int | None, limit: int) -> list[dict[str, Any]]:
        """Returns a page of entries, the newest first."""
        query = audit.select().order_by(audit.c.number.desc()).limit(limit)
        if owner:
            query = query.filter_by(owner=owner)
        if before:
            query = query.where(audit.c.number < before)
        return [row._asdict() for row in self._database.rows(query)]


def note(connection: sa.Connection, **entry: Any) -> None:
    """Adds an entry in the same transaction as the change that it describes."""
    connection.execute(audit.insert(), entry)
