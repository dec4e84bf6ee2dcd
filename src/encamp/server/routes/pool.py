"""The pool's routes, one for each of its commands. A booking is made by bringing up an environment with a `lease`."""

from __future__ import annotations

import asyncio
import inspect
import typing
from typing import Annotated, Any

from fastapi import Path, Query
from pydantic import create_model
from pydantic.alias_generators import to_snake

from encamp.pool.changes import ImportHypervisors
from encamp.pool.command import PoolChange, PoolCommand, PoolQuery
from encamp.pool.model import MAINTENANCE
from encamp.pool.queries import GetCalendar
from encamp.pool.reports import CalendarEntry
from encamp.server import bodies
from encamp.server.caller import Caller
from encamp.server.routes.common import CurrentCaller, Limit, Number, api_router, page_of
from encamp.server.routes.housekeeping import check_offered
from encamp.service import wire

router = api_router("pool")


@router.get("/bookings")
async def list_bookings(caller: CurrentCaller, cursor: Number = None, limit: Limit = 100) -> wire.Page[CalendarEntry]:
    """Your own that have not ended."""
    calendar = await _ask(caller, GetCalendar())
    own = [each for each in calendar.bookings if each.owner == caller.owner and each.status != MAINTENANCE]
    return page_of(own, cursor, limit)


async def _ask(caller: Caller, query: PoolCommand[Any]) -> Any:
    """Runs a query in a thread. It is a coroutine only as all the pool's commands are, and calls no cloud."""
    return await caller.read(lambda: asyncio.run(caller.service.pool.execute(query)))


async def _execute(caller: Caller, command: PoolCommand[Any]) -> Any:
    if isinstance(command, PoolQuery):
        result = await _ask(caller, command)
        return result if caller.identity.admin else await caller.read(command.hide, caller.service.pool, result)
    assert isinstance(command, PoolChange)
    if isinstance(command, ImportHypervisors):
        check_offered(caller, command.provider)
    await caller.admin_only("change the pool")
    result = await caller.server.threads.at_work(caller.service.pool.execute(command))
    named = getattr(command, command.subject, "")
    subject = (named if isinstance(named, str) else " ".join(named))[:1000]
    await caller.write(caller.note, f"pool.{command.action}", subject)
    return result


def _add_route(command: type[PoolCommand[Any]]) -> None:
    (method, path), result_type = command.route, command.result_type()
    is_paged = method == "GET" and typing.get_origin(result_type) is list

    async def endpoint(caller: Caller, body: Any = (), cursor: int | None = None, limit: int = 0, **given: Any) -> Any:
        result = await _execute(caller, command(**given, **dict(body)))
        return page_of(result, cursor, limit) if is_paged else result

    # FastAPI learns a route's parameters from its function's signature. Each is a type and a default.
    parameters: dict[str, Any] = {"caller": (CurrentCaller, ...)}
    in_body: dict[str, Any] = {}
    for name, (kind, default) in bodies.fields_of(command, command.sent_fields()).items():
        if f"{{{name}}}" in path:
            parameters[name] = (Annotated[kind, Path()], ...)
        elif method == "GET":
            parameters[name] = (Annotated[kind, Query()], default)
        else:
            in_body[name] = (kind, default)
    if in_body:
        parameters["body"] = (create_model(command.__name__, __base__=bodies.Body, **in_body), ...)
    if is_paged:
        parameters.update(cursor=(Number, None), limit=(Limit, 100))
        result_type = wire.Page.__class_getitem__(typing.get_args(result_type))
    vars(endpoint)["__signature__"] = inspect.Signature([_parameter(name, *each) for name, each in parameters.items()])
    router.add_api_route(
        path,
        endpoint,
        methods=[method],
        name=to_snake(command.__name__),
        description=inspect.getdoc(command),
        status_code=command.status,
        response_model=result_type,
    )


def _parameter(name: str, kind: Any, default: Any) -> inspect.Parameter:
    default = inspect.Parameter.empty if default is ... else default
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=default)


for query in PoolQuery.__subclasses__():
    _add_route(query)
for change in PoolChange.__subclasses__():
    _add_route(change)
