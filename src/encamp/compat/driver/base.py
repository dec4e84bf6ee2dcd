"""What each of the three drivers does, and what it is given to do it with."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from encamp.compat.driver.wire import Outcome, Request
from encamp.engine.context import Context
from encamp.playbooks.properties import Topology
from encamp.playbooks.runner import Runner
from encamp.provider import Provider

SITE = "location"  # the name and type of a request's one provider

log = logging.getLogger("encamp.driver")


def note(message: str, name: str, request: Request, **fields: Any) -> None:
    """Logs a line with the request's id, tenant and trace."""
    tenant = {"tenantId": request.tenant} if request.tenant else {}
    log.info(message, extra={"fields": {"requestId": name, **request.trace, **tenant, **fields}})


@dataclass
class Job:
    """One request, while it is being checked or carried out."""

    id: str
    request: Request
    context: Context
    folder: Path  # private, and gone afterwards
    progress: Callable[[str], None]
    announce: Callable[[Topology], None]  # gives a caller who is waiting the topology for its 202
    outcome: Outcome = field(default_factory=Outcome)

    def runner(self, deadline: float = 0.0) -> Runner:
        """A playbook runner, always in the sandbox: a caller's files are never the operator's own (rule 13)."""
        hidden, limits = [self.context.journal.store.home], self.context.clouds.catalog.restrictions.sandbox
        return Runner(self.folder, self.progress, sandboxed=True, hidden=hidden, deadline=deadline, limits=limits)


class Driver(ABC):
    most_at_once: ClassVar[int] = 100
    announces: ClassVar[bool] = False  # the 202 waits for `Job.announce`
    provider: ClassVar[type[Provider] | None] = None  # what reaches a deployment location

    @abstractmethod
    async def plan(self, job: Job) -> Mapping[str, Any]:
        """Checks a request and says what to do, as JSON. It changes nothing, and raises InputError for a 400."""

    @abstractmethod
    async def perform(self, job: Job, plan: Mapping[str, Any]) -> None:
        """Fills in `job.outcome`, or raises StepError. It must be safe to repeat, as it is after a kill."""

    async def find(self, job: Job) -> Mapping[str, Any] | None:
        return None

    def subject(self, request: Request) -> str | None:
        """What a request changes, if others may change it too. Those with one subject are carried out in turn."""
        return None
