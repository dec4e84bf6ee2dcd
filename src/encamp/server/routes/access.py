"""Tokens, limits and the audit trail."""

from __future__ import annotations

from typing import Annotated

from fastapi import Query

from encamp.server import bodies, views
from encamp.server.routes.common import AtDesk, Cursor, Id, Limit, Number, api_router
from encamp.service import wire

router = api_router("access")

Everybody = Annotated[bool, Query(description="For administrators: every owner's.")]


@router.get("/me")
async def get_caller(desk: AtDesk) -> wire.Me:
    """Whose token this is, and what they may have."""
    team = desk.team
    return wire.Me(
        owner=desk.owner,
        admin=desk.caller.admin,
        providers={name: site.type for name, site in team.offer.sites.items()},
        allow=list(team.settings.allow),
        limits=team.settings.limits_of(desk.owner).model_dump(),
    )


@router.get("/tokens")
async def list_tokens(
    desk: AtDesk, everybody: Everybody = False, cursor: Cursor = None, limit: Limit = 100
) -> wire.Page[wire.TokenReport]:
    if everybody:
        desk.require_admin("list everybody's tokens")
    found = desk.team.tokens.page(None if everybody else desk.owner, cursor or "", limit + 1)
    items = [views.token(each, desk.team.clock()) for each in found[:limit]]
    return wire.Page(items=items, next=items[-1].id if len(found) > limit else None)


@router.post("/tokens", status_code=201)
async def create_token(desk: AtDesk, body: bodies.NewToken) -> wire.TokenReport:
    """For administrators. The token itself is shown this once."""
    desk.require_admin("make tokens")
    token, text = desk.team.tokens.create(body.owner, body.admin, desk.team.clock(), body.ttl, body.note)
    desk.note("token.create", token.id, owner=token.owner)
    return views.token(token, desk.team.clock(), text)


@router.delete("/tokens/{token}")
async def revoke_token(desk: AtDesk, token: Id) -> wire.TokenReport:
    """By its id. Owners can revoke their own, and administrators any."""
    revoked = desk.team.tokens.revoke(token, None if desk.caller.admin else desk.owner, desk.team.clock())
    desk.note("token.revoke", revoked.id, owner=revoked.owner)
    return views.token(revoked, desk.team.clock())


@router.get("/audit")
async def list_audit(
    desk: AtDesk, everybody: Everybody = False, cursor: Number = None, limit: Limit = 100
) -> wire.Page[wire.AuditEntry]:
    """Who did what, the newest first."""
    if everybody:
        desk.require_admin("read everybody's audit trail")
    found = desk.team.books.trail(None if everybody else desk.owner, cursor, limit + 1)
    items = [views.audit_entry(each) for each in found[:limit]]
    return wire.Page(items=items, next=str(items[-1].number) if len(found) > limit else None)
