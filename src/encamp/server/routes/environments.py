"""Looking at environments."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Header, Query
from fastapi.responses import PlainTextResponse, StreamingResponse

from encamp.engine.pacing import together
from encamp.errors import EncampError
from encamp.records import EnvironmentRecord
from encamp.server import bodies, drift, uploads, views
from encamp.server.caller import Caller
from encamp.server.routes import common
from encamp.server.routes.common import CurrentCaller, Cursor, Everybody, Limit, Name, Number, first_page, page_of
from encamp.service import wire
from encamp.service.report import PlanReport, Status
from encamp.service.status import observed_status, recorded_status
from encamp.text import Redactor

router = common.api_router("environments")

_SECONDS_BETWEEN_READS = 0.25
_SECONDS_BETWEEN_SIGNS_OF_LIFE = 15.0
Observe = Annotated[bool, Query(description="Ask the clouds now, which is slower.")]


async def _status(caller: Caller, environment: EnvironmentRecord, observe: bool) -> Status:
    """Returns the status as the cloud has it now, or without `observe` as recorded, with the drift last noticed."""
    server, context = caller.server, caller.service.reading(environment)
    at_rest = environment.status in ("ready", "stopped", "down", "scheduled")
    at_work = not at_rest and bool(
        server.queue.next_for(environment.owner, environment.name) or caller.service.has_writer(environment)
    )
    if observe:
        return views.public(await observed_status(context, has_writer=at_work))
    drift.recall(context, server.drift.last_seen(environment), at_work=at_work)
    return views.public(recorded_status(context))


def _environments(
    caller: Caller, owner: str | None, cursor: str | None, limit: int, *, ended: bool
) -> tuple[list[EnvironmentRecord], str | None]:
    """Returns a page of environments, and the cursor of the next."""
    after_owner, _, after_name = (cursor or "").rpartition("/")
    keys = caller.server.store.names(owner, (after_owner, after_name), limit + 1, ended=ended)
    found = [caller.server.store.environment(*key) for key in keys[:limit]]
    return [each for each in found if each], "/".join(keys[limit - 1]) if len(keys) > limit else None


@router.get("/environments")
async def list_environments(
    caller: CurrentCaller,
    cursor: Cursor = None,
    limit: Limit = 100,
    observe: Observe = False,
    everybody: Everybody = False,
) -> wire.Page[Status]:
    """Those that are up, or have retained something, by name."""
    owner = caller.whose(everybody, "list everybody's environments")
    found, following = _environments(caller, owner, cursor, limit, ended=False)
    if observe:  # side by side, so that they share their listings
        return wire.Page(items=await together(_status(caller, each, True) for each in found), next=following)
    items = []
    for environment in found:
        items.append(await _status(caller, environment, False))
        await asyncio.sleep(0)  # other requests get their turn
    return wire.Page(items=items, next=following)


@router.get("/environments/{name}")
async def get_environment(caller: CurrentCaller, name: Name, observe: Observe = False) -> Status:
    """As recorded, with the drift that the server last noticed."""
    environment = caller.service.known(name)
    if (environment is None or environment.status == "down") and caller.is_awaited(name):
        return Status(name=name, id=None, status="queued", owner=caller.owner)
    return await _status(caller, environment or caller.service.stored(name), observe)


@router.get("/environments/{name}/resources")
async def list_resources(
    caller: CurrentCaller, name: Name, cursor: Number = None, limit: Limit = 100
) -> wire.Page[wire.Resource]:
    context = caller.service.reading(caller.service.stored(name, ended=True))
    drift.recall(context, caller.server.drift.last_seen(context.environment), at_work=True)
    after = {key: list(dict.fromkeys([*record.after, *record.holds])) for key, record in context.records.items()}
    found = [wire.Resource(**vars(each), after=after[each.key]) for each in recorded_status(context).resources]
    return page_of(found, cursor, limit)


@router.get("/environments/{name}/outputs")
async def get_outputs(caller: CurrentCaller, name: Name, secrets: bool = False) -> dict[str, Any]:
    """The file's `outputs`. Secrets read `***` unless they are asked for."""
    environment = caller.service.stored(name)
    if secrets:
        caller.note("secrets.read", name)
    return environment.outputs if secrets else Redactor(environment.secrets)(environment.outputs)


