"""One environment's alarm clock. Its history holds a name and some times, and can be made again from the store.

Running workflows are replayed through this code after an upgrade, so a change in what it does needs
`workflow.patched`.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

WORKFLOW, DRIVE, WAKE = "environment", "drive", "wake"

HEARTBEAT_TIMEOUT = timedelta(seconds=10)
_RETRIES = RetryPolicy(initial_interval=timedelta(seconds=0.5), maximum_interval=timedelta(seconds=5))
_SHORTEST_SLEEP = 0.1  # Temporal's clock may be ahead of the workers'
_ROUNDS_PER_HISTORY = 50


@dataclass(frozen=True)
class Name:
    owner: str
    name: str


@workflow.defn(name=WORKFLOW, sandboxed=False)
class EnvironmentWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, environment: Name) -> None:
        for _ in range(_ROUNDS_PER_HISTORY):
            self._woken = False
            when = await workflow.execute_activity(
                DRIVE,
                environment,
                start_to_close_timeout=timedelta(days=30),  # the reconciler has its own deadlines
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=_RETRIES,
            )
            if self._woken:
                continue
            if when is None:
                return
            with suppress(TimeoutError):
                await workflow.wait_condition(lambda: self._woken, timeout=max(when - workflow.time(), _SHORTEST_SLEEP))
        workflow.continue_as_new(environment)  # which drives first, so no wake is lost
