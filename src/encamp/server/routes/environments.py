"""Looking at environments."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import Header, Query
from fastapi.responses import PlainTextResponse, StreamingResponse

from encamp.engine.context import Context
from encamp.engine.pacing import together
from encamp.records import EnvironmentRecord
from encamp.server import bodies, drift, uploads, views
from encamp.server.caller import Caller
from encamp.server.routes import common
from encamp.server.routes.common import (
    CurrentCaller,
    Cursor,
    Everybody,
    Limit,
    Name,
    Number,
    Onlooker,
    first_page,
    page_of,
    reads,
    writes,
)
from encamp.server.streams import EventStream
from encamp.service import spares, wire
from encamp.service.report import LogReport, PlanReport, SparesReport, Status
from encamp.service.status import observed_status, recorded_status
from encamp.store import shares
from encamp.text import Redactor

router = common.api_router("environments")

Observe = Annotated[bool, Query(description="Ask the clouds now, which is slower.")]


def _loaded(caller: Caller, environment: EnvironmentRecord) -> tuple[Context, bool]:
    """Returns an environment with its records, and whether something is at work on it."""
    key = (environment.owner, environment.name)
    if environment.status in ("ready", "stopped", "down", "scheduled"):
        return caller.service.reading(environment), False
    at_work = bool(caller.server.queue.next_for(*key) or caller.service.has_writer(environment))
    if not at_work:  # the work may have ended just now, which is no interruption
        latest = caller.server.store.environment(*key)
        if latest and latest != environment:
            return _loaded(caller, latest)
    return caller.service.reading(environment), at_work


def _recorded(caller: Caller, environment: EnvironmentRecord) -> Status:
    """Returns the status as recorded, with the drift last noticed."""
    context, at_work = _loaded(caller, environment)
    drift.recall(context, caller.server.drift.last_seen(context.environment), at_work=at_work)
    return views.public(recorded_status(context, with_keys=False))


async def _observed(caller: Caller, environments: list[EnvironmentRecord]) -> list[Status]:
    """Returns the statuses as the clouds have them now. They ask side by side, so that they share their listings."""
    loaded = await caller.read(lambda: [_loaded(caller, each) for each in environments])
    asking = together(observed_status(context, has_writer=at_work) for context, at_work in loaded)
    return [views.public(each) for each in await caller.server.threads.at_work(asking)]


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
    shared: Annotated[bool, Query(description="Add those shared with the owner to the last page.")] = False,
) -> wire.Page[Status]:
    """The environments that are up, or have retained something, by name."""
    owner = await caller.read(caller.whose, everybody, "list everybody's environments")
    found, following = await caller.read(lambda: _environments(caller, owner, cursor, limit, ended=False))
    if shared and owner and following is None:
        found += await caller.read(shares.shared_with, caller.server.store, owner)
    items = await (_observed(caller, found) if observe else caller.read(lambda: [_recorded(caller, e) for e in found]))
    return wire.Page(items=items, next=following)


@router.get("/environments/{name}")
async def get_environment(caller: Onlooker, name: Name, observe: Observe = False) -> Status:
    """The status as recorded, with the drift that the server last noticed."""

    def look() -> Status | EnvironmentRecord:
        environment = caller.service.known(name)
        if environment is None or environment.status == "down":
            if caller.is_awaited(name):
                return Status(name=name, id=None, status="queued", owner=caller.owner)
            environment = caller.service.stored(name, ended=True)  # again, as its `up` may have ended just now
        return environment if observe else _recorded(caller, environment)

    found = await caller.read(look)
    return found if isinstance(found, Status) else (await _observed(caller, [found]))[0]


@router.get("/environments/{name}/resources")
@reads
def list_resources(caller: Onlooker, name: Name, cursor: Number = None, limit: Limit = 100) -> wire.Page[wire.Resource]:
    context = caller.service.reading(caller.service.stored(name, ended=True))
    drift.recall(context, caller.server.drift.last_seen(context.environment), at_work=True)
    after = {key: list(dict.fromkeys([*record.after, *record.holds])) for key, record in context.records.items()}
    resources = recorded_status(context, with_keys=False).resources
    found = [wire.Resource(**vars(each), after=after[each.key]) for each in resources]
    return page_of(found, cursor, limit)


@router.get("/environments/{name}/outputs")
async def get_outputs(caller: Onlooker, name: Name, secrets: bool = False) -> dict[str, Any]:
    """The file's `outputs`. Secrets read `***` unless they are asked for."""
    environment = await caller.read(caller.service.stored, name)
    if secrets:
        if caller.is_colleague:
            await caller.admin_only("read another owner's secrets")
        await caller.write(caller.note, "secrets.read", name)
    return environment.outputs if secrets else Redactor(environment.secrets)(environment.outputs)


