"""The pool of bookable hosts."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from encamp.cli import options

if TYPE_CHECKING:
    from encamp.pool.command import PoolCommand
    from encamp.service.backend import Backend

Pairs = tuple[tuple[str, str], ...]

_where = click.option("--where", default="", metavar="EXPR", help="Only hosts that match, such as 'gpu == a100'.")


def _run(command: PoolCommand[Any]) -> None:
    """Executes a command, and prints its result."""
    from encamp.cli.pool_printing import print_result
    from encamp.cli.printing import print_json
    from encamp.cli.running import execute

    async def work(backend: Backend) -> Any:
        await backend.catch_up()
        return await backend.pool.execute(command)

    result = execute(work, live=False, hint="run the same command again.")
    if options.wants_json():
        print_json(result)
    else:
        print_result(command, result)


def _moment(text: str) -> str:
    """Turns a time into UTC. One with no zone is this computer's, wherever the pool is kept."""
    from encamp.text import timestamp
    from encamp.times import parse_time

    return "now" if text.strip().lower() == "now" else timestamp(parse_time(text, time.time()))


def _bytes(text: str) -> int:
    from encamp.values import parse_size

    return parse_size(text)


def _values(pairs: Pairs, files: tuple[str, ...] = ("key",)) -> dict[str, str]:
    """The pairs as a mapping, with an absolute path for each that names one of `files`."""
    from encamp.values import absolute

    return {name: absolute(value, Path.cwd()) if value and name.lower() in files else value for name, value in pairs}


@click.group()
def pool() -> None:
    """Manage the bookable hosts, and see when they are free."""


@pool.command()
@click.argument("name")
@click.argument("properties", nargs=-1, type=options.assignment, metavar="[KEY=VALUE]...")
@options.as_json
def add(name: str, properties: Pairs, as_json: bool) -> None:
    """Add a host, with any properties.

    To log in, Encamp reads address, port, user and key.
    """
    from encamp.pool.changes import AddHost

    _run(AddHost(name, _values(properties)))


@pool.command("import")
@click.argument("source", required=False, type=click.Path(readable=False), metavar="[FILE]")
@click.option("--provider", metavar="NAME", help="Take this cloud's hypervisors, and keep them for bookings.")
@click.option("--host", "names", multiple=True, metavar="NAME", help="Only this hypervisor. Default: all idle ones.")
@options.file
@click.option("--dry-run", is_flag=True, help="Say what would change.")
@options.as_json
def import_(
    source: str | None, provider: str | None, names: tuple[str, ...], file: str | None, dry_run: bool, as_json: bool
) -> None:
    """Add or update hosts from CSV, YAML, an Ansible inventory or a cloud."""
    from encamp.pool.changes import ImportHosts, ImportHypervisors

    if provider and source is None:
        _run(ImportHypervisors(provider, list(names), dry_run, file))
    elif source and provider is None and not names and file is None:
        from encamp.spec.host_files import read_hosts

        hosts = read_hosts(source, warn=lambda text: click.echo(f"warning: {text}", err=True))
        _run(ImportHosts(hosts, dry_run))
    else:
        raise click.UsageError("give either a FILE of hosts, or --provider NAME; --host and -f go with --provider")


@pool.command("list")
@_where
@options.as_json
def list_(where: str, as_json: bool) -> None:
    """List the hosts, and who has them now."""
    from encamp.pool.queries import ListHosts

    _run(ListHosts(where))


@pool.command("set")
@click.argument("name")
@click.argument("properties", nargs=-1, type=options.assignment, metavar="[KEY=VALUE]...")
@click.option("--quarantine", metavar="WHY", help="Take it out of use, and move its future bookings.")
@click.option("--release", is_flag=True, help="End its quarantine.")
@options.as_json
def set_(name: str, properties: Pairs, quarantine: str | None, release: bool, as_json: bool) -> None:
    """Change a host. KEY= with no value takes a property away."""
    from encamp.pool.changes import ChangeHost

    if quarantine is not None and (release or not quarantine.strip()):
        raise click.UsageError("give either --quarantine with a reason, or --release")
    if not (properties or quarantine or release):
        raise click.UsageError("say what to change: KEY=VALUE, --quarantine WHY or --release")
    _run(ChangeHost(name, _values(properties), quarantine, release))


