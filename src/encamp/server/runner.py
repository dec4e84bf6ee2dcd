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
from encamp.server.relay import OUTLAST_EXPIRY, Attempt
from encamp.server.server import SERVER, Server, log, log_warning
from encamp.server.views import failure, public
from encamp.service import executor
from encamp.service.commands.spare import Claim
from encamp.service.commands.up import Up
from encamp.service.due import Abandon, BeginLease, Expire, Timed, due, next_due
from encamp.service.executor import Before
from encamp.service.report import Status
from encamp.store.database import UnavailableError
from encamp.store.queue import CANCELLED, FAILED, RUNNING, SUCCEEDED, QueuedOperation
from encamp.text import counted

_SECONDS_WHILE_HELD = 1.0
_SECONDS_AFTER_A_FAILURE = 30.0
_SECONDS_TO_KEEP_A_CLUSTER = 3600.0  # its client, after the last use


async def run_pending(server: Server, owner: str, name: str) -> float | None:
    """Runs the unfinished operations and whatever is due. An environment's end goes ahead of its queue.

    Returns when it is next needed, in epoch seconds, or None if only a new operation can give it work.
    Raises if the database is away, and is then to be called again.
    """
    while True:
        environment = server.store.environment(owner, name)
        tether = server.tethers.until(owner, name)
        operation = server.queue.next_for(owner, name)
        if operation and environment and operation.status != RUNNING:
            operation = await _after_any_end(server, environment, tether, operation)
            if operation is None:
                continue
        if operation:
            if not await _attempt(server, operation, environment):
                return server.clock() + _SECONDS_WHILE_HELD
            continue
        _settle_usage(server, owner, name, environment)
        if environment is None or environment.status == "down":
            await server.clouds.close_unused(_SECONDS_TO_KEEP_A_CLUSTER)
            return server.tethers.drop_if_lapsed(owner, name, server.clock())  # till then, the name is its run's
        command = due(environment, server.clock(), tether)
        if command is None:
            return next_due(environment, tether)
        if isinstance(command, BeginLease):
            again = _queue_start(server, environment)
        else:
            again = await _run_due(server, environment, command)
        if again:
            return again


def _settle_usage(server: Server, owner: str, name: str, environment: EnvironmentRecord | None) -> None:
    """Counts what an environment really has against its owner's limits."""
    if environment is None or environment.status == "down":
        server.usage.settle(owner, name, None)
    elif environment.status != SCHEDULED and not environment.image:  # which keeps what it was admitted with
        machines = (each for each in server.store.records(environment.id).values() if each.kind == "machine")
        server.usage.settle(owner, name, sum(is_counted(server.offer, each.site) for each in machines))


async def _after_any_end(
    server: Server, environment: EnvironmentRecord, tether: float | None, oldest: QueuedOperation
) -> QueuedOperation | None:
    """Sees to an end that has come. Returns the operation to run now, or None if the store is to be read again."""
    now = server.clock()
    command = due(environment, now, tether)
    if not isinstance(command, Expire):
        return oldest
    end = (tether if isinstance(command, Abandon) else environment.expires) or now
    earlier = [each for each in server.queue.unfinished_of(environment.owner, environment.name) if each.created <= end]
    in_time = next((each for each in earlier if each.action in OUTLAST_EXPIRY), None)
    if in_time:  # an `extend` that was asked for before the end is owed its chance
        return in_time
    if earlier:
        server.queue.fail(earlier, failure(_ended_first(environment.name)), now)
    if await _run_due(server, environment, command) is None:
        return None
    # A teardown that keeps failing must not keep out the `down` or `up` that would mend it.
    return None if earlier else oldest


def _ended_first(name: str) -> OperationError:
    return OperationError(f"{name} reached its end first, and is being taken down. Give it longer.")


def _queue_start(server: Server, lease: EnvironmentRecord) -> float | None:
    """Queues a lease's start, so that a client can follow it and the end can cut it short.

    If one has just been tried, it returns when to try again.
    """
    owner, name, now = lease.owner, lease.name, server.clock()
    for last in server.queue.page(owner, name, 1):
        if last.actor == SERVER and (last.finished or 0) + _SECONDS_AFTER_A_FAILURE > now:
            return min(now + _SECONDS_AFTER_A_FAILURE, lease.expires or 0)
    operation = QueuedOperation(new_id(16), owner, name, BeginLease.action, SERVER, now)
    server.queue.add(operation, b"", lambda connection, waiting: None)
    server.note(BeginLease.audited_as, owner, name, "accepted")
    return None