@router.get("/environments/{name}/logs")
@reads
def list_logs(caller: Onlooker, name: Name, cursor: Number = None, limit: Limit = 100) -> wire.Page[LogReport]:
    """The steps whose output is stored, the latest last."""
    return page_of(caller.service.logs(name), cursor, limit)


@router.get("/environments/{name}/logs/{step}", response_class=PlainTextResponse, responses=common.PLAIN_FAILURES)
@reads
def get_log(caller: Onlooker, name: Name, step: str) -> str:
    """What a step printed in the last command that ran it: at most 1 MiB, with secrets hidden."""
    return caller.service.log(name, step)


@router.get("/environments/{name}/logins")
async def get_logins(caller: Onlooker, name: Name) -> wire.Logins:
    """The machines, with the keys and passwords to log in with. A colleague gets a key of their own, and no more."""

    async def gather() -> wire.Logins:
        context = caller.service.reading(caller.service.stored(name))
        return views.colleagues_logins(context, caller.identity.owner) if caller.is_colleague else views.logins(context)

    logins = await caller.server.threads.at_work(gather())  # it writes key files, which a `down` there removes
    await caller.write(caller.note, "secrets.read", name)
    return logins


@router.get("/environments/{name}/kubeconfig", response_class=PlainTextResponse, responses=common.PLAIN_FAILURES)
@writes
def get_kubeconfig(caller: CurrentCaller, name: Name) -> str:
    text = caller.service.kubeconfig(name)
    caller.note("secrets.read", name)
    return text


@router.post("/environments/{name}/certificates")
@writes
def sign_certificate(caller: CurrentCaller, name: Name, body: bodies.Signing) -> wire.Certificate:
    """Signs a user's certificate request with a cluster's CA."""
    certificate = caller.service.sign(name, body.request, body.cluster, body.ttl)
    caller.note("certificate.sign", name)
    return wire.Certificate(certificate=certificate)


@router.get("/environments/{name}/events")
@reads
def list_events(
    caller: Onlooker, name: Name, cursor: Number = None, limit: Limit = 100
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
    caller: Onlooker,
    name: Name,
    cursor: Number = None,
    last_event_id: Annotated[int | None, Header(ge=0, le=common.LAST_NUMBER)] = None,
) -> StreamingResponse:
    """The same as server-sent events, until it is down. The last is an event called `end`."""
    await caller.read(lambda: caller.is_awaited(name) or caller.service.stored(name, ended=True))
    lines = EventStream(caller, name, last_event_id or cursor or 0).lines()
    return StreamingResponse(lines, media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})


@router.post("/environments/{name}/plan")
async def plan(caller: CurrentCaller, name: Name, body: bodies.Upload) -> PlanReport:
    """What `up` would change. Changes nothing."""
    server, owner = caller.server, caller.owner
    async with (
        uploads.unpacked(server, owner, body) as source,
        server.planning.taken(owner, 1, server.settings.capacity.patience),
    ):
        project = await server.threads.files.run(owner, uploads.check, server, owner, name, body, source)
        return await server.threads.at_work(caller.service.plan(project.source, project.options))


@router.post("/spares")
async def list_spares(caller: CurrentCaller, body: bodies.Upload) -> SparesReport:
    """A file's spares, and which of them it could claim. Changes nothing."""
    server, owner = caller.server, caller.owner
    async with uploads.unpacked(server, owner, body) as source:
        project = uploads.project_of(server, owner, "spare", body, source)
        return await server.threads.files.run(owner, spares.look, caller.service, project)


@router.post("/environments/{name}/needs")
async def list_needs(caller: CurrentCaller, name: Name, body: bodies.Upload) -> list[wire.Need]:
    """The files that belong in the bundle. Those can name more, so ask again until nothing is new."""
    server, owner = caller.server, caller.owner
    async with uploads.unpacked(server, owner, body) as source:
        return await server.threads.files.run(owner, uploads.needs, server, owner, name, body, source)


@router.get("/origins")
@reads
def list_origins(
    caller: Onlooker,
    name: Annotated[str | None, Query(pattern=wire.NAME)] = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> wire.Page[wire.Origin]:
    """Which file each environment came from, ended ones too."""
    if caller.is_colleague:
        found, following = caller.shared(name), None
    elif name:
        found, following = list(filter(None, [caller.service.known(name)])), None
    else:
        found, following = _environments(caller, caller.owner, cursor, limit, ended=True)
    return wire.Page(items=[wire.Origin.model_validate(each, from_attributes=True) for each in found], next=following)
