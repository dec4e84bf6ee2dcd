"""Tokens, limits and the audit trail."""

from __future__ import annotations

from encamp.server import bodies, views
from encamp.server.routes.common import (
    CurrentCaller,
    Cursor,
    Everybody,
    Id,
    Limit,
    Number,
    api_router,
    first_page,
    reads,
    writes,
)
from encamp.service import wire

router = api_router("access")


@router.get("/me")
async def get_caller(caller: CurrentCaller) -> wire.Me:
    """Whose token this is, and what they may have."""
    server = caller.server
    return wire.Me(
        owner=caller.owner,
        admin=caller.identity.admin,
        providers={name: site.type for name, site in server.offer.sites.items()},
        allow=list(server.settings.allow),
        limits=server.settings.limits_of(caller.owner).model_dump(),
    )


@router.get("/tokens")
@reads
def list_tokens(
    caller: CurrentCaller, everybody: Everybody = False, cursor: Cursor = None, limit: Limit = 100
) -> wire.Page[wire.TokenReport]:
    found = caller.server.tokens.page(caller.whose(everybody, "list everybody's tokens"), cursor or "", limit + 1)
    return first_page([views.token(each, caller.server.clock()) for each in found], limit, [each.id for each in found])


@router.post("/tokens", status_code=201)
@writes
def create_token(caller: CurrentCaller, body: bodies.NewToken) -> wire.TokenReport:
    """Makes a token. It is for administrators, and the token itself is shown this once."""
    caller.require_admin("make tokens")
    token, text = caller.server.tokens.create(body.owner, body.admin, caller.server.clock(), body.ttl, body.note)
    caller.note("token.create", token.id, owner=token.owner)
    return views.token(token, caller.server.clock(), text)


@router.delete("/tokens/{token}")
@writes
def revoke_token(caller: CurrentCaller, token: Id) -> wire.TokenReport:
    """Revokes a token by its id. Owners can revoke their own, and administrators any."""
    revoked = caller.server.tokens.revoke(token, None if caller.identity.admin else caller.owner, caller.server.clock())
    caller.note("token.revoke", revoked.id, owner=revoked.owner)
    return views.token(revoked, caller.server.clock())


@router.get("/audit")
@reads
def list_audit(
    caller: CurrentCaller, everybody: Everybody = False, cursor: Number = None, limit: Limit = 100
) -> wire.Page[wire.AuditEntry]:
    """Who did what, the newest first."""
    found = caller.server.audit.trail(caller.whose(everybody, "read everybody's audit trail"), cursor, limit + 1)
    return first_page([views.audit_entry(each) for each in found], limit, [each["number"] for each in found])
