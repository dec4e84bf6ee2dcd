"""Changing environments."""

from __future__ import annotations

from typing import Annotated

from fastapi import Body, Header, Query, Response

from encamp.server import bodies
from encamp.server.routes.common import LAST_NUMBER, CurrentCaller, Id, Limit, Name, Number, api_router
from encamp.service import wire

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


def _accepted(operation: wire.Operation, response: Response) -> wire.Operation:
    response.headers["Location"] = f"{wire.PREFIX}/operations/{operation.id}"
    return operation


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
async def list_operations(
    caller: CurrentCaller,
    environment: Annotated[str | None, Query(pattern=wire.NAME)] = None,
    cursor: Number = None,
    limit: Limit = 100,
) -> wire.Page[wire.Operation]:
    """The last week's, the newest first."""
    return caller.operations(environment, cursor, limit)


@router.get("/operations/{operation}")
async def get_operation(caller: CurrentCaller, operation: Id, wait: Wait = 0) -> wire.Operation:
    """With `wait`, answers as soon as it has ended."""
    return await caller.operation(operation, wait)


@router.get("/operations/{operation}/progress")
async def get_progress(
    caller: CurrentCaller, operation: Id, after: Annotated[int, Query(ge=0, le=LAST_NUMBER)] = 0, wait: Wait = 0
) -> wire.Progress:
    """All that it has said, playbook output included. With `wait`, answers as soon as there is news."""
    return await caller.progress(operation, after, wait)


@router.post("/operations/{operation}/cancel", status_code=202)
async def cancel_operation(caller: CurrentCaller, operation: Id) -> wire.Operation:
    """As Ctrl-C: it stops where it is, and the state is whole."""
    return await caller.cancel(operation)


@router.put("/environments/{name}/tether")
async def renew_tether(caller: CurrentCaller, name: Name) -> wire.Tether:
    """Says that the process to which a tethered environment belongs is alive."""
    return caller.renew_tether(name)


@router.delete("/environments/{name}/tether", status_code=204)
async def untether(caller: CurrentCaller, name: Name) -> None:
    """Lets it live until it expires."""
    caller.untether(name)
