"""A server's bearer tokens. Only a digest of each is stored."""

from __future__ import annotations

import dataclasses
import hmac
import re
import secrets
from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from encamp.errors import NotFoundError
from encamp.model import new_id
from encamp.store.database import Database
from encamp.store.server_tables import tokens
from encamp.text import digest

_SHAPE = re.compile(r"encamp_([a-z0-9]{10})_[\w-]{43}", re.ASCII)


@dataclass(frozen=True)
class Token:
    id: str
    owner: str
    admin: bool
    note: str
    created: float
    expires: float | None
    revoked: float | None = None

    def status(self, now: float) -> str:
        return "revoked" if self.revoked else "expired" if self.expires and self.expires <= now else "valid"


_ALL = sa.select(*(tokens.c[each.name] for each in dataclasses.fields(Token)))
_ONE = _ALL.add_columns(tokens.c.digest).where(tokens.c.id == sa.bindparam("id"))


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, owner: str, admin: bool, now: float, ttl: float | None, note: str = "") -> tuple[Token, str]:
        """Makes a token, and returns it with its text, which cannot be had again."""
        with self._database.writing() as connection:
            return _insert(connection, Token(new_id(), owner, admin, note, now, now + ttl if ttl else None))

    def create_first(self, owner: str, now: float) -> str | None:
        """Makes an administrator's token, unless there has ever been one."""
        with self._database.writing() as connection:
            if connection.execute(_ALL.where(tokens.c.admin).limit(1)).first():
                return None
            return _insert(connection, Token(new_id(), owner, True, "the first", now, None))[1]

    def find(self, text: str) -> Token | None:
        """Returns the token with this text. That has 256 random bits, so a plain digest is as good as a slow one."""
        shape = _SHAPE.fullmatch(text)
        rows = self._database.rows(_ONE, id=shape[1]) if shape else []
        return Token(*rows[0][:-1]) if rows and hmac.compare_digest(rows[0].digest, digest(text.encode())) else None

    def get(self, token_id: str) -> Token | None:
        rows = self._database.rows(_ONE, id=token_id)
        return Token(*rows[0][:-1]) if rows else None

    def valid(self, ids: Collection[str], now: float) -> set[str]:
        found = (Token(*row) for row in self._database.rows(_ALL.where(tokens.c.id.in_(ids))))
        return {token.id for token in found if token.status(now) == "valid"}

    def page(self, owner: str | None, after: str = "", limit: int | None = None) -> list[Token]:
        query = _ALL.where(tokens.c.id > after).order_by(tokens.c.id).limit(limit)
        return [Token(*row) for row in self._database.rows(query.filter_by(owner=owner) if owner else query)]

    def revoke(self, token_id: str, owner: str | None, now: float) -> Token:
        """Ends a token. With `owner`, another's token is as good as none."""
        token = self.get(token_id)
        if token is None or owner not in (None, token.owner):
            raise NotFoundError(f"there is no token with the id {token_id[:12]!r}; see `encamp token list`")
        token = dataclasses.replace(token, revoked=token.revoked or now)
        self._database.change(tokens.update().filter_by(id=token_id).values(revoked=token.revoked))
        return token


def _insert(connection: sa.Connection, token: Token) -> tuple[Token, str]:
    text = f"encamp_{token.id}_{secrets.token_urlsafe(32)}"
    connection.execute(tokens.insert(), {**dataclasses.asdict(token), "digest": digest(text.encode())})
    return token, text
