"""Notices what has changed behind Encamp's back, with one listing per cloud and kind for all environments."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from encamp.engine.cloud import Cloud
from encamp.engine.context import Context
from encamp.engine.pacing import give_way
from encamp.engine.watcher import Listing
from encamp.errors import BusyError, ProviderError
from encamp.model import Label
from encamp.records import EnvironmentRecord, RecordState
from encamp.server import metrics
from encamp.server.server import Server, log
from encamp.service import executor
from encamp.service.command import Command, Stage
from encamp.service.executor import Change
from encamp.service.report import Status
from encamp.service.status import note_interruption, observed_status

_AT_REST = (RecordState.READY, RecordState.STOPPED)


def recall(context: Context, drift: Mapping[str, Any] | None, *, at_work: bool) -> None:
    """Lays what was last noticed over the records in memory."""
    environment = context.environment
    if drift:
        environment.status, environment.message = "degraded", drift["message"]
        for key, state in drift["states"].items():
            context.records[key].state = state
    elif not at_work:
        note_interruption(environment)


async def notice(server: Server) -> None:
    """Compares every environment with shared listings, and looks closely at those that differ. It mends nothing."""
    listings: dict[tuple[Cloud, str], Listing | None] = {}
    suspects = []
    for key, (_, _, status) in server.store.epochs().items():
        environment = server.store.environment(*key) if status in _AT_REST else None
        if environment:
            context = server.service(environment.owner).reading(environment)
            if await _seems_off(context, listings) or server.drift.last_seen(environment):
                suspects.append(environment)
            await give_way()
    await asyncio.gather(*(_look(server, environment) for environment in suspects))


async def _seems_off(context: Context, listings: dict[tuple[Cloud, str], Listing | None]) -> bool:
    for record in [each for each in context.records.values() if each.is_ours]:
        if record.state not in _AT_REST or context.environment.sites[record.site or ""].get("made_by"):
            continue
        key = (context.cloud(record.site), record.kind)
        if key not in listings:
            listings[key] = None
            try:
                listings[key] = await key[0].watchers[record.kind].look({Label.STORE: context.journal.store.id})
            except ProviderError as error:
                log.warning("cannot look for drift: %s", context.journal.hide(str(error)))
        listing = listings[key]
        if listing and not any(each.phase == record.state for each in listing.matching({}, record.token)):
            return True
    return False


async def _look(server: Server, seen: EnvironmentRecord) -> None:
    """Asks the cloud about one environment, and notes any difference that is new."""
    service = server.service(seen.owner)
    context = service.reading(copy.copy(seen))  # observing changes the status in memory
    recorded = {key: record.state for key, record in context.records.items()}
    status = await observed_status(context, has_writer=True)
    states = {key: str(record.state) for key, record in context.records.items() if record.state != recorded[key]}
    if status.status == "unknown" or states == (server.drift.last_seen(seen) or {}).get("states", {}):
        return
    with suppress(BusyError):  # its writer knows better
        await executor.execute_if_unchanged(service, seen, _NoteDrift(server, states, status.message))


@dataclass(frozen=True)
class _NoteDrift(Command[Status]):
    server: Server
    states: dict[str, str]
    message: str

    action = "serve"
    touches = Stage.LIVE | Stage.OVERDUE

    async def perform(self, change: Change) -> Status:
        environment = change.environment
        change.context.take_over()
        if self.states:
            change.say("drifted", self.message, "warning")
            self.server.drift.note(environment, {"message": self.message, "states": self.states})
            metrics.DRIFTS.inc()
        else:
            change.say("restored", "it is as recorded again")
            self.server.drift.note(environment, None)
        outcome = "drifted" if self.states else "restored"
        self.server.note("environment.drift", environment.owner, environment.name, outcome)
        return change.status()
