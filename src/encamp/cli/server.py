"""The server, its tokens and its audit trail."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from encamp.cli import driver, options

if TYPE_CHECKING:
    from encamp.client.tokens import RemoteTokens
    from encamp.server.server import Server
    from encamp.server.tokens import LocalTokens

_FILE = click.Path(readable=False)


def _address(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[(.+)\]|([^:\s]+)):([0-9]{1,5})", text)
    if not found or int(found[3]) > 65535:
        raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8420, 0.0.0.0:8420 or [::1]:8420")
    return found[1] or found[2], int(found[3])


_database = click.option("--database", envvar="ENCAMP_DATABASE", metavar="URL", help="PostgreSQL, in place of SQLite.")
_key_file = click.option(
    "--key-file",
    envvar="ENCAMP_KEY_FILE",
    type=_FILE,
    metavar="FILE",
    help="The key that stored secrets are encrypted with.",
)
_config = click.option(
    "--config", envvar="ENCAMP_CONFIG", type=_FILE, metavar="FILE", help="Providers, allowances and limits."
)


def state_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the arguments of `open_team`."""
    return _database(_key_file(_config(function)))


def open_server(database: str | None, key_file: str | None, config: str | None) -> Server:
    from pathlib import Path

    from encamp.errors import InputError
    from encamp.service.options import default_home
    from encamp.store.store import Store

    try:
        import fastapi  # noqa: F401 (the extra is there as a whole, or not at all)

        from encamp.server.server import Server
    except ModuleNotFoundError as error:
        raise InputError(f"a server needs the Python module {error.name}; run `pip install 'encamp[server]'`") from None
    store = Store(default_home(), database, Path(key_file) if key_file else None, seal=True)
    try:
        return Server(store, Path(config) if config else None)
    except BaseException:
        store.close()
        raise


@click.command()
@click.option("--listen", type=_address, default="127.0.0.1:8420", metavar="HOST:PORT", help="Default: 127.0.0.1:8420.")
@click.option("--tls-cert", type=_FILE, metavar="FILE", help="Serve HTTPS with this PEM certificate chain.")
@click.option("--tls-key", type=_FILE, metavar="FILE", help="Its private key.")
@state_options
@click.option("--temporal", envvar="ENCAMP_TEMPORAL", metavar="HOST:PORT", help="Leave the work to `encamp worker`s.")
@driver.options
def serve(database: str | None, key_file: str | None, config: str | None, **how: Any) -> None:
    """Serve the API and the web page, and keep time for everybody.

    The first start prints an administrator's token.
    """
    server = open_server(database, key_file, config)
    from encamp.cli.serving import run_server

    run_server(server, **how)


def _tokens(database: str | None) -> LocalTokens | RemoteTokens:
    from encamp.client import is_remote

    if is_remote() and not database:
        from encamp.client.tokens import RemoteTokens

        return RemoteTokens()
    from encamp.server.tokens import LocalTokens

    return LocalTokens(database)


def _owner(text: str) -> str:
    from encamp.service.wire import OWNER

    if not re.fullmatch(OWNER, text):
        raise ValueError("must be up to 128 letters, digits and `._@+-`, such as alice or alice@example.test")
    return text


@click.group()
def token() -> None:
    """Make, list and revoke a server's access tokens."""


@token.command()
@click.option("--owner", required=True, type=_owner, metavar="NAME", help="Whose environments it reaches.")
@click.option("--admin", is_flag=True, help="It reaches everybody's, and the pool and tokens too.")
@click.option("--ttl", type=options.lifetime, metavar="D", help="It expires after this long, such as 90d.")
@click.option("--note", default="", metavar="TEXT", help="What it is for.")
@_database
@options.as_json
def create(owner: str, admin: bool, ttl: float | None, note: str, database: str | None, as_json: bool) -> None:
    """Print a new token. It is stored hashed, so it cannot be shown again."""
    from contextlib import closing

    with closing(_tokens(database)) as tokens:
        made = tokens.create(owner, admin, ttl, note)
    click.echo(made.model_dump_json(indent=2) if as_json else made.token)


@token.command("list")
@_database
@options.as_json
def list_(database: str | None, as_json: bool) -> None:
    """List tokens, by their ids."""
    from contextlib import closing

    from encamp.cli.printing import print_json, table

    with closing(_tokens(database)) as tokens:
        found = sorted(tokens.all(), key=lambda each: (each.owner, each.created))
    if as_json:
        print_json([each.model_dump(exclude={"token"}) for each in found])
        return
    rows = [(t.id, t.status, t.owner, "admin" if t.admin else "", t.created, t.expires, t.note) for t in found]
    table(("ID", "STATUS", "OWNER", "ROLE", "CREATED", "EXPIRES", "NOTE"), rows)


@token.command()
@click.argument("token_id", metavar="ID")
@_database
@options.as_json
def revoke(token_id: str, database: str | None, as_json: bool) -> None:
    """End a token at once. ID is its id, or the token itself."""
    from contextlib import closing

    with closing(_tokens(database)) as tokens:
        revoked = tokens.revoke(re.sub(r"^encamp_([a-z0-9]+)_.*", r"\1", token_id.strip()))
    click.echo(
        revoked.model_dump_json(indent=2, exclude={"token"})
        if as_json
        else f"{revoked.id} of {revoked.owner} is revoked"
    )


@click.command()
@click.option("--limit", type=click.IntRange(1), default=100, metavar="N", help="The last N entries. Default: 100.")
@_database
@options.as_json
def audit(limit: int, database: str | None, as_json: bool) -> None:
    """Show who did what on a server."""
    from contextlib import closing

    from encamp.cli.printing import print_json, table

    with closing(_tokens(database)) as tokens:
        found = tokens.trail(limit)[::-1]
    if as_json:
        print_json([each.model_dump() for each in found])
        return
    rows = [(each.time, each.outcome, each.actor, each.action, each.owner, each.subject) for each in found]
    table(("TIME", "OUTCOME", "ACTOR", "ACTION", "OWNER", "SUBJECT"), rows)
