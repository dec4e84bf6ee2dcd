"""The commands that make, change and remove environments."""

from __future__ import annotations

import json
import sys
from typing import TYPE_CHECKING, Any

import click

from encamp.cli import options
from encamp.cli.executing import change, result_of

if TYPE_CHECKING:
    from encamp.service.backend import Backend
    from encamp.service.options import UpOptions
    from encamp.service.report import PlanReport, Status


def _wanted(variables: tuple[tuple[str, str], ...], **rest: Any) -> UpOptions:
    from encamp.service.options import UpOptions

    return UpOptions(variables=dict(variables), **rest)


def _plan(file: str | None, wanted: dict[str, Any]) -> PlanReport:
    from encamp.cli.printing import say
    from encamp.cli.running import execute

    report = execute(lambda backend: backend.plan(file, _wanted(**wanted)), live=False)
    for warning in report.warnings:
        say(f"warning: {warning}")
    return report


@click.command()
@options.environment
@options.variables
@options.as_json
def check(file: str | None, as_json: bool, **wanted: Any) -> None:
    """Check the file, against the cloud too. Changes nothing."""
    from encamp.cli.printing import print_json

    report = _plan(file, wanted)
    if as_json:
        print_json({"name": report.name, "ok": True, "warnings": report.warnings})
    else:
        click.echo(f"{report.name}: the file is sound, and its providers can make what it asks for")


@click.command()
@options.environment
@options.wanted
@options.as_json
def plan(file: str | None, as_json: bool, **wanted: Any) -> None:
    """Show what `up` would change. Changes nothing."""
    from encamp.cli.printing import print_json, print_plan

    (print_json if as_json else print_plan)(_plan(file, wanted))


@click.command()
@options.environment
@options.wanted
@click.option("--wait", is_flag=True, help="Wait for a lease to start, and see that it ends on time.")
@click.option("--keep-on-failure", is_flag=True, help="If anything fails, remove nothing.")
@click.option("--no-configure", is_flag=True, help="Leave the steps for later.")
@options.verbosity("Show all that the steps print. Each further -v goes to Ansible.")
@options.lock_timeout
@options.as_json
def up(file: str | None, as_json: bool, lock_timeout: float | None, no_configure: bool, **wanted: Any) -> None:
    """Make the world match the file. Safe to repeat, and to kill.

    Prints the machines on a terminal, and the Ansible inventory anywhere else.
    """
    from encamp.cli.printing import print_json, print_status
    from encamp.cli.running import execute

    async def work(backend: Backend) -> tuple[Status, str | None]:
        status = await backend.up(file, _wanted(**wanted, configure=not no_configure))
        return status, None if as_json or sys.stdout.isatty() else backend.render(status.name, "ansible")

    flag = f" -e {wanted['name']}" if wanted["name"] else ""
    hint = f"`encamp up{flag}` goes on from here, and `encamp down{flag}` removes what there is."
    status, inventory = execute(work, lock_timeout=lock_timeout, hint=hint, live=not wanted["verbosity"])
    if as_json:
        print_json(status)
    elif inventory:
        click.echo(inventory, nl=False)
    else:
        click.echo()
        print_status(status, everything=False)
        click.echo(f"\nInventory: {status.files['ansible']}")


@click.command()
@options.changes
@click.option("--id", "environment_id", metavar="ID", help="Remove all that carries this id.")
@click.option("--provider", metavar="NAME", help="Look there by labels, for --id or -e. Needs no state.")
@click.option("--purge", is_flag=True, help="Remove retained volumes too.")
def down(environment_id: str | None, provider: str | None, purge: bool, **common: Any) -> None:
    """Remove everything the environment owns."""
    if environment_id is None:
        if provider and not common["name"]:
            raise click.UsageError("--provider goes with --id, or with -e NAME")

        async def take_down(backend: Backend, name: str) -> Status:
            if provider:
                return await backend.down_by_name(name, provider, common["file"], purge=purge)
            await backend.confirm_down(name, common["file"])
            return await backend.down(name, purge=purge)

        change(take_down, **common)
        return
    if common["name"] or not environment_id:
        raise click.UsageError("give either -e NAME, or --id with the id that `encamp up` printed")
    change(
        lambda backend, _: backend.down_by_id(environment_id, provider, common["file"], purge=purge),
        **{**common, "name": environment_id},
    )


def _count(text: str) -> tuple[str, int]:
    name, value = options.assignment(text)
    if not (value.isascii() and value.isdigit()):
        raise ValueError(f"{text!r} is not NAME=COUNT, such as client=5")
    return name, int(value)


@click.command()
@click.argument("counts", nargs=-1, required=True, type=_count, metavar="NAME=N...")
@click.option(
    "--remove", multiple=True, metavar="NODE", shell_complete=options.complete_machines, help="Remove this one first."
)
@options.changes
def scale(counts: tuple[tuple[str, int], ...], remove: tuple[str, ...], **common: Any) -> None:
    """Resize a group of machines."""
    from encamp.service.commands.scale import Scale

    change(Scale(dict(counts), list(remove)), **common)