async def _run_due(server: Server, environment: EnvironmentRecord, command: Timed) -> float | None:
    """Runs a command that is due. If that did not work, it returns when to try again."""
    owner, name = environment.owner, environment.name
    try:
        status = await executor.execute_if_unchanged(server.service(owner, log_warning), environment, command)
    except UnavailableError:
        raise
    except BusyError:
        return server.clock() + _SECONDS_WHILE_HELD
    except EncampError as error:
        log.warning("cannot %s %s of %s: %s", command.action, name, owner, error)
        if environment.status != "failed":  # only the first of its failures goes on the trail
            server.note(command.audited_as, owner, name, "failed")
        return server.clock() + _SECONDS_AFTER_A_FAILURE
    was_extended = isinstance(command, Expire) and status.status != "down"  # the cloud had a later end
    server.note(command.audited_as, owner, name, "extended" if was_extended else "done")
    return None


async def _attempt(server: Server, operation: QueuedOperation, environment: EnvironmentRecord | None) -> bool:
    """Runs an operation, and stores its outcome. Returns False if another process has the environment for now."""
    if operation.attempt and server.store.lock(operation.owner, operation.name).holder():
        return False  # an earlier attempt may be alive, and waiting for it is no attempt
    before = Before.of(environment, server.clock())
    begun = server.queue.begin(operation, dataclasses.asdict(before), server.clock())
    if begun is None:
        return False
    operation, body = begun
    with server.relay.carrying(operation) as attempt:
        try:
            status, outcome = await _outcome_of(server, attempt, body)
        except BusyError:
            return False
        if status == SUCCEEDED:  # its caller may use the room as soon as it hears of the end
            owner, name = operation.owner, operation.name
            _settle_usage(server, owner, name, server.store.environment(owner, name))
        if server.queue.finish(operation, status, outcome, attempt.events, server.clock()):
            seconds = server.clock() - operation.created
            metrics.OPERATIONS.labels(operation.action, status).observe(seconds)
            fields = {"operation": operation.id, "owner": operation.owner, "environment": operation.name}
            log.info("%s %s", operation.action, status, extra={"fields": {**fields, "seconds": round(seconds, 3)}})
        return True


async def _outcome_of(server: Server, attempt: Attempt, body: bytes) -> tuple[str, dict[str, Any]]:
    """Returns the operation's last status, and the fields that go with it."""
    operation, most = attempt.operation, server.settings.capacity.attempts
    if operation.attempt > most:  # it may be what keeps killing the server
        given_up = f"this was begun {counted(most, 'time')} and cut short each time, so the server has given it up"
        return FAILED, failure(OperationError(f"{given_up}; `encamp status` shows how far it got"))
    try:
        result = await _execute(server, attempt, body)
    except (BusyError, UnavailableError):
        raise
    except EncampError as error:
        return FAILED, failure(error)
    except Exception as error:
        log.exception("%s failed unexpectedly", operation.action, extra={"fields": {"operation": operation.id}})
        bug = OperationError(f"unexpected {type(error).__name__}; the server's log has more on {operation.id}")
        return FAILED, failure(bug)
    if result is None:
        return CANCELLED, {}
    if isinstance(result, Status):
        return SUCCEEDED, {"result": dataclasses.asdict(public(result))}
    return SUCCEEDED, {"report": result}


async def _execute(server: Server, attempt: Attempt, stored: bytes) -> Any:
    """Returns the command's result, or None if its caller has cancelled it.

    When this process itself is stopping, the operation stays as it is for the next.
    """
    operation = attempt.operation
    owner, name, before = operation.owner, operation.name, Before(**operation.before or {})
    service = server.service(owner, attempt.listen, server.quota(owner, name, reserves=True).admit)
    body = (
        None if operation.action == BeginLease.action else bodies.BODIES[operation.action].model_validate_json(stored)
    )
    command = bodies.command_of(body) if body else BeginLease()  # as yet without its project
    if isinstance(command, Up) and before.new and not command.tethered:
        server.tethers.set(owner, name, None)  # or it would inherit the tether of an earlier one of its name

    async def perform() -> Any:
        if not isinstance(body, bodies.Upload):
            return await executor.execute(service, name, command, queued=before)
        async with uploads.unpacked(server, owner, body, patient=True) as source:
            whole = bodies.command_of(body, project=uploads.project_of(server, owner, name, body, source))
            result = await executor.execute(service, name, whole, queued=before)
        if isinstance(command, Claim):  # not before, as it may have been another job's
            server.tethers.set(owner, name, server.clock() + server.settings.tether_timeout)
        return result

    if not operation.cancelled:
        task = asyncio.create_task(perform())  # with the wait for room, so that it can be interrupted too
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
    if not (operation.cancelled or attempt.cancelled):
        raise _ended_first(name)
    return None