@pool.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@options.as_json
def remove(names: tuple[str, ...], as_json: bool) -> None:
    """Remove hosts that have no bookings and no servers."""
    from encamp.pool.changes import RemoveHosts

    _run(RemoveHosts(list(names)))


@pool.command()
@click.option("--count", type=click.IntRange(min=1), default=1, metavar="N", help="How many. Default: 1.")
@click.option("--for", "length", type=options.lifetime, required=True, metavar="D", help="How long, such as 8h.")
@_where
@click.option("--after", type=_moment, default="now", metavar="TIME", help="No earlier than this. Default: now.")
@click.option("--provider", metavar="NAME", help="Among this cloud's hypervisors. Default: whole hosts.")
@click.option("--size", metavar="NAME", help="Count instances of this flavor, which share hosts.")
@click.option("--cpus", type=click.IntRange(1, 2**31), metavar="N", help="Count instances with this many vCPUs.")
@click.option("--memory", type=_bytes, metavar="SIZE", help="Each instance's, such as 4GiB.")
@click.option("--disk", type=_bytes, metavar="SIZE", help="Each instance's. Default: none.")
@click.option("--affinity", type=click.Choice(["together", "apart"]), help="All on one host, or one on each.")
@options.as_json
def when(as_json: bool, **asked: Any) -> None:
    """Find the earliest window for hosts or instances. Books nothing."""
    from encamp.pool.queries import FindWindow

    _run(FindWindow(**asked))


@pool.command()
@click.option("--from", "start", type=_moment, default="now", metavar="TIME", help="Default: now.")
@click.option("--for", "length", type=options.lifetime, metavar="D", help="Default: until the last booking ends.")
@_where
@options.as_json
def calendar(start: str, length: float | None, where: str, as_json: bool) -> None:
    """Show who has which host when, as a timeline."""
    from encamp.pool.queries import GetCalendar

    _run(GetCalendar(start, length, where))


@pool.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--start", type=_moment, default="now", metavar="TIME", help="Default: now.")
@click.option("--for", "length", type=options.lifetime, metavar="D", help="How long, such as 2h.")
@click.option("--reason", default="", metavar="TEXT", help="What the calendar says of it.")
@click.option("--cancel", metavar="ID", help="End or call off the window with this id.")
@options.as_json
def maintenance(
    names: tuple[str, ...], start: str, length: float | None, reason: str, cancel: str | None, as_json: bool
) -> None:
    """Block hosts for a window. Scheduled bookings move to equal hosts."""
    from encamp.pool.changes import CancelMaintenance, PlanMaintenance

    if cancel and not (names or length):
        _run(CancelMaintenance(cancel))
    elif names and length and cancel is None:
        _run(PlanMaintenance(list(names), start, length, reason))
    else:
        raise click.UsageError("give either hosts and --for D, or --cancel with an id from `encamp pool calendar`")


@pool.command()
@click.argument("changes", nargs=-1, type=options.assignment, metavar="[RULE=VALUE]...")
@click.option("--owner", metavar="NAME", help="Set limits for this owner alone.")
@options.as_json
def rules(changes: Pairs, owner: str | None, as_json: bool) -> None:
    """Show or set the pool's rules. RULE= with no value restores the default.

    They are gap, max_length, max_host_hours, prepare, clean, user and key. An owner can also have a project.
    """
    from encamp.pool.changes import ChangeRules
    from encamp.pool.queries import GetRules

    if owner is not None and not changes:
        raise click.UsageError("--owner goes with max_length=D, max_host_hours=N or project=NAME")
    _run(ChangeRules(_values(changes, ("key", "prepare", "clean")), owner) if changes else GetRules())
