"""Does an environment's work on a server. It goes by the store alone, so it is safe to kill and repeat."""

from __future__ import annotations

import asyncio
import dataclasses
from typing import Any

from encamp.engine.pacing import cancel
from encamp.errors import BusyError, EncampError, OperationError
from encamp.model import new_id
from encamp.pool.model import SCHEDULED
from encamp.records import EnvironmentRecord
from encamp.server import bodies, metrics, uploads
from encamp.server.policy import is_counted
from encamp.server.relay import Attempt
from encamp.server.server import SERVER, Server, log, log_warning
from encamp.server.views import public
from encamp.service import executor, wire
from encamp.service.command import Command
from encamp.service.commands.up import Up
from encamp.service.due import BeginLease, Timed, due, next_due
from encamp.service.executor import Before
from encamp.service.report import Status
from encamp.store.database import UnavailableError
from encamp.store.queue import CANCELLED, FAILED, SUCCEEDED, Request

_SECONDS_WHILE_HELD = 1.0
_SECONDS_AFTER_A_FAILURE = 30.0


async def run_pending(server: Server, owner: str, name: str) -> float | None:
    """Runs the unfinished operations, and then whatever is due.

    Returns when it is next needed, in epoch seconds, or None if only a new operation can give it work.
    Raises if the database is away, and is then to be called again.
    """
    while True:
        environment = server.store.environment(owner, name)
        request = server.requests.next_for(owner, name)
        if request:
            if not await _attempt(server, request, environment):
                return server.clock() + _SECONDS_WHILE_HELD
            continue
        tether = server.tethers.until(owner, name)
        if environment is None or environment.status == "down":
            server.usage.settle(owner, name, None)
            if tether:
                server.tethers.set(owner, name, None)
            return None
        if environment.status != SCHEDULED:  # which keeps what it was admitted with
            machines = (each for each in server.store.records(environment.id).values() if each.kind == "machine")
            server.usage.settle(owner, name, sum(is_counted(server.offer, each.site) for each in machines))
        command = due(environment, server.clock(), tether)
        if command is None:
            return next_due(environment, tether)
        if isinstance(command, BeginLease):
            again = _queue_start(server, environment)
        else:
            again = await _run_due(server, environment, command)
        if again:
            return again


def _queue_start(server: Server, lease: EnvironmentRecord) -> float | None:
    """Queues a lease's start, so that a client can follow it and the end can cut it short.

    If one has just been tried, it returns when to try again.
    """
    owner, name, now = lease.owner, lease.name, server.clock()
    for last in server.requests.page(1, owner=owner, name=name):
        if last.actor == SERVER and (last.finished or 0) + _SECONDS_AFTER_A_FAILURE > now:
            return min(now + _SECONDS_AFTER_A_FAILURE, lease.expires or 0)
    request = Request(id=new_id(16), owner=owner, name=name, action=BeginLease.action, actor=SERVER, created=now)
    server.requests.add(request, b"", lambda connection, waiting: None)
    server.note(BeginLease.audited_as, owner, name, "accepted")
    return None


async def _run_due(server: Server, environment: EnvironmentRecord, command: Timed) -> float | None:
    """Runs a command that is due. If that did not work, it returns when to try again."""
    owner, name = environment.owner, environment.name
    try:
        await executor.execute_if_unchanged(server.service(owner, log_warning), environment, command)
    except UnavailableError:
        raise
    except BusyError:
        return server.clock() + _SECONDS_WHILE_HELD
    except EncampError as error:
        log.warning("cannot %s %s of %s: %s", command.action, name, owner, error)
        if environment.status != "failed":  # only the first of its failures goes on the trail
            server.note(command.audited_as, owner, name, "failed")
        return server.clock() + _SECONDS_AFTER_A_FAILURE
    server.note(command.audited_as, owner, name)
    return None


async def _attempt(server: Server, request: Request, environment: EnvironmentRecord | None) -> bool:
    """Runs an operation, and stores its outcome. Returns False if another process has the environment for now."""
    before = Before.of(environment, server.clock())
    begun = server.requests.begin(request, dataclasses.asdict(before), server.clock())
    if begun is None:
        return False
    request, body = begun
    with server.relay.carrying(request) as attempt:
        try:
            status, outcome = await _outcome_of(server, attempt, body)
        except BusyError:
            return False
        if server.requests.finish(request, status, outcome, attempt.events, server.clock()):
            seconds = server.clock() - request.created
            metrics.OPERATIONS.labels(request.action, status).observe(seconds)
            fields = {"operation": request.id, "owner": request.owner, "environment": request.name}
            log.info("%s %s", request.action, status, extra={"fields": {**fields, "seconds": round(seconds, 3)}})
        return True


async def _outcome_of(server: Server, attempt: Attempt, body: bytes) -> tuple[str, dict[str, Any]]:
    """Returns the operation's last status, and the fields that go with it."""
    request = attempt.request
    try:
        result = await _execute(server, attempt, body)
    except (BusyError, UnavailableError):
        raise
    except EncampError as error:
        return FAILED, {"error": wire.Error.of(error).model_dump(mode="json")}
    except Exception as error:
        log.exception("%s failed unexpectedly", request.action, extra={"fields": {"operation": request.id}})
        bug = OperationError(f"unexpected {type(error).__name__}; the server's log has more on {request.id}")
        return FAILED, {"error": wire.Error.of(bug).model_dump(mode="json")}
    if result is None:
        return CANCELLED, {}
    if isinstance(result, Status):
        return SUCCEEDED, {"result": dataclasses.asdict(public(result))}
    return SUCCEEDED, {"report": result}


async def _execute(server: Server, attempt: Attempt, body: bytes) -> Any:
    """Returns the command's result, or None if its caller has cancelled it.

    When this process itself is stopping, the operation stays as it is for the next.
    """
    request = attempt.request
    owner, name, before = request.owner, request.name, Before(**request.before or {})
    service = server.service(owner, attempt.listen, server.quota(owner, name, reserves=True).admit)
    command = await _command_of(server, request, body)
    if isinstance(command, Up) and before.new and not command.tethered:
        server.tethers.set(owner, name, None)  # or it would inherit the tether of an earlier one of its name
    if not request.cancelled:
        task = asyncio.create_task(executor.execute(service, name, command, queued=before))
        attempt.interrupt_with(task.cancel)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            await cancel([task])
            raise
        if not task.cancelled():
            return task.result()
    undo = command.undo(before)
    if undo and service.known(name):
        await service.execute(name, undo)
    if not (request.cancelled or attempt.cancelled):
        raise OperationError(f"{name} reached its end first, and is being taken down. Give it longer.")
    return None


async def _command_of(server: Server, request: Request, stored: bytes) -> Command[Any]:
    if request.action == BeginLease.action:
        return BeginLease()
    body = bodies.BODIES[request.action].model_validate_json(stored)
    if not isinstance(body, bodies.Upload):
        return bodies.command_of(body)
    project = await asyncio.to_thread(uploads.project_of, server, request.owner, request.name, body)
    return bodies.command_of(body, project=project)
