"""The commands that only look."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING

import click

from encamp.cli import options

if TYPE_CHECKING:
    from encamp.service.backend import Backend
    from encamp.service.report import Status

FORMAT_NAMES = ("ansible", "ssh-config", "pytest-mh", "pytest-multihost", "hosts", "kubeconfig", "json")
_SECONDS_BETWEEN_READS = 0.25


@click.command("list")
@options.file
@options.owner
@click.option("--provider", metavar="NAME", help="Find them there by their labels. Needs no state.")
@click.option("--all", "everybody", is_flag=True, help="Everybody's. On a server, this is for administrators.")
@options.as_json
def list_(file: str | None, provider: str | None, everybody: bool, as_json: bool) -> None:
    """List your environments and those shared with you, as their clouds have them."""
    from encamp.cli.printing import print_json, table, time_left
    from encamp.cli.running import execute
    from encamp.client import is_remote

    async def work(backend: Backend) -> tuple[list[Status], str]:
        await backend.catch_up()
        if provider:
            return await backend.statuses_at(provider, file, everybody=everybody), await backend.whose()
        return [each for each in await backend.statuses(everybody=everybody) if not each.image], await backend.whose()

    if everybody and options.given_owner():
        raise click.UsageError("give either --all or --owner")
    found, whose = execute(work, live=False)
    if as_json:
        print_json(found)
    elif not found:
        click.echo("No environment is up." if everybody else f"No environment of {whose} is up.", err=True)
        if is_remote() and not everybody:
            click.echo("An administrator sees the other members' with --all.", err=True)
    else:
        rows = [
            (
                each.name,
                "spare" if each.spare and each.status == "ready" else each.status,
                each.id,
                _machines_ready(each),
                ", ".join(sorted({resource.provider for resource in each.resources if resource.provider})),
                "retains volumes" if each.status == "down" else time_left(each.expires, each.starts),
            )
            for each in found
        ]
        headings = ("NAME", "STATUS", "ID", "MACHINES", "PROVIDERS", "TIME")
        if everybody or any(each.owner != whose for each in found):
            table((*headings, "OWNER"), [(*row, each.owner) for row, each in zip(rows, found, strict=True)])
        else:
            table(headings, rows)


def _machines_ready(status: Status) -> str:
    """Counts the ready machines, as in 2/3. An environment known only by its labels has only resources."""
    states = [each.status for each in status.machines] or [
        each.status for each in status.resources if each.kind == "machine"
    ]
    return f"{states.count('ready')}/{len(states)}"


@click.command()
@options.environment
@options.as_json
def status(file: str | None, name: str | None, as_json: bool) -> None:
    """Show one environment, as its clouds have it."""
    from encamp.cli.printing import print_json, print_status, say
    from encamp.cli.running import execute

    async def work(backend: Backend) -> Status:
        which = backend.name_of(file, name)
        await backend.catch_up()
        return await backend.status(which)

    found = execute(work, live=False)
    (print_json if as_json else print_status)(found)
    if found.status == "unknown":
        say(f"error: {found.message}\nThis is what was last recorded. `encamp doctor` checks the providers.")
        sys.exit(1)


@click.command()
@options.environment
@click.option("--follow", is_flag=True, help="Keep printing until it is down. With --json, one event a line.")
@options.as_json
def events(file: str | None, name: str | None, follow: bool, as_json: bool) -> None:
    """Show the record of what happened."""
    import dataclasses
    import json

    from encamp.cli.printing import print_json
    from encamp.cli.running import reading
    from encamp.text import timestamp

    with reading() as service:
        name, last = service.name_of(file, name), 0
        while True:
            is_over = service.stored(name, ended=True).status == "down"
            found = service.events(name, last)
            last = found[-1][0] if found else last
            rows = [{**dataclasses.asdict(event), "time": timestamp(event.time)} for _, event in found]
            if as_json and not follow:
                print_json(rows)
                return
            for row in rows:
                line = f"{row['time']}  {row['resource'] or name:24}  {row['status']:9}  {row['message']}"
                click.echo(json.dumps(row) if as_json else line.rstrip())
            if is_over or not follow:
                return
            time.sleep(_SECONDS_BETWEEN_READS)


@click.command()
@options.environment
@click.argument("key", required=False)
@click.option("--format", "output_format", type=click.Choice(FORMAT_NAMES), default="ansible", help="Default: ansible.")
@click.option("--show-secrets", is_flag=True, help="Print secrets, not ***.")
@options.as_json
def output(
    file: str | None, name: str | None, key: str | None, output_format: str, show_secrets: bool, as_json: bool
) -> None:
    """Print the inventory, another format, or one output by its KEY."""
    import dataclasses

    from encamp.cli.printing import print_json
    from encamp.cli.running import reading
    from encamp.errors import NotFoundError
    from encamp.text import suggest

    with reading() as service:
        name = service.name_of(file, name)
        if key is None and not as_json and output_format != "json":
            click.echo(service.render(name, output_format, secrets=show_secrets), nl=False)
            return
        view = service.view(name)
    values = view.outputs if show_secrets else view.status.outputs
    if key is None:
        print_json(dataclasses.replace(view.status, outputs=values))
    elif key not in values:
        raise NotFoundError(f"{name} has no output {key!r}; {suggest(key, values)}")
    elif isinstance(values[key], str) and not as_json:
        click.echo(values[key])
    else:
        print_json(values[key])
