"""A deployment location as a cloud of the reconciler's.

The stored operation is the record of intent, and names are derived from the caller's ids, so a repeated create
finds its result. These records therefore live in memory only.
"""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Generic, TypeVar

from encamp.compat.driver.contract import Job
from encamp.compat.driver.wire import Code, StepError
from encamp.engine.cloud import Clouds
from encamp.engine.context import Context
from encamp.engine.journal import Journal
from encamp.engine.pacing import UnhealthyError
from encamp.errors import InputError, NoCapacityError, ProviderError
from encamp.model import Event, Label
from encamp.provider import Provider
from encamp.records import EnvironmentRecord, Record
from encamp.service.actors import actor_for
from encamp.spec.catalog import Catalog
from encamp.text import digest

P = TypeVar("P", bound=Provider)
T = TypeVar("T")

SITE = "location"
# No state has this id, and nothing here has an expiry, so no `gc` takes what the orchestrator owns for an orphan.
_STORE = "resource-driver"
_ASKING_SECONDS = 5.0


class Place(Generic[P]):
    def __init__(self, context: Context) -> None:
        self.context, self.cloud = context, context.cloud(SITE)
        self.provider: P = self.cloud.provider  # type: ignore[assignment]
        self.labels = {Label.STORE: _STORE, Label.ID: context.environment.id}

    def record(self, key: str, kind: str, spec: Mapping[str, Any], name: str = "", found: str | None = None) -> Record:
        token = f"d{digest([self.context.environment.id, key])[:7]}"
        labels = {**self.labels, Label.TOKEN: token}
        record = Record(key, kind, SITE, token, id=found, name=name, labels=labels, spec=dict(spec))
        self.context.journal.save(record)
        return record

    async def ask(self, call: Callable[[], Awaitable[T]]) -> T:
        """For a caller who is waiting: a location that does not answer soon is a bad request."""
        try:
            return await self.cloud.call(call, patience=_ASKING_SECONDS)
        except ProviderError as error:
            raise InputError(f"the deployment location refuses or does not answer: {error}") from error


@asynccontextmanager
async def reaching(job: Job, provider: type[P], options: Mapping[str, Any], subject: str) -> AsyncIterator[Place[P]]:
    def listener(event: Event) -> None:
        job.progress(f"{event.resource} {event.status} {event.message}".strip())

    environment = EnvironmentRecord(subject, subject, _STORE)
    environment.sites[SITE] = {"name": SITE, "type": SITE, "options": dict(options)}
    clouds = Clouds(Catalog(job.folder, {SITE: provider}))
    try:
        yield Place(Context(Journal(job.store, environment, time.time, listener), clouds, actor_for))
    finally:
        await clouds.close()


@contextmanager
def failing_as(code: Code) -> Iterator[None]:
    try:
        yield
    except (ProviderError, UnhealthyError) as error:
        raise StepError(Code.NO_CAPACITY if isinstance(error, NoCapacityError) else code, error) from error
