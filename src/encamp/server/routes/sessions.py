"""Commands on machines with `connection: exec`, which a client cannot reach by itself."""

from __future__ import annotations

from fastapi import APIRouter, WebSocket

from encamp.errors import InputError, NotFoundError, OperationError
from encamp.records import machine_key, profile_of
from encamp.server.caller import Caller
from encamp.server.routes.common import CurrentCaller, Machine, Name
from encamp.server.sessions import Session
from encamp.service import wire

router = APIRouter(prefix=wire.PREFIX)


@router.websocket("/environments/{name}/machines/{machine}/exec")
async def execute(
    socket: WebSocket, caller: CurrentCaller, name: Name, machine: Machine, environment_id: str | None = None
) -> None:
    server = caller.server
    async with server.sessions.taken(caller.identity.owner, 1, server.settings.capacity.patience):
        bridge = await caller.read(_bridge, caller, name, machine, environment_id)
        await caller.write(caller.note, "machine.exec", f"{name} {machine}")  # not the command, which may hold secrets
        await Session(socket, caller, name).carry(bridge)


def _bridge(caller: Caller, name: str, machine: str, environment_id: str | None) -> list[str]:
    environment = caller.service.stored(name)
    if environment_id not in (None, environment.id):
        raise NotFoundError(f"{name} has been made anew since; `encamp output` gives today's machines")
    record = caller.server.store.records(environment.id).get(machine_key(machine))
    if record is None:
        raise NotFoundError(f"{name} has no machine called {machine!r}")
    if profile_of(record)["connection"] != "exec":
        raise InputError(f"{machine} does not have `connection: exec`; connect straight to it")
    if "exec" not in record.facts:
        raise OperationError(f"{machine} is not running; `encamp status` says why")
    return list(record.facts["exec"])