@router.get("/environments/{name}/logins")
async def get_logins(caller: CurrentCaller, name: Name) -> wire.Logins:
    """The machines, with the keys and passwords to log in with."""
    context = caller.service.reading(caller.service.stored(name))
    caller.note("secrets.read", name)
    return views.logins(context)


@router.get("/environments/{name}/kubeconfig", response_class=PlainTextResponse, responses=common.PLAIN_FAILURES)
async def get_kubeconfig(caller: CurrentCaller, name: Name) -> str:
    text = caller.service.kubeconfig(name)
    caller.note("secrets.read", name)
    return text


@router.post("/environments/{name}/certificates")
async def sign_certificate(caller: CurrentCaller, name: Name, body: bodies.Signing) -> wire.Certificate:
    """Signs a user's certificate request with a cluster's CA."""
    certificate = caller.service.sign(name, body.request, body.cluster, body.ttl)
    caller.note("certificate.sign", name)
    return wire.Certificate(certificate=certificate)


@router.get("/environments/{name}/events")
async def list_events(
    caller: CurrentCaller, name: Name, cursor: Number = None, limit: Limit = 100
) -> wire.Page[wire.NumberedEvent]:
    """The oldest first. Any event's `number` will do as a cursor."""
    found = caller.server.store.events(caller.service.stored(name, ended=True).id, cursor or 0, limit + 1)
    return first_page([wire.NumberedEvent.of(*each) for each in found], limit, [number for number, _ in found])


@router.get(
    "/environments/{name}/events/stream",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {}}}, **common.PLAIN_FAILURES},
)
async def stream_events(
    caller: CurrentCaller,
    name: Name,
    cursor: Number = None,
    last_event_id: Annotated[int | None, Header(ge=0, le=common.LAST_NUMBER)] = None,
) -> StreamingResponse:
    """The same as server-sent events, until it is down. The last is an event called `end`."""
    await get_environment(caller, name)
    lines = _event_lines(caller, name, last_event_id or cursor or 0)
    return StreamingResponse(lines, media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})


async def _event_lines(caller: Caller, name: str, after: int) -> AsyncIterator[str]:
    """Yields an environment's events until it is down, or until the token stops being valid."""
    server, followed, sent_at = caller.server, None, -_SECONDS_BETWEEN_SIGNS_OF_LIFE
    with suppress(EncampError):  # with no `end`, so the caller connects again, and then hears why
        while True:
            server.check_running()
            if caller.identity.token:
                server.check_token(caller.identity.token)
            awaited = not followed and caller.is_awaited(name)
            environment = caller.service.known(name)
            if awaited and (environment is None or environment.status == "down"):
                found = []
            elif environment is None or followed not in (None, environment.id):
                break
            else:
                followed = environment.id
                found = server.store.events(followed, after, common.EVENTS_AT_ONCE)
                if environment.status == "down" and not found:
                    break
            if found or time.monotonic() - sent_at >= _SECONDS_BETWEEN_SIGNS_OF_LIFE:
                sent_at = time.monotonic()
                events = [wire.NumberedEvent.of(*each) for each in found]
                yield "".join(f"id: {each.number}\ndata: {each.model_dump_json()}\n\n" for each in events) or ":\n\n"
            after = found[-1][0] if found else after
            await asyncio.sleep(0 if found else _SECONDS_BETWEEN_READS)
        yield "event: end\ndata: {}\n\n"


@router.post("/environments/{name}/plan")
async def plan(caller: CurrentCaller, name: Name, body: bodies.Upload) -> PlanReport:
    """What `up` would change. Changes nothing."""
    project = await asyncio.to_thread(uploads.check, caller.server, caller.owner, name, body)
    return await caller.service.plan(project.source, project.options)


@router.post("/environments/{name}/needs")
async def list_needs(caller: CurrentCaller, name: Name, body: bodies.Upload) -> list[wire.Need]:
    """The files that belong in the bundle. Those can name more, so ask again until nothing is new."""
    return await asyncio.to_thread(uploads.needs, caller.server, caller.owner, name, body)


@router.get("/origins")
async def list_origins(
    caller: CurrentCaller,
    name: Annotated[str | None, Query(pattern=wire.NAME)] = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> wire.Page[wire.Origin]:
    """Which file each environment came from, ended ones too."""
    if name:
        found, following = list(filter(None, [caller.service.known(name)])), None
    else:
        found, following = _environments(caller, caller.owner, cursor, limit, ended=True)
    return wire.Page(items=[wire.Origin.model_validate(each, from_attributes=True) for each in found], next=following)
