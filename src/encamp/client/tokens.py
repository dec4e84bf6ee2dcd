"""Tokens and the audit trail, through a server. An administrator sees everybody's."""

from __future__ import annotations

import itertools
from urllib.parse import quote

from encamp.client.link import Link
from encamp.service import wire


class RemoteTokens:
    def __init__(self) -> None:
        self._link = Link()

    def close(self) -> None:
        """Does nothing, because no connection outlasts its request."""

    def create(self, owner: str, admin: bool, ttl: float | None, note: str) -> wire.TokenReport:
        body = {"owner": owner, "admin": admin, "ttl": ttl, "note": note}
        return self._link.call(wire.TokenReport, "POST", "/tokens", body)

    def all(self) -> list[wire.TokenReport]:
        return list(self._link.items(wire.TokenReport, "/tokens", everybody=self._is_admin()))

    def revoke(self, token_id: str) -> wire.TokenReport:
        return self._link.call(wire.TokenReport, "DELETE", f"/tokens/{quote(token_id, safe='')}")

    def trail(self, limit: int) -> list[wire.AuditEntry]:
        return list(itertools.islice(self._link.items(wire.AuditEntry, "/audit", everybody=self._is_admin()), limit))

    def _is_admin(self) -> bool:
        return self._link.call(wire.Me, "GET", "/me").admin
