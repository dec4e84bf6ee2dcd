"""Tokens and the audit trail, for whoever can open the server's database. The server need not be running."""

from __future__ import annotations

import time

from encamp.server import views
from encamp.service import wire
from encamp.service.options import default_home
from encamp.service.runtime import default_owner
from encamp.store.audit import Audit
from encamp.store.store import Store
from encamp.store.tokens import Token, Tokens


class LocalTokens:
    def __init__(self, database: str | None) -> None:
        self._store = Store(default_home(), database)
        self._tokens, self._audit = Tokens(self._store.database), Audit(self._store.database)

    def close(self) -> None:
        self._store.close()

    def create(self, owner: str, admin: bool, ttl: float | None, note: str) -> wire.TokenReport:
        token, text = self._tokens.create(owner, admin, time.time(), ttl, note)
        return self._noted("token.create", token, text)

    def all(self) -> list[wire.TokenReport]:
        return [views.token(each, time.time()) for each in self._tokens.page(None)]

    def revoke(self, token_id: str) -> wire.TokenReport:
        return self._noted("token.revoke", self._tokens.revoke(token_id, None, time.time()))

    def trail(self, limit: int) -> list[wire.AuditEntry]:
        return [views.audit_entry(each) for each in self._audit.trail(None, None, limit)]

    def _noted(self, action: str, token: Token, text: str | None = None) -> wire.TokenReport:
        actor, now = f"(operator {default_owner()})", time.time()
        self._audit.note(time=now, actor=actor, action=action, owner=token.owner, subject=token.id, outcome="done")
        return views.token(token, now, text)
