"""A deployment location as a cloud of the engine's."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Generic, TypeVar, cast

from encamp.compat.driver.base import SITE, Job
from encamp.compat.driver.wire import Code, StepError
from encamp.engine.pacing import UnhealthyError
from encamp.errors import InputError, NoCapacityError, ProviderError
from encamp.provider import Label, Provider, digest
from encamp.records import Record

P = TypeVar("P", bound=Provider)
T = TypeVar("T")

# No state has this id, and nothing here has an expiry, so no `gc` takes what the orchestrator owns for an orphan.
_STORE = "resource-driver"
_ASKING_SECONDS = 5.0


class Location(Generic[P]):
    """The job's one site: its driver's provider, with these options."""

    def __init__(self, job: Job, options: Mapping[str, Any]) -> None:
        self.context = job.context
        self.context.environment.sites[SITE] = {"name": SITE, "type": SITE, "options": dict(options)}
        self.cloud = self.context.cloud(SITE)
        self.provider = cast(P, self.cloud.provider)
        self.labels = {Label.STORE: _STORE, Label.ID: self.context.environment.id}

    def record(self, key: str, kind: str, spec: Mapping[str, Any], name: str = "", found: str | None = None) -> Record:
        """A record in memory. Its token comes from the caller's ids, so a repeated create finds its result."""
        token = f"d{digest([self.context.environment.id, key])[:7]}"
        labels = {**self.labels, Label.TOKEN: token}
        record = Record(key, kind, SITE, token, id=found, name=name, labels=labels, spec=dict(spec))
        self.context.journal.save(record)
        return record

    async def ask(self, call: Callable[[], Awaitable[T]]) -> T:
        """Makes a call for a caller who is waiting. A location that does not answer soon is a bad request."""
        try:
            return await self.cloud.call(call, patience=_ASKING_SECONDS)
        except ProviderError as error:
            raise InputError(f"the deployment location refuses or does not answer: {error}") from error


@contextmanager
def failing_as(code: Code) -> Iterator[None]:
    """Turns a cloud's failure into the step's."""
    try:
        yield
    except (ProviderError, UnhealthyError) as error:
        raise StepError(Code.NO_CAPACITY if isinstance(error, NoCapacityError) else code, error) from error
