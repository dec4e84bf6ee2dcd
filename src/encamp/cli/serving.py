"""`encamp serve`: puts the server together with the doors that lie above it, and runs it until a signal."""

from __future__ import annotations

import asyncio
import re
import signal
from contextlib import aclosing, closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from encamp.cli import driver
from encamp.compat import blazar
from encamp.server import logs
from encamp.server.scheduler import InProcessScheduler, Scheduler
from encamp.server.server import Server, log
from encamp.server.serving import Listener, serving, shorten_pauses, warn_of_risks
from encamp.service.runtime import default_owner
from encamp.service.wire import OWNER

if TYPE_CHECKING:
    from encamp.compat.driver.listener import Settings


def run_server(
    server: Server,
    listen: tuple[str, int],
    tls_cert: str | None,
    tls_key: str | None,
    temporal: str | None,
    driver_settings: Settings | None,
) -> None:
    async def main() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with (
            aclosing(server),
            driver.serving(driver_settings, server.store, server.settings.sandbox),
            serving(server, _scheduler(server, temporal), listener, [blazar.router(server)]),
        ):
            _greet(server, listener)
            shorten_pauses()
            await stop.wait()
            log.info("stopping; unfinished operations go on at the next start")

    listener = Listener.open(*listen, Path(tls_cert) if tls_cert else None, Path(tls_key) if tls_key else None)
    logs.configure()
    with closing(listener.socket):
        asyncio.run(main())


def _scheduler(server: Server, temporal: str | None) -> Scheduler:
    if temporal is None:
        return InProcessScheduler(server)
    from encamp.server.scale_out import require_temporal

    require_temporal()
    from encamp.server.scale_out.scheduler import TemporalScheduler

    return TemporalScheduler(temporal, server.store)


def _greet(server: Server, listener: Listener) -> None:
    """Prints the address, and at the first start a token. That is on stdout, and so not among the logs."""
    warn_of_risks(server, listener)
    owner = default_owner() if re.fullmatch(OWNER, default_owner()) else "admin"
    lines = [f"ENCAMP_URL={listener.url}"]
    first = server.tokens.create_first(owner, server.clock())
    if first:
        server.note("token.create", owner, first.split("_")[1])
        lines += [f"# The first administrator's token, for {owner}. It is not shown again.", f"ENCAMP_TOKEN={first}"]
    click.echo("\n".join(lines))
