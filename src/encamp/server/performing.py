"""Carries out one stored operation through the service, in such a way that a second attempt does no more."""

from __future__ import annotations

import asyncio
from typing import Any

from pydantic import TypeAdapter

from encamp.errors import BusyError, OperationError
from encamp.records import EnvironmentRecord
from encamp.server import bodies, uploads
from encamp.server.limits import check_lifetime
from encamp.server.server import Server
from encamp.service import timekeeping
from encamp.service.report import Status
from encamp.service.service import Service
from encamp.store.queue import Request
from encamp.text import digest

CHANGE: TypeAdapter[bodies.Change] = TypeAdapter(bodies.Change)


def snapshot(environment: EnvironmentRecord | None, now: float) -> dict[str, Any]:
    if environment is None or environment.status == "down":
        return {"new": True, "expires": now, "overrides": ""}
    return {"new": False, "expires": max(environment.expires or 0, now), "overrides": digest(environment.overrides)}


async def perform(server: Server, service: Service, request: Request, change: bodies.Change) -> Status | dict[str, Any]:
    name, before = request.name, request.before or {}
    match change:
        case bodies.Up():
            if before["new"] and not change.tethered:  # or it would inherit the tether of an earlier one of its name
                server.tethers.set(request.owner, name, None)
            source = await asyncio.to_thread(uploads.source_of, server, change)
            return await service.up(source, uploads.options_of(server, request.owner, name, change))
        case bodies.Down():
            return await service.down(name, purge=change.purge)
        case bodies.Scale():
            chosen = digest(service.stored(name).overrides) != before["overrides"]  # by an attempt that was killed
            return await service.scale(name, change.counts, () if chosen else change.remove)
        case bodies.Power():
            return await (service.stop if change.action == "stop" else service.start)(name, change.patterns)
        case bodies.Extend():
            begins = max(service.stored(name).starts or 0, server.clock())
            check_lifetime(
                server.settings.limits_of(request.owner), request.owner, before["expires"] + change.by - begins
            )
            return await service.extend(name, change.by, since=before["expires"])
        case bodies.Move():
            return await service.move(name, change.start)
        case bodies.Do():
            return await service.do(name, change.step, change.package, change.hosts, change.vars)


async def begin_lease(service: Service, name: str) -> Status:
    await timekeeping.attend(service, service.stored(name))
    if timekeeping.due(service.stored(name, ended=True), service.clouds.clock()) == "start":
        raise BusyError(f"{name} is held by another process")
    status = service.recorded(name, ended=True)
    if status.status in ("failed", "down"):
        raise OperationError(f"the lease of {name} could not start: {status.message}")
    return status
