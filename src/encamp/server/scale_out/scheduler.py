"""Reaches Temporal, and wakes an environment's workflow, starting it if there is none."""

from __future__ import annotations

import asyncio
import functools
import logging
import re
from datetime import timedelta
from typing import Any, Self

from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter
from temporalio.service import RPCError

from encamp.engine.pacing import cancel
from encamp.errors import InputError, OperationError
from encamp.server.scale_out.workflow import WAKE, WORKFLOW, Name
from encamp.server.server import log
from encamp.store.store import Store

_TIMEOUT = timedelta(seconds=10)
_CALLS_AT_ONCE = 16


class TemporalError(OperationError):
    """Temporal is away, or refuses."""


@functools.cache
def _runtime() -> Runtime:
    """Sends Temporal's logs to ours. Left alone, it would print lines that are not JSON, and one for each retry."""
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)  # the worker logs its own failures
    forwarded = LoggingConfig(TelemetryFilter("ERROR", "ERROR"), LogForwardingConfig(logging.getLogger("temporalio")))
    return Runtime(telemetry=TelemetryConfig(logging=forwarded))


class TemporalScheduler:
    """Leaves the work to Temporal's workers. A wake that gets lost only costs time: the workers also scan the store."""

    def __init__(self, address: str, store: Store) -> None:
        match = re.fullmatch(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):([0-9]{1,5})", address)
        if not match or int(match[2]) > 65535:
            raise InputError(f"--temporal takes HOST:PORT, such as localhost:7233, and not {address!r}")
        self.address = address
        self.queue = f"encamp-{store.id}"  # so that several states can share a namespace
        self._client: Client | None = None
        self._connecting = asyncio.Lock()
        self._slots = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._waiting: set[Name] = set()
        self._sending: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await cancel(self._sending)

    async def client(self) -> Client:
        """Connects on first use. The namespace, TLS and API key come from Temporal's own TEMPORAL_* variables."""
        async with self._connecting:
            if self._client is None:
                try:
                    settings: dict[str, Any] = dict(ClientConfig.load_client_connect_config(disable_file=True))
                    settings["target_host"], settings["runtime"] = self.address, _runtime()
                    async with asyncio.timeout(_TIMEOUT.total_seconds()):
                        self._client = await Client.connect(**settings)
                except (RuntimeError, OSError, ValueError) as error:
                    raise self.explain(error) from None
            return self._client

    def explain(self, error: BaseException) -> TemporalError:
        words = "the connection was refused" if "ConnectionRefused" in str(error) else str(error) or "no answer"
        return TemporalError(f"cannot use Temporal at {self.address}: {words}. Check that it is running there")

    async def wake(self, owner: str, name: str) -> None:
        environment = Name(owner, name)
        if environment not in self._waiting:
            self._waiting.add(environment)
            task = asyncio.create_task(self._try(environment))
            self._sending.add(task)
            task.add_done_callback(self._sending.discard)

    async def _try(self, environment: Name) -> None:
        try:
            await self.send(environment)
        except TemporalError as error:
            log.warning("%s of %s must wait: %s", environment.name, environment.owner, error)

    async def send(self, environment: Name, *, only_if_missing: bool = False) -> bool:
        """Signals the workflow, and starts it if there is none. Returns False if there was nothing to do."""
        async with self._slots:
            self._waiting.discard(environment)
            try:
                await (await self.client()).start_workflow(
                    WORKFLOW,
                    environment,
                    id=self.workflow_id(environment),
                    task_queue=self.queue,
                    start_signal=None if only_if_missing else WAKE,
                    rpc_timeout=_TIMEOUT,
                )
            except WorkflowAlreadyStartedError:
                return False
            except RPCError as error:
                raise self.explain(error) from None
            return True

    def workflow_id(self, environment: Name) -> str:
        return f"{self.queue}/{environment.owner}/{environment.name}"

    async def running(self) -> set[str]:
        """The ids of this state's workflows. It may lag."""
        query = f"TaskQueue = '{self.queue}' AND ExecutionStatus = 'Running'"
        try:
            return {each.id async for each in (await self.client()).list_workflows(query, rpc_timeout=_TIMEOUT)}
        except RPCError as error:
            raise self.explain(error) from None
