"""The one entry to an environment's work on a server. It looks at the store, so it is safe to kill and repeat."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Callable, Coroutine
from typing import Any

from encamp.engine import lifecycle
from encamp.engine.pacing import cancel
from encamp.errors import BusyError, EncampError, OperationError
from encamp.model import new_id
from encamp.pool.model import SCHEDULED
from encamp.records import EnvironmentRecord
from encamp.server import bodies, metrics, performing
from encamp.server.policy import is_counted
from encamp.server.relay import Attempt
from encamp.server.server import SERVER, Server, log, log_warning
from encamp.server.views import public
from encamp.service import timekeeping, wire
from encamp.service.report import Status
from encamp.store.database import UnavailableError
from encamp.store.queue import CANCELLED, FAILED, SUCCEEDED, Request

Outcome = Status | dict[str, Any]

_SECONDS_WHILE_HELD = 1.0
_SECONDS_AFTER_A_FAILURE = 30.0


async def drive(server: Server, owner: str, name: str) -> float | None:
    """Runs the unfinished operations, and does what the time calls for.

    Returns when it is next needed, in epoch seconds, or None if only a new operation can give it work.
    Raises if the database is away, and is then to be called again.
    """
    while True:
        environment = server.store.environment(owner, name)
        if request := server.requests.next_for(owner, name):
            if not await _attempt(server, request, environment):
                return server.clock() + _SECONDS_WHILE_HELD
            continue
        tether = server.tethers.until(owner, name)
        _settle_holding(server, owner, name, environment)
        if environment is None or environment.status == "down":
            if tether:
                server.tethers.set(owner, name, None)
            return None
        if (step := _due(environment, tether, server.clock())) is None:
            return min(filter(None, (timekeeping.next_time(environment), environment.expires, tether)), default=None)
        if pause := await _keep_time(server, environment, step, tether):
            return min(server.clock() + pause, environment.expires or 0) if step == "start" else server.clock() + pause


def _settle_holding(server: Server, owner: str, name: str, environment: EnvironmentRecord | None) -> None:
    if environment is None or environment.status == "down":
        server.usage.settle(owner, name, None)
    elif environment.status != SCHEDULED:  # which holds what it was admitted with
        machines = (each for each in server.store.records(environment.id).values() if each.kind == "machine")
        server.usage.settle(owner, name, sum(is_counted(server.offer, each.site) for each in machines))


def _due(environment: EnvironmentRecord, tether: float | None, now: float) -> str | None:
    if tether is not None and tether <= now:
        return "abandon"
    if environment.starts is None:
        return "expire" if environment.expires is not None and environment.expires <= now else None
    return timekeeping.due(environment, now)


async def _keep_time(server: Server, seen: EnvironmentRecord, step: str, tether: float | None) -> float | None:
    """Returns how long to wait, if the step is still due after this."""
    owner, name = seen.owner, seen.name
    if step == "start":  # as an operation, so that its progress can be followed and its lease's end can cut it short
        request = Request(id=new_id(16), owner=owner, name=name, action="begin", actor=SERVER, created=server.clock())
        last = server.requests.page(1, owner=owner, name=name)
        if last and last[0].actor == SERVER and (last[0].finished or 0) + _SECONDS_AFTER_A_FAILURE > server.clock():
            return _SECONDS_AFTER_A_FAILURE
        server.requests.add(request, b"", lambda connection, waiting: None)
        server.note("lease.start", owner, name, "accepted")
        return None
    service = server.service(owner, log_warning)
    if step in ("expire", "abandon"):
        await _take_down(server, seen, step)
    else:
        await timekeeping.attend(service, seen)
    after = server.store.environment(owner, name)
    stuck = after is not None and after.status != "down" and _due(after, tether, server.clock()) == step
    if after and stuck and (after.epoch == seen.epoch or after.status != "failed"):
        return _SECONDS_WHILE_HELD
    action = {"expire": "environment.expire", "abandon": "environment.abandon"}.get(step, f"lease.{step}")
    if not (stuck and seen.status == "failed"):
        server.note(action, owner, name, "failed" if stuck else "done")
    return _SECONDS_AFTER_A_FAILURE if stuck else None


async def _take_down(server: Server, seen: EnvironmentRecord, step: str) -> None:
    service = server.service(seen.owner)
    why = "its time is up" if step == "expire" else "the process that it belonged to has gone silent"
    try:
        async with service.turn(seen.name, step, timeout=0), service.writing(seen) as context:
            context.take_over()  # fenced: this fails if it has been extended since we read it
            context.journal.say("", "expired", why, "warning")
            await lifecycle.take_down(context)
    except UnavailableError:
        raise
    except BusyError:
        pass
    except EncampError as error:
        log.warning("cannot take down %s of %s: %s", seen.name, seen.owner, error)


async def _attempt(server: Server, request: Request, environment: EnvironmentRecord | None) -> bool:
    """False if another process has the environment for now."""
    begun = server.requests.begin(request, performing.snapshot(environment, server.clock()), server.clock())
    if begun is None:
        return False
    request, body = begun
    with server.relay.carrying(request) as attempt:
        try:
            status, outcome = await _conclude(server, attempt, body)
        except BusyError:
            return False
        if server.requests.finish(request, status, outcome, attempt.events, server.clock()):
            seconds = server.clock() - request.created
            metrics.OPERATIONS.labels(request.action, status).observe(seconds)
            fields = {"operation": request.id, "owner": request.owner, "environment": request.name}
            log.info("%s %s", request.action, status, extra={"fields": {**fields, "seconds": round(seconds, 3)}})
        return True


async def _conclude(server: Server, attempt: Attempt, body: bytes) -> tuple[str, dict[str, Any]]:
    request = attempt.request
    quota = server.quota(request.owner, request.name, reserves=True)
    service = server.service(request.owner, attempt.listen, quota.admit)
    try:
        if request.actor == SERVER:
            result = await _interruptibly(attempt, lambda: performing.begin_lease(service, request.name))
        else:
            change = performing.CHANGE.validate_json(body)
            result = await _interruptibly(attempt, lambda: performing.perform(server, service, request, change))
            undo = isinstance(change, bodies.Up) and change.undo_if_cancelled and (request.before or {})["new"]
            if result is None and undo and server.store.environment(request.owner, request.name):
                await service.down(request.name)
        if result is None and not attempt.cancelled:
            raise OperationError(f"{request.name} reached its end first, and is being taken down. Give it longer.")
    except (BusyError, UnavailableError):
        raise
    except Exception as error:
        if not isinstance(error, EncampError):
            log.exception("%s failed unexpectedly", request.action, extra={"fields": {"operation": request.id}})
            error = OperationError(f"unexpected {type(error).__name__}; the server's log has more on {request.id}")
        return FAILED, {"error": wire.Error.of(error).model_dump(mode="json")}
    if result is None:
        return CANCELLED, {}
    return SUCCEEDED, {"result": dataclasses.asdict(public(result))} if isinstance(result, Status) else {
        "report": result
    }


async def _interruptibly(attempt: Attempt, work: Callable[[], Coroutine[Any, Any, Outcome]]) -> Outcome | None:
    """None if it was interrupted. When this process itself is stopping, the operation stays for the next."""
    if attempt.request.cancelled:
        attempt.cancelled = True
        return None
    task = asyncio.create_task(work())
    attempt.interrupt = task.cancel
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        await cancel([task])
        raise
    return None if task.cancelled() else task.result()
