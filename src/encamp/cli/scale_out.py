"""Workers, and the move to PostgreSQL."""

from __future__ import annotations

import functools

import click

from encamp.cli import options, server

_LEAST_TAKEOVER = 5.0


def _takeover(text: str) -> float:
    seconds = options.duration(text)
    if not _LEAST_TAKEOVER <= seconds <= 3600:
        raise ValueError(f"must be from {_LEAST_TAKEOVER:.0f}s to 1h")
    return seconds


@click.command()
@click.option(
    "--temporal", required=True, envvar="ENCAMP_TEMPORAL", metavar="HOST:PORT", help="Default: $ENCAMP_TEMPORAL."
)
@server.state_options
@click.option(
    "--concurrency",
    type=click.IntRange(1, 10_000),
    default=100,
    metavar="N",
    help="Environments to change at once. Default: 100.",
)
@click.option(
    "--takeover",
    type=_takeover,
    default="30s",
    metavar="D",
    help="How long this worker may be silent before others take its work. Default: 30s.",
)
def worker(
    temporal: str, database: str | None, key_file: str | None, config: str | None, concurrency: int, takeover: float
) -> None:
    """Do the work of servers that run with --temporal."""
    import asyncio

    from encamp.server import logs, scale_out

    scale_out.require_temporal()
    from encamp.server.scale_out.worker import work

    logs.configure()
    opening = functools.partial(server.open_server, database, key_file, config)
    asyncio.run(work(opening, temporal, concurrency=concurrency, takeover=takeover))


@click.command("copy-state")
@click.option("--database", required=True, envvar="ENCAMP_DATABASE", metavar="URL", help="A new, empty database.")
@click.option(
    "--key-file",
    type=click.Path(readable=False),
    metavar="FILE",
    help="The key to encrypt with. Default: $ENCAMP_KEY_FILE, or secret.key in the state folder.",
)
@options.as_json
def copy_state(database: str, key_file: str | None, as_json: bool) -> None:
    """Move this machine's SQLite state into PostgreSQL."""
    from pathlib import Path

    from encamp.cli.printing import print_json, say
    from encamp.service.options import default_home
    from encamp.store import copying
    from encamp.text import counted

    home = default_home()
    copied = copying.copy_state(home, database, Path(key_file) if key_file else None)
    if as_json:
        print_json(copied)
    else:
        click.echo(f"Copied {counted(copied.environments, 'environment')} to {copied.database}.")
    say(f"{home} now uses that database. Every server and worker needs the key in {copied.key_file}.")
