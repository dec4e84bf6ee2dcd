"""What the routes share."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Request
from fastapi.requests import HTTPConnection
from fastapi.security import HTTPBearer

from encamp.server.caller import Caller
from encamp.service import wire

_FAILURES: dict[int | str, dict[str, Any]] = {
    status: {"model": wire.Failure, "description": description}
    for status, description in (("4XX", "Refused."), (422, "Not valid."), (503, "The database is away."))
}
# FastAPI gives a route's failures the media type of its success, unless they spell out their own.
PLAIN_FAILURES: dict[int | str, dict[str, Any]] = {
    status: {
        "description": failure["description"],
        "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Failure"}}},
    }
    for status, failure in _FAILURES.items()
}
LAST_NUMBER = 2**31 - 1
EVENTS_AT_ONCE = 1000


def api_router(tag: str, prefix: str = "") -> APIRouter:
    # The middleware has checked the token by now. This only says in the specification that there must be one.
    described = Depends(HTTPBearer(auto_error=False, scheme_name="token"))
    return APIRouter(prefix=wire.PREFIX + prefix, tags=[tag], responses=_FAILURES, dependencies=[described])


async def _caller(
    request: HTTPConnection,
    owner: Annotated[
        str | None, Query(pattern=wire.OWNER, description="For administrators: act for this owner.")
    ] = None,
) -> Caller:
    caller = Caller(request.app.state.server, request.app.state.scheduler, request.state.caller, owner)
    if caller.owner != caller.identity.owner:
        await caller.admin_only("act for another owner")
    return caller


async def _onlooker(
    request: Request,
    owner: Annotated[
        str | None, Query(pattern=wire.OWNER, description="For administrators, and those it is shared with: its owner.")
    ] = None,
) -> Caller:
    caller = Caller(request.app.state.server, request.app.state.scheduler, request.state.caller, owner)
    name = request.path_params.get("name") or request.query_params.get("name", "")
    is_a_name = not name or bool(re.fullmatch(wire.NAME, name))  # the route has not checked it yet
    if caller.is_colleague and not (is_a_name and await caller.read(lambda: bool(caller.shared(name)))):
        await caller.write(caller.note, "refused", "look at another owner's", "forbidden")
        why = f"{owner} has not shared that with you, so only an administrator may see it"
        raise wire.ForbiddenError(f"{why}; `encamp list` shows what you can")
    return caller


def reads(route: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """Runs a route that only reads the database in a thread. An `async` route must never call the database itself."""
    return _in_thread(route, Caller.read)


def writes(route: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """Runs a route that writes to the database in a thread."""
    return _in_thread(route, Caller.write)


def _in_thread(route: Callable[..., Any], run: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    async def endpoint(**given: Any) -> Any:
        return await run(given["caller"], functools.partial(route, **given))

    endpoint.__name__, endpoint.__doc__ = route.__name__, route.__doc__
    vars(endpoint)["__signature__"] = inspect.signature(route, eval_str=True)  # which FastAPI reads
    return endpoint


CurrentCaller = Annotated[Caller, Depends(_caller)]
Onlooker = Annotated[Caller, Depends(_onlooker)]
"""The caller of a route that a colleague may use too. It must change nothing, and give no secret of the owner's."""
Name = Annotated[str, Path(pattern=wire.NAME, description="The environment's.")]
Machine = Annotated[str, Path(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,80}$")]
Id = Annotated[str, Path(pattern=r"^[A-Za-z0-9-]{1,64}$")]
Everybody = Annotated[bool, Query(description="For administrators: every owner's.")]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items on a page.")]
Cursor = Annotated[str | None, Query(pattern=r"^[ -~]{0,512}$", description="The last page's `next`.")]
Number = Annotated[int | None, Query(ge=0, le=LAST_NUMBER, description="The last page's `next`.")]


def page_of(items: list[wire.T], cursor: int | None, limit: int) -> wire.Page[wire.T]:
    """Returns one page of a list that is in memory anyway."""
    end = (cursor or 0) + limit
    return wire.Page(items=items[cursor or 0 : end], next=str(end) if end < len(items) else None)


def first_page(items: list[wire.T], limit: int, cursors: Sequence[object]) -> wire.Page[wire.T]:
    """Returns the page for a query that asked for one item more than `limit`, to learn whether there are more."""
    return wire.Page(items=items[:limit], next=str(cursors[limit - 1]) if len(cursors) > limit else None)
