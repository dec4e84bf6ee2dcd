"""`encamp worker`: works on whichever environments Temporal hands it."""

from __future__ import annotations

import asyncio
import math
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from datetime import timedelta
from typing import TypeVar

from temporalio import activity
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError
from temporalio.worker import Worker

from encamp.engine.pacing import cancel, cancel_once
from encamp.errors import EncampError
from encamp.server.runner import run_pending
from encamp.server.scale_out import watchdog
from encamp.server.scale_out.scanning import Scanner
from encamp.server.scale_out.scheduler import TemporalError, TemporalScheduler
from encamp.server.scale_out.workflow import DRIVE, HEARTBEAT_TIMEOUT, EnvironmentWorkflow, Name
from encamp.server.server import Server, log
from encamp.store.database import UnavailableError
from encamp.store.postgres import Postgres

T = TypeVar("T")

_SECONDS_TO_WAIT_AT_START = 15.0
_SECONDS_BETWEEN_TRIES = 1.0
_LONGEST_SLEEP = 3600.0


class Activity:
    """Runs an environment's pending work. The process owns that, so trouble with Temporal interrupts nothing."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._running: set[asyncio.Task[float | None]] = set()
        self._stopping = False

    @activity.defn(name=DRIVE)
    async def drive(self, environment: Name) -> float | None:
        if self._stopping:
            raise ApplicationError("the worker is stopping")
        abandoned = asyncio.Event()
        task = asyncio.create_task(self._alone(environment, abandoned))
        self._running.add(task)
        task.add_done_callback(lambda _: self._ended(task, environment))
        try:
            while not task.done():
                await asyncio.wait([task], timeout=HEARTBEAT_TIMEOUT.total_seconds() / 5)
                if not task.done():
                    activity.heartbeat()
        finally:
            abandoned.set()
        if task.cancelled():
            raise ApplicationError("the worker is stopping")
        error = task.exception()
        if error:
            # Only its type: its words could hold a secret, and are in the log.
            raise ApplicationError("see the worker's log", type=type(error).__name__)
        return task.result()

    async def _alone(self, environment: Name, abandoned: asyncio.Event) -> float | None:
        """Runs the pending work under a lock, because Temporal may start an attempt while the last is still alive."""
        store, owner, name = self._server.store, environment.owner, environment.name
        lock = store.lock(owner, name, "driver")
        while not lock.acquire("encamp worker"):
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
            if abandoned.is_set():
                return None
        try:
            when = await run_pending(self._server, owner, name)
            stored = None if when else store.environment(owner, name)
        finally:
            lock.release()
        # A live environment always has a workflow, so that the scanner can tell when one is missing.
        latest = self._server.clock() + _LONGEST_SLEEP
        return min(when or latest, latest) if when or (stored and stored.status != "down") else None

    def _ended(self, task: asyncio.Task[float | None], environment: Name) -> None:
        self._running.discard(task)
        error = None if task.cancelled() else task.exception()
        if error:
            unexpected = None if isinstance(error, EncampError) else error
            log.warning("cannot work on %s of %s: %s", environment.name, environment.owner, error, exc_info=unexpected)

    async def aclose(self) -> None:
        """Stops all work. Unfinished operations stay in the store, and their locks are free at once."""
        self._stopping = True
        await cancel(list(self._running))


async def work(open_server: Callable[[], Server], address: str, *, concurrency: int, takeover: float) -> None:
    """Works until SIGTERM or SIGINT."""
    working = asyncio.create_task(_work(open_server, address, concurrency, takeover))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, cancel_once, working)
    with suppress(asyncio.CancelledError):
        await working
    log.info("worker stopped")


async def _work(open_server: Callable[[], Server], address: str, concurrency: int, takeover: float) -> None:
    # At first a failure is more likely a wrong address. After a restart, it is what caused the restart.
    deadline = math.inf if watchdog.tidy_after_restart() else time.monotonic() + _SECONDS_TO_WAIT_AT_START
    server = await _once_reachable(lambda: asyncio.to_thread(open_server), deadline)
    store = server.store
    async with aclosing(server), TemporalScheduler(address, store) as scheduler:
        await _once_reachable(lambda: _check_namespace(scheduler), deadline)
        guards = []
        if isinstance(store.database, Postgres):  # on SQLite the kernel keeps the locks, and they never lapse
            store.database.locks.seconds = takeover
            guards.append(asyncio.create_task(watchdog.watch(store.database.locks)))
        runner = Activity(server)
        scanning = asyncio.create_task(Scanner(server, scheduler).run())
        polling = asyncio.create_task(_poll(scheduler, runner, concurrency))
        log.info("worker started", extra={"fields": {"temporal": address, "queue": scheduler.queue}})
        try:
            done, _ = await asyncio.wait([scanning, polling, *guards], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()  # none of them ends but by a fault
        finally:
            await cancel([scanning])
            await runner.aclose()
            await cancel(guards)
            polling.cancel()
            await asyncio.wait([polling], timeout=5.0)  # it tells Temporal, which may be away


async def _poll(scheduler: TemporalScheduler, runner: Activity, concurrency: int) -> None:
    while True:
        worker = Worker(
            await scheduler.client(),
            task_queue=scheduler.queue,
            workflows=[EnvironmentWorkflow],
            activities=[runner.drive],
            max_concurrent_activities=concurrency,
            debug_mode=True,  # or a busy machine is taken for a deadlocked workflow
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),  # what a dead worker costs a timer
            default_heartbeat_throttle_interval=HEARTBEAT_TIMEOUT / 5,
            max_heartbeat_throttle_interval=HEARTBEAT_TIMEOUT / 5,
        )
        try:
            await worker.run()
        except RuntimeError as error:  # such as a namespace that has gone with the history
            log.warning("%s", scheduler.explain(error.__cause__ or error))
        await _once_reachable(lambda: _check_namespace(scheduler), math.inf)


async def _check_namespace(scheduler: TemporalScheduler) -> None:
    client = await scheduler.client()
    try:
        request = DescribeNamespaceRequest(namespace=client.namespace)
        await client.workflow_service.describe_namespace(request, timeout=timedelta(seconds=10))
    except RPCError as error:
        raise scheduler.explain(error) from None


async def _once_reachable(attempt: Callable[[], Awaitable[T]], deadline: float) -> T:
    said = None
    while True:
        try:
            return await attempt()
        except (UnavailableError, TemporalError) as error:
            if time.monotonic() > deadline:
                raise
            if said != str(error):
                log.warning("waiting: %s", error)
                said = str(error)
        await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
