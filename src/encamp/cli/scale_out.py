"""Workers, the move to PostgreSQL, and the change of a state's key."""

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


@click.command("rotate-key")
@click.option("--database", metavar="URL", help="Default: $ENCAMP_DATABASE, or the state folder's.")
@click.option(
    "--key-file",
    type=click.Path(readable=False),
    metavar="FILE",
    help="The key that is in use. Default: $ENCAMP_KEY_FILE, or secret.key in the state folder.",
)
@click.option(
    "--to",
    type=click.Path(readable=False),
    metavar="FILE",
    help="The new key, which is made if it is missing. Default: a new one in the old one's place.",
)
@options.as_json
def rotate_key(database: str | None, key_file: str | None, to: str | None, as_json: bool) -> None:
    """Encrypt a server's state with a new key."""
    from pathlib import Path

    from encamp.cli.printing import print_json, say
    from encamp.service.options import default_home
    from encamp.store import rotating

    done = rotating.rotate_key(default_home(), database, Path(key_file) if key_file else None, Path(to) if to else None)
    if as_json:
        print_json(done)
    else:
        click.echo(f"The state is encrypted with the key in {done.key_file}.")
    say(f"Every server and worker needs that one. Earlier backups need {done.old_key_file or 'the old one'}.")
