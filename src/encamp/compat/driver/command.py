"""A stored request as a command for the executor."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from encamp.compat.driver.base import SITE, Driver, Job, log, note
from encamp.compat.driver.wire import Code, Request, StepError
from encamp.engine.cloud import Clouds
from encamp.engine.context import Context, describe
from encamp.engine.guard import Consent
from encamp.errors import EncampError, OperationError
from encamp.model import Event
from encamp.playbooks.properties import Topology
from encamp.records import EnvironmentRecord
from encamp.service.command import Command, Stage
from encamp.service.executor import Change
from encamp.service.runtime import Runtime
from encamp.spec.catalog import Catalog
from encamp.store.driver_requests import DriverRequests
from encamp.store.store import Store
from encamp.text import span

OWNER = "(driver)"
_STEP_SECONDS = 2 * 3600.0


class RequestRuntime(Runtime):
    """What one request runs in. It has clouds of its own, since each request brings its own credentials."""

    def __init__(self, store: Store, name: str, driver: Driver, request: Request, folder: Path) -> None:
        clouds = Clouds(Catalog(folder, {SITE: driver.provider} if driver.provider else {}))
        super().__init__(listener=self._log_event, store=store, clouds=clouds)
        self.owner, self.lock_timeout = OWNER, 0.0
        self._name, self._request, self._folder, self._hide = name, request, folder, request.redactor()

    def stored_or_new(self, name: str) -> EnvironmentRecord:
        """A subject's environment, which is never stored: the request is the record of intent."""
        return EnvironmentRecord(name, name, OWNER)

    def job(self, context: Context, announce: Callable[[Topology], None] = lambda topology: None) -> Job:
        return Job(self._name, self._request, context, self._folder, self._log, announce)

    def _log(self, message: str) -> None:
        note(self._hide(message), self._name, self._request)

    def _log_event(self, event: Event) -> None:
        self._log(f"{event.resource} {event.status} {event.message}".strip())


@dataclass(frozen=True)
class RunStep(Command[dict[str, Any]]):
    """Carries out one stored request, and hands its result to `finish` while it still has the subject's lock."""

    action = "serve"
    touches = Stage.ANY

    name: str
    driver: Driver
    request: Request
    plan: Mapping[str, Any] | None  # None for a request from Kafka, which is stored unchecked
    announce: Callable[[Topology], None]
    finish: Callable[[dict[str, Any]], None]

    @property
    def destroys(self) -> Consent:
        return Consent(everything=self.request.step.lower() == "delete")

    async def perform(self, change: Change) -> dict[str, Any]:
        assert isinstance(change.runtime, RequestRuntime)
        stored = DriverRequests(change.runtime.store).get(self.name)
        if stored and stored.result:  # another process had the lock first
            return stored.result
        result = await self._result_of(change.runtime.job(change.context, self.announce))
        self.finish(result)
        return result

    async def _result_of(self, job: Job) -> dict[str, Any]:
        try:
            async with asyncio.timeout(_STEP_SECONDS):
                await asyncio.to_thread(self.request.check)
                await self.driver.perform(job, await self.driver.plan(job) if self.plan is None else self.plan)
            return job.outcome.result(job.id)
        except OperationError:  # the store is away, which is no fault of the step's
            raise
        except StepError as error:
            code, said = error.code, str(error)
        except TimeoutError:
            code, said = Code.INTERNAL, f"timed out after {span(_STEP_SECONDS)}"
        except Exception as error:
            if not isinstance(error, EncampError):
                log.exception("unexpected error", extra={"fields": {"requestId": job.id, **self.request.trace}})
            code, said = Code.INTERNAL, describe(error)
        finally:
            self.announce(job.outcome.topology)
        return job.outcome.failure(job.id, code, self.request.redactor()(said))
