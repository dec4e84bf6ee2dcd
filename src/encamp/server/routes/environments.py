"""Looking at environments."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Header, Query
from fastapi.responses import PlainTextResponse, StreamingResponse

from encamp.errors import EncampError
from encamp.server import bodies
from encamp.server.routes.common import (
    LAST_NUMBER,
    PLAIN_FAILURES,
    CurrentCaller,
    Cursor,
    Limit,
    Name,
    Number,
    api_router,
    page_of,
)
from encamp.service import wire
from encamp.service.report import PlanReport, Status

router = api_router("environments")

_SECONDS_BETWEEN_SIGNS_OF_LIFE = 15.0
Observe = Annotated[bool, Query(description="Ask the clouds now, which is slower.")]


@router.get("/environments")
async def list_environments(
    caller: CurrentCaller,
    cursor: Cursor = None,
    limit: Limit = 100,
    observe: Observe = False,
    everybody: Annotated[bool, Query(description="For administrators: every owner's.")] = False,
) -> wire.Page[Status]:
    """Those that are up, or have retained something, by name."""
    return await caller.statuses(cursor, limit, everybody=everybody, observe=observe)


@router.get("/environments/{name}")
async def get_environment(caller: CurrentCaller, name: Name, observe: Observe = False) -> Status:
    """As recorded, with the drift that the server last noticed."""
    return await caller.status(name, observe=observe)


@router.get("/environments/{name}/resources")
async def list_resources(
    caller: CurrentCaller, name: Name, cursor: Number = None, limit: Limit = 100
) -> wire.Page[wire.Resource]:
    return page_of(caller.resources(name), cursor, limit)


@router.get("/environments/{name}/outputs")
async def get_outputs(caller: CurrentCaller, name: Name, secrets: bool = False) -> dict[str, Any]:
    """The file's `outputs`. Secrets read `***` unless they are asked for."""
    return caller.outputs(name, secrets=secrets)


@router.get("/environments/{name}/logins")
async def get_logins(caller: CurrentCaller, name: Name) -> wire.Logins:
    """The machines, with the keys and passwords to log in with."""
    return caller.logins(name)


@router.get("/environments/{name}/kubeconfig", response_class=PlainTextResponse, responses=PLAIN_FAILURES)
async def get_kubeconfig(caller: CurrentCaller, name: Name) -> str:
    return caller.kubeconfig(name)


@router.post("/environments/{name}/certificates")
async def sign_certificate(caller: CurrentCaller, name: Name, body: bodies.Signing) -> wire.Certificate:
    """Signs a user's certificate request with a cluster's CA."""
    return wire.Certificate(certificate=caller.sign(name, body.request, body.cluster, body.ttl))


@router.get("/environments/{name}/events")
async def list_events(
    caller: CurrentCaller, name: Name, cursor: Number = None, limit: Limit = 100
) -> wire.Page[wire.NumberedEvent]:
    """The oldest first. Any event's `number` will do as a cursor."""
    found = caller.events(name, cursor or 0, limit + 1)
    return wire.Page(items=found[:limit], next=str(found[limit - 1].number) if len(found) > limit else None)


@router.get(
    "/environments/{name}/events/stream",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {}}}, **PLAIN_FAILURES},
)
async def stream_events(
    caller: CurrentCaller,
    name: Name,
    cursor: Number = None,
    last_event_id: Annotated[int | None, Header(ge=0, le=LAST_NUMBER)] = None,
) -> StreamingResponse:
    """The same as server-sent events, until it is down. The last is an event called `end`."""
    await caller.status(name)

    async def lines() -> AsyncIterator[str]:
        said = -_SECONDS_BETWEEN_SIGNS_OF_LIFE
        with suppress(EncampError):  # with no `end`, so the caller connects again, and then hears why
            async for events in caller.follow(name, last_event_id or cursor or 0):
                if events or time.monotonic() - said >= _SECONDS_BETWEEN_SIGNS_OF_LIFE:
                    said = time.monotonic()
                    yield (
                        "".join(f"id: {each.number}\ndata: {each.model_dump_json()}\n\n" for each in events) or ":\n\n"
                    )
            yield "event: end\ndata: {}\n\n"

    return StreamingResponse(lines(), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})


@router.post("/environments/{name}/plan")
async def plan(caller: CurrentCaller, name: Name, body: bodies.Upload) -> PlanReport:
    """What `up` would change. Changes nothing."""
    return await caller.plan(name, body)


@router.post("/environments/{name}/needs")
async def list_needs(caller: CurrentCaller, name: Name, body: bodies.Upload) -> list[wire.Need]:
    """The files that belong in the bundle. Those can name more, so ask again until nothing is new."""
    return await caller.needs(name, body)


@router.get("/origins")
async def list_origins(
    caller: CurrentCaller,
    name: Annotated[str | None, Query(pattern=wire.NAME)] = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> wire.Page[wire.Origin]:
    """Which file each environment came from, ended ones too."""
    return caller.origins(name, cursor, limit)
