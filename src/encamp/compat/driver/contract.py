"""What each of the three drivers does, and what it is given to do it with."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from encamp.compat.driver.wire import Outcome, Request
from encamp.playbooks.runner import Runner
from encamp.store.store import Store


@dataclass
class Job:
    """One request, while it is being checked or carried out."""

    id: str
    request: Request
    store: Store
    folder: Path  # private, and gone afterwards
    progress: Callable[[str], None]
    outcome: Outcome = field(default_factory=Outcome)
    announced: asyncio.Event = field(default_factory=asyncio.Event)  # the topology for the 202 is in `outcome`

    def runner(self, deadline: float = 0.0) -> Runner:
        """A caller's files are never the operator's own, so they always get the sandbox (rule 13)."""
        return Runner(self.folder, self.progress, sandboxed=True, hidden=[self.store.home], deadline=deadline)


class Driver(ABC):
    most_at_once: ClassVar[int] = 100
    announces: ClassVar[bool] = False  # the 202 waits for `Job.announced`

    @abstractmethod
    async def plan(self, job: Job) -> Mapping[str, Any]:
        """Raises InputError for all that is a 400, and changes nothing. What it returns is stored, as JSON."""

    @abstractmethod
    async def perform(self, job: Job, plan: Mapping[str, Any]) -> None:
        """Fills in `job.outcome`, or raises StepError. It must be safe to repeat, as it is after a kill."""

    async def find(self, job: Job) -> Mapping[str, Any] | None:
        return None

    def subject(self, request: Request) -> str | None:
        """Requests with one subject are carried out in turn."""
        return None
