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
    AtDesk,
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
    desk: AtDesk,
    cursor: Cursor = None,
    limit: Limit = 100,
    observe: Observe = False,
    everybody: Annotated[bool, Query(description="For administrators: every owner's.")] = False,
) -> wire.Page[Status]:
    """Those that are up, or have retained something, by name."""
    return await desk.statuses(cursor, limit, everybody=everybody, observe=observe)


@router.get("/environments/{name}")
async def get_environment(desk: AtDesk, name: Name, observe: Observe = False) -> Status:
    """As recorded, with the drift that the server last noticed."""
    return await desk.status(name, observe=observe)


@router.get("/environments/{name}/resources")
async def list_resources(
    desk: AtDesk, name: Name, cursor: Number = None, limit: Limit = 100
) -> wire.Page[wire.Resource]:
    return page_of(desk.resources(name), cursor, limit)


@router.get("/environments/{name}/outputs")
async def get_outputs(desk: AtDesk, name: Name, secrets: bool = False) -> dict[str, Any]:
    """The file's `outputs`. Secrets read `***` unless they are asked for."""
    return desk.outputs(name, secrets=secrets)


@router.get("/environments/{name}/logins")
async def get_logins(desk: AtDesk, name: Name) -> wire.Logins:
    """The machines, with the keys and passwords to log in with."""
    return desk.logins(name)


@router.get("/environments/{name}/kubeconfig", response_class=PlainTextResponse, responses=PLAIN_FAILURES)
async def get_kubeconfig(desk: AtDesk, name: Name) -> str:
    return desk.kubeconfig(name)


@router.post("/environments/{name}/certificates")
async def sign_certificate(desk: AtDesk, name: Name, body: bodies.Signing) -> wire.Certificate:
    """Signs a user's certificate request with a cluster's CA."""
    return wire.Certificate(certificate=desk.sign(name, body.request, body.cluster, body.ttl))


@router.get("/environments/{name}/events")
async def list_events(
    desk: AtDesk, name: Name, cursor: Number = None, limit: Limit = 100
) -> wire.Page[wire.NumberedEvent]:
    """The oldest first. Any event's `number` will do as a cursor."""
    found = desk.events(name, cursor or 0, limit + 1)
    return wire.Page(items=found[:limit], next=str(found[limit - 1].number) if len(found) > limit else None)


@router.get(
    "/environments/{name}/events/stream",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {}}}, **PLAIN_FAILURES},
)
async def stream_events(
    desk: AtDesk,
    name: Name,
    cursor: Number = None,
    last_event_id: Annotated[int | None, Header(ge=0, le=LAST_NUMBER)] = None,
) -> StreamingResponse:
    """The same as server-sent events, until it is down. The last is an event called `end`."""
    await desk.status(name)

    async def lines() -> AsyncIterator[str]:
        said = -_SECONDS_BETWEEN_SIGNS_OF_LIFE
        with suppress(EncampError):  # with no `end`, so the caller connects again, and then hears why
            async for events in desk.follow(name, last_event_id or cursor or 0):
                if events or time.monotonic() - said >= _SECONDS_BETWEEN_SIGNS_OF_LIFE:
                    said = time.monotonic()
                    yield (
                        "".join(f"id: {each.number}\ndata: {each.model_dump_json()}\n\n" for each in events) or ":\n\n"
                    )
            yield "event: end\ndata: {}\n\n"

    return StreamingResponse(lines(), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})


@router.post("/environments/{name}/plan")
async def plan(desk: AtDesk, name: Name, body: bodies.Upload) -> PlanReport:
    """What `up` would change. Changes nothing."""
    return await desk.plan(name, body)


@router.post("/environments/{name}/needs")
async def list_needs(desk: AtDesk, name: Name, body: bodies.Upload) -> list[wire.Need]:
    """The files that belong in the bundle. Those can name more, so ask again until nothing is new."""
    return await desk.needs(name, body)


@router.get("/origins")
async def list_origins(
    desk: AtDesk,
    name: Annotated[str | None, Query(pattern=wire.NAME)] = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> wire.Page[wire.Origin]:
    """Which file each environment came from, ended ones too."""
    return desk.origins(name, cursor, limit)
