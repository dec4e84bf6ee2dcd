"""Changing environments."""

from __future__ import annotations

import time
from typing import Annotated

from fastapi import Body, Header, Query, Response

from encamp.errors import NotFoundError
from encamp.server import bodies, views
from encamp.server.routes.common import (
    EVENTS_AT_ONCE,
    LAST_NUMBER,
    CurrentCaller,
    Everybody,
    Id,
    Limit,
    Name,
    Number,
    api_router,
    first_page,
    reads,
    writes,
)
from encamp.service import wire
from encamp.store.queue import QueuedOperation

router = api_router("operations")

Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        pattern=r"^[ -~]{1,255}$",
        description="The same request with the same key gets the same operation, for a week.",
    ),
]
Wait = Annotated[float, Query(ge=0, le=60, description="The most seconds to wait.")]


def _accepted(operation: QueuedOperation, response: Response) -> wire.Operation:
    response.headers["Location"] = f"{wire.PREFIX}/operations/{operation.id}"
    return views.operation(operation)


@router.put("/environments/{name}", status_code=202)
async def up(
    caller: CurrentCaller, name: Name, body: bodies.UpCommand, response: Response, key: Key = None
) -> wire.Operation:
    """Makes the environment, or changes it to match the file."""
    return _accepted(await caller.submit(name, body, key), response)


@router.delete("/environments/{name}", status_code=202)
async def down(
    caller: CurrentCaller, name: Name, response: Response, purge: bool = False, key: Key = None
) -> wire.Operation:
    """Removes everything that it owns. With `purge`, its retained volumes too."""
    return _accepted(await caller.submit_down(name, key, purge=purge), response)


@router.post("/environments/{name}/operations", status_code=202)
async def change(
    caller: CurrentCaller, name: Name, body: Annotated[bodies.AnyCommand, Body()], response: Response, key: Key = None
) -> wire.Operation:
    """Any change, by its `action`."""
    return _accepted(await caller.submit(name, body, key), response)


@router.get("/operations")
@reads
def list_operations(
    caller: CurrentCaller,
    environment: Annotated[str | None, Query(pattern=wire.NAME)] = None,
    status: wire.OperationStatus | None = None,
    everybody: Everybody = False,
    cursor: Number = None,
    limit: Limit = 100,
) -> wire.Page[wire.Operation]:
    """The last week's, the newest first."""
    owner = caller.whose(everybody, "list everybody's operations")
    found = caller.server.queue.page(owner, environment, limit + 1, cursor, status)
    return first_page([views.operation(each) for each in found], limit, [each.number for each in found])


@router.get("/operations/{operation}")
async def get_operation(caller: CurrentCaller, operation: Id, wait: Wait = 0) -> wire.Operation:
    """An operation's status. With `wait`, answers as soon as it has ended."""
    return views.operation(await caller.wait_for(operation, wait))


@router.get("/operations/{operation}/progress")
async def get_progress(
    caller: CurrentCaller, operation: Id, after: Annotated[int, Query(ge=0, le=LAST_NUMBER)] = 0, wait: Wait = 0
) -> wire.Progress:
    """All that it has said, playbook output included. With `wait`, answers as soon as there is news."""
    deadline = time.monotonic() + wait

    def look() -> tuple[QueuedOperation, wire.Progress]:
        queued = caller.operation(operation)  # first, so that a finished one has all its events
        events = [wire.NumberedEvent.of(*each) for each in caller.server.queue.progress(queued, after, EVENTS_AT_ONCE)]
        return queued, wire.Progress(
            operation=views.operation(queued), events=events, more=len(events) == EVENTS_AT_ONCE
        )

    while True:
        queued, progress = await caller.read(look)
        if progress.events or queued.finished or time.monotonic() >= deadline:
            return progress
        await caller.server.relay.news_of(queued, deadline - time.monotonic(), after)


@router.post("/operations/{operation}/cancel", status_code=202)
async def cancel_operation(caller: CurrentCaller, operation: Id) -> wire.Operation:
    """Cancels it, as Ctrl-C does: it stops where it is, and the state is whole."""

    def cancel() -> QueuedOperation:
        queued = caller.operation(operation)
        if not queued.finished:
            caller.server.queue.cancel(queued, caller.server.clock())
            caller.note("operation.cancel", f"{queued.name} {queued.id}", owner=queued.owner)
        return caller.operation(operation)

    queued = await caller.write(cancel)
    await caller.wake(queued)
    return views.operation(queued)


@router.put("/environments/{name}/tether")
@writes
def renew_tether(caller: CurrentCaller, name: Name) -> wire.Tether:
    """Says that the process to which a tethered environment belongs is alive."""
    seconds = caller.server.settings.tether_timeout
    if not caller.server.tethers.renew(caller.owner, name, caller.server.clock() + seconds):
        raise NotFoundError(f"no environment called {name!r} is tethered")
    return wire.Tether(timeout=seconds)


@router.delete("/environments/{name}/tether", status_code=204)
@writes
def untether(caller: CurrentCaller, name: Name) -> None:
    """Lets it live until it expires."""
    caller.service.stored(name)
    caller.server.tethers.set(caller.owner, name, None)
    caller.note("environment.untether", name)


@router.post("/runs")
@writes
def name_run(caller: CurrentCaller, body: bodies.NewRun) -> wire.RunName:
    """The name for a tethered `up`: that of an earlier run whose retained volumes are free, or else the fresh one."""
    server, now = caller.server, caller.server.clock()
    for name in caller.service.earlier_runs(body.source, body.name):
        if server.queue.next_for(caller.owner, name):
            continue
        if server.tethers.claim(caller.owner, name, now, now + server.settings.tether_timeout):
            return wire.RunName(name=name)
    return wire.RunName(name=body.name)


@router.delete("/runs/{name}", status_code=204)
@writes
def end_run(caller: CurrentCaller, name: Name) -> None:
    """Frees the name of a run that is down, for the next run of its file."""
    if caller.service.stored(name, ended=True).status == "down" and not caller.is_awaited(name):
        caller.server.tethers.set(caller.owner, name, None)
