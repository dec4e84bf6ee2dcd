"""Tokens, limits and the audit trail."""

from __future__ import annotations

from typing import Annotated

from fastapi import Query

from encamp.server import bodies, views
from encamp.server.routes.common import CurrentCaller, Cursor, Id, Limit, Number, api_router
from encamp.service import wire

router = api_router("access")

Everybody = Annotated[bool, Query(description="For administrators: every owner's.")]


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
async def list_tokens(
    caller: CurrentCaller, everybody: Everybody = False, cursor: Cursor = None, limit: Limit = 100
) -> wire.Page[wire.TokenReport]:
    if everybody:
        caller.require_admin("list everybody's tokens")
    found = caller.server.tokens.page(None if everybody else caller.owner, cursor or "", limit + 1)
    items = [views.token(each, caller.server.clock()) for each in found[:limit]]
    return wire.Page(items=items, next=items[-1].id if len(found) > limit else None)


@router.post("/tokens", status_code=201)
async def create_token(caller: CurrentCaller, body: bodies.NewToken) -> wire.TokenReport:
    """For administrators. The token itself is shown this once."""
    caller.require_admin("make tokens")
    token, text = caller.server.tokens.create(body.owner, body.admin, caller.server.clock(), body.ttl, body.note)
    caller.note("token.create", token.id, owner=token.owner)
    return views.token(token, caller.server.clock(), text)


@router.delete("/tokens/{token}")
async def revoke_token(caller: CurrentCaller, token: Id) -> wire.TokenReport:
    """By its id. Owners can revoke their own, and administrators any."""
    revoked = caller.server.tokens.revoke(token, None if caller.identity.admin else caller.owner, caller.server.clock())
    caller.note("token.revoke", revoked.id, owner=revoked.owner)
    return views.token(revoked, caller.server.clock())


@router.get("/audit")
async def list_audit(
    caller: CurrentCaller, everybody: Everybody = False, cursor: Number = None, limit: Limit = 100
) -> wire.Page[wire.AuditEntry]:
    """Who did what, the newest first."""
    if everybody:
        caller.require_admin("read everybody's audit trail")
    found = caller.server.audit.trail(None if everybody else caller.owner, cursor, limit + 1)
    items = [views.audit_entry(each) for each in found[:limit]]
    return wire.Page(items=items, next=str(items[-1].number) if len(found) > limit else None)
