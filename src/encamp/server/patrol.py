"""The rounds that no request asks for: drift, the pool's hypervisors, orphans and old operations."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from encamp.engine.pacing import together
from encamp.environments.collecting import GRACE_SECONDS, Collector
from encamp.environments.providers import Directory
from encamp.environments.report import Collection
from encamp.errors import OperationError
from encamp.server import drift, metrics
from encamp.server.team import SERVER, Team, log, log_warning

_SECONDS_TO_REMEMBER = 7 * 86400
_SECONDS_BEFORE_THE_FIRST = 10.0  # unfinished work goes first


async def patrol(team: Team) -> None:
    """Runs until cancelled. Of several servers on one database, one at a time does the rounds."""
    settings, lock = team.settings, team.store.lock("server", "rounds", "patrol")
    while True:
        await asyncio.sleep(min(settings.drift_every, settings.sweep_every, _SECONDS_BEFORE_THE_FIRST))
        with suppress(OperationError):  # the database is away, or the lock has been lost
            if lock.acquire("encamp serve"):
                try:
                    await together(
                        [_every(settings.drift_every, team, _look), _every(settings.sweep_every, team, sweep)]
                    )
                finally:
                    lock.release()


async def _every(seconds: float, team: Team, work: Callable[[Team], Awaitable[object]]) -> None:
    while True:
        try:
            await work(team)
        except OperationError:
            raise
        except Exception:  # such as a broken plug-in, which must not end the rounds
            log.exception("a round has failed")
        await asyncio.sleep(seconds)


async def _look(team: Team) -> None:
    await drift.notice(team)
    for said in await team.service(SERVER).pool.heal():
        log.warning(said)


async def sweep(team: Team) -> Collection:
    team.requests.prune(team.clock() - _SECONDS_TO_REMEMBER)
    service = team.service(SERVER, log_warning)
    collection = await Collector(service, Directory(service, None)).collect(None, GRACE_SECONDS, remove=True)
    for garbage in collection.garbage:
        subject = f"{garbage.name} {garbage.id}: {garbage.reason}"
        team.note("gc.remove", SERVER, subject, "done" if garbage.removed else "failed")
        metrics.ORPHANS.inc(len(garbage.resources) if garbage.removed and garbage.provider else 0)
    for provider, error in collection.errors.items():
        log.warning("cannot sweep %s: %s", provider, error)
    return collection