@click.command()
@click.argument("by", type=options.lifetime, metavar="DURATION")
@options.changes
def extend(by: float, **common: Any) -> None:
    """Move the end later, by a duration such as 2h."""
    from encamp.service.commands.schedule import Extend

    # A second `extend` might add its duration twice.
    change(Extend(by), hint="`encamp status` shows the end as it is now.", **common)


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="TIME")
@options.changes
def move(words: tuple[str, ...], **common: Any) -> None:
    """Move a scheduled lease to another start.

    TIME is such as 2030-01-02 09:00, +2h, `now` or `earliest`.
    """
    from encamp.service.commands.schedule import Move

    async def work(backend: Backend, name: str) -> Status:
        status = await backend.execute(name, Move(" ".join(words)))
        if backend.is_behind():  # it was moved to now
            await backend.catch_up()
            return await backend.status(name)
        return status

    change(work, **common)


@click.command()
@click.argument("colleague", metavar="OWNER")
@click.option("--revoke", is_flag=True, help="End it, and take their key off the machines.")
@options.changes
def share(colleague: str, revoke: bool, **common: Any) -> None:
    """Let a colleague on your server see it, and log in with a key of their own."""
    from encamp.service.commands.share import Share

    change(Share(colleague, revoke), **common)


@click.command()
@click.argument("step")
@options.changes
@click.option("--package", metavar="NAME", help="Run it in this package alone. Default: each that has it.")
@click.option(
    "--hosts",
    multiple=True,
    metavar="PATTERN",
    shell_complete=options.complete_machines,
    help="Run it on these of the package's machines alone.",
)
@click.option(
    "--var", "variables", type=options.assignment, multiple=True, metavar="K=V", help="A variable for this run alone."
)
def do(
    step: str,
    package: str | None,
    hosts: tuple[str, ...],
    variables: tuple[tuple[str, str], ...],
    as_json: bool,
    **common: Any,
) -> None:
    """Run one of a package's steps, such as Backup, and print its outputs."""
    from encamp.service.commands.do import Do

    command = Do(step, package, list(hosts), dict(variables))
    result = result_of(command, hint="the step may have run in part.", **common)
    if as_json:
        click.echo(json.dumps(result, indent=2))
        return
    for ran in result["packages"]:
        for output, value in ran["outputs"].items():
            click.echo(f"{ran['name']}.{output}: {value if isinstance(value, str) else json.dumps(value)}")


class _Wrapper(click.Command):
    """A command that runs another. Its own bad usage must not look like an exit code of the command that it runs."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            error.show()
            ctx.exit(options.OWN_FAILURE)


@click.command(cls=_Wrapper, context_settings={"allow_interspersed_args": False})
@options.environment
@options.variables
@options.ttl
@click.option("--keep-on-failure", is_flag=True, help="If anything fails, leave it up until it expires.")
@click.option("--artifacts", type=click.Path(readable=False), metavar="DIR", help="Collect into DIR before going down.")
@options.verbosity("Show all that the steps print. Each further -v goes to Ansible.")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def run(file: str | None, command: tuple[str, ...], artifacts: str | None, **wanted: Any) -> None:
    """Go up, run a command here, and go down whatever happens.

    The command finds the inventory in $ENCAMP_INVENTORY. Exits as it did, or with 125
    if Encamp failed.
    """
    from encamp.cli.job import run_job

    sys.exit(run_job(file, _wanted(**wanted), command, artifacts))


@click.command()
@options.file
@options.owner
@click.option("--provider", metavar="NAME", help="Look only here. Default: every provider this state or file knows.")
@click.option("--yes", "-y", is_flag=True, help="Remove what is found.")
@click.option(
    "--grace",
    type=options.duration,
    default="1h",
    metavar="D",
    help="How long past its end another state's environment is left. Default: 1h.",
)
@options.as_json
def gc(file: str | None, provider: str | None, yes: bool, grace: float, as_json: bool) -> None:
    """List, or with --yes remove, what has expired or been orphaned."""
    from encamp.cli.printing import print_collection, print_json
    from encamp.cli.running import execute

    found = execute(
        lambda backend: backend.collect(file, provider, grace=grace, remove=yes),
        live=False,
        hint="run `encamp gc` again.",
    )
    if as_json:
        print_json(found)
    else:
        print_collection(found, removing=yes)
    problems = {**found.errors, **{each.name: each.error for each in found.garbage if each.error}}
    for name, message in problems.items():
        click.echo(f"error: {name}: {message}", err=True)
    if problems:
        click.echo("Some may be left. Mend the cause, then run `encamp gc --yes`.", err=True)
        sys.exit(1)
