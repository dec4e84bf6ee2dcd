"""The commands that save the work of configuring: snapshots, images and spares."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import click

from encamp.cli import options
from encamp.cli.executing import change

if TYPE_CHECKING:
    from encamp.service.backend import Backend
    from encamp.service.report import SparesReport, Status

_name = click.argument("snapshot_name", default="default", metavar="[NAME]")


@click.group()
def snapshot() -> None:
    """Save all machines at one instant, and go back to it. NAME is `default` unless you give one."""


@snapshot.command()
@_name
@options.changes
def save(snapshot_name: str, **common: Any) -> None:
    """Save the machines and their volumes, in place of any snapshot of that name."""
    from encamp.service.commands.snapshot import Save

    change(Save(snapshot_name), hint="the next command puts it in order.", **common)


@snapshot.command()
@_name
@options.changes
def restore(snapshot_name: str, **common: Any) -> None:
    """Put it back, and wait for the logins. All that has happened on the machines since is lost."""
    from encamp.service.commands.snapshot import Restore

    change(Restore(snapshot_name), hint="the next command finishes the restore.", **common)


@snapshot.command("delete")
@_name
@options.changes
def delete_snapshot(snapshot_name: str, **common: Any) -> None:
    """Delete it. `down` does so too."""
    from encamp.service.commands.snapshot import Delete

    change(Delete(snapshot_name), **common)


@snapshot.command("list")
@options.environment
@options.as_json
def list_snapshots(file: str | None, name: str | None, as_json: bool) -> None:
    """List them, and say which can no longer be restored."""
    from encamp.cli.printing import print_json, print_snapshots, say
    from encamp.cli.running import reading

    with reading() as backend:
        status = backend.view(backend.name_of(file, name)).status
    if as_json:
        print_json(status.snapshots)
    elif status.snapshots:
        print_snapshots(status)
    else:
        say(f"{status.name} has no snapshot.")


@click.group()
def image() -> None:
    """List and delete the images that `up` has built from files' `images`."""


async def _holders(backend: Backend) -> list[Status]:
    return [each for each in await backend.statuses() if each.image and each.owner == await backend.whose()]


@image.command("list")
@options.owner
@options.as_json
def list_images(as_json: bool) -> None:
    """List yours, with who uses each."""
    from encamp.cli.printing import print_json, say, table, time_left
    from encamp.cli.running import execute

    rows: list[dict[str, Any]] = [
        {
            **each.image.to_json(),
            "holder": each.name,
            "status": "building" if each.status == "creating" else each.status,
            "provider": next((resource.provider for resource in each.resources if resource.provider), None),
            "created": each.created,
            "expires": each.expires,
        }
        for each in execute(_holders, live=False)
        if each.image
    ]
    if as_json:
        print_json(rows)
    elif not rows:
        say("No image has been built.")
    else:
        cells = [
            (row["name"], row["status"], row["provider"], row["holder"], row["created"],
             f"used by {', '.join(row['used_by'])}" if row["used_by"] else time_left(row["expires"]))
            for row in rows
        ]  # fmt: skip
        table(("NAME", "STATUS", "PROVIDER", "HOLDER", "BUILT", "TIME"), cells)


@image.command("delete")
@click.argument("which", metavar="NAME")
@options.owner
@options.as_json
def delete_image(which: str, as_json: bool) -> None:
    """Delete every image of this name, or the one with this holder or id. One that is in use is refused."""
    from encamp.cli.printing import print_json
    from encamp.cli.running import execute
    from encamp.errors import InputError, NotFoundError
    from encamp.text import listed, suggest

    async def work(backend: Backend) -> list[str]:
        images = {each.name: each.image for each in await _holders(backend) if each.image}
        chosen = [holder for holder, each in images.items() if which in (holder, each.name, each.id)]
        if not chosen:
            raise NotFoundError(
                f"there is no image {which!r}; {suggest(which, {each.name for each in images.values()})}"
            )
        for holder in (each for each in chosen if images[each].used_by):
            fix = "take that down first" + (", or name another by its holder" if len(chosen) > 1 else "")
            raise InputError(f"{listed(images[holder].used_by)} uses {holder}; {fix}. Nothing was changed")
        for holder in chosen:
            await backend.down(holder)
        return chosen

    deleted = execute(work, hint="the same command again finishes it.")
    if as_json:
        print_json({"deleted": deleted})
    else:
        click.echo(f"Deleted {', '.join(deleted)}.")


@click.command()
@options.file
@options.owner
@options.variables
@click.option("--fill", is_flag=True, help="Make those that are missing or stale, and wait until all are ready.")
@click.option("--drain", is_flag=True, help="Take them all down.")
@click.option("--refill", is_flag=True, hidden=True)  # as --fill, but it pauses after a failure
@options.as_json
def spares(file: str | None, variables: Any, fill: bool, drain: bool, refill: bool, as_json: bool) -> None:
    """Show, fill or drain a file's `spares`, which `encamp run` and pytest claim."""
    from encamp.cli.printing import print_json, say, table
    from encamp.cli.running import execute
    from encamp.client.spares import Spares
    from encamp.service.options import UpOptions

    if fill and drain:
        raise click.UsageError("give either --fill or --drain")

    async def work(backend: Backend) -> SparesReport:
        found = Spares(backend, file, UpOptions(variables=dict(variables)))
        if drain:
            await found.drain()
        return await (found.fill(at_once=fill) if fill or refill else found.look())

    report = execute(work, live=False, hint="`encamp spares` shows what there is.")
    counts = {"wanted": report.wanted, **{each: len(report.names(each)) for each in ("ready", "filling", "failed")}}
    if as_json:
        print_json(counts)
    else:
        click.echo(", ".join(f"{number} {word}" for word, number in counts.items()))
        table(("NAME", "STATUS", "NOTE"), [(each.name, each.status, each.message) for each in report.spares])
    if fill and not report.wanted:
        say("error: the file asks for no spares; add `spares: 1` to it")
        sys.exit(2)
