"""The checks that no request asks for: drift, the pool's hypervisors, orphans, old operations and audit entries."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from encamp.engine.pacing import give_way, together
from encamp.errors import OperationError, ProviderError
from encamp.records import Site, place_of
from encamp.server import drift, metrics
from encamp.server.server import SERVER, Server, log, log_warning
from encamp.service.collecting import Collector
from encamp.service.options import GRACE_SECONDS
from encamp.service.providers import Directory
from encamp.service.waiting import Lookout
from encamp.text import Redactor

_SECONDS_TO_REMEMBER = 7 * 86400
_SECONDS_BETWEEN_LOOKS_AT_THE_POOL = 2.0
_SECONDS_BEFORE_THE_FIRST = 10.0  # unfinished work goes first


async def run_periodic_checks(server: Server) -> None:
    """Runs until cancelled. Of several servers on one database, one at a time does the checks."""
    settings, lock = server.settings, server.store.lock("server", "checks", "duty")
    lookout = Lookout(server.service(SERVER, log_warning))

    async def move_up(_: Server) -> None:
        await lookout.follow(await asyncio.to_thread(lookout.pool_state))

    duties = [
        (settings.drift_every, _look),
        (settings.sweep_every, sweep),
        (_SECONDS_BETWEEN_LOOKS_AT_THE_POOL, move_up),
    ]
    pause = head_start = min(settings.drift_every, settings.sweep_every, _SECONDS_BEFORE_THE_FIRST)
    while True:
        with suppress(OperationError):  # the database is away, or the lock has been lost
            if lock.acquire("encamp serve"):  # at once, since `rotate-key` knows a running server by it
                try:
                    await asyncio.sleep(head_start)
                    await together(_every(seconds, server, work) for seconds, work in duties)
                finally:
                    lock.release()
        await asyncio.sleep(pause)
        head_start = 0


async def _every(seconds: float, server: Server, work: Callable[[Server], Awaitable[object]]) -> None:
    while True:
        try:
            await work(server)
        except OperationError:
            raise
        except Exception:  # such as a broken plug-in, which must not end the checks
            log.exception("a periodic check has failed")
        await asyncio.sleep(seconds)


async def _look(server: Server) -> None:
    await drift.notice(server)
    for said in await server.service(SERVER).pool.heal():
        log.warning(said)


async def sweep(server: Server) -> None:
    """Removes orphans as `encamp gc --yes` does, a little at a time. Expiry is left to `run_pending`."""
    await asyncio.to_thread(server.queue.prune, server.clock() - _SECONDS_TO_REMEMBER)
    await asyncio.to_thread(server.audit.prune, server.settings.capacity.audit_entries)
    service = server.service(SERVER, log_warning)
    collector = Collector(service, Directory(service, None))
    for site in await _sites_in_use(server):
        try:
            found = await collector.collect_at(site, GRACE_SECONDS, remove=True)
        except ProviderError as error:
            log.warning("cannot sweep %s: %s", site.name, Redactor(server.offer.secrets)(str(error)))
            continue
        for garbage in found:
            subject = f"{garbage.name} {garbage.id}: {garbage.reason}"
            server.note("gc.remove", SERVER, subject, "done" if garbage.removed else "failed")
            metrics.ORPHANS.inc(len(garbage.resources) if garbage.removed else 0)


async def _sites_in_use(server: Server) -> list[Site]:
    """Returns a site for each cloud that is offered or still in use, and forgets environments that ended long ago."""
    catalog, store = server.clouds.catalog, server.store
    offered = [*server.offer.sites.values(), *(Site(name, name, {}) for name in server.open_types())]
    sites = {place_of(catalog.site_id(site)): site for site in offered}
    for key in server.store.names(None, ("", ""), None, ended=True):
        environment = store.environment(*key)
        if environment:
            for site_id, site in environment.sites.items():
                if not site.get("made_by"):
                    sites.setdefault(place_of(site_id), Site(**site))
            is_old = environment.status == "down" and environment.updated + _SECONDS_TO_REMEMBER < server.clock()
            if is_old and not store.records(environment.id):
                store.forget(environment)
        await give_way()
    return list(sites.values())
