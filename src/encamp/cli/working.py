"""The commands for working in an environment that is up: its steps, its sources, and what they leave."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from encamp.cli import options
from encamp.cli.executing import change

if TYPE_CHECKING:
    from encamp.service.backend import Backend
    from encamp.service.report import Status


@click.command()
@click.argument("steps", nargs=-1, metavar="[STEP]...")
@options.changes
@options.variables
@options.verbosity("As Ansible's. Can be repeated.")
@click.option("--tags", multiple=True, metavar="T", help="Run only the tasks with these tags.")
@click.option("--skip-tags", multiple=True, metavar="T", help="Leave out the tasks with these tags.")
@click.option("--limit", multiple=True, metavar="PATTERN", shell_complete=options.complete_machines, help="Only there.")
@click.option("--check", is_flag=True, help="Change nothing, and say what would change.")
@click.option("--diff", is_flag=True, help="Show how files change.")
@click.option("--idempotent", is_flag=True, help="Run each playbook twice, and fail if that changes anything.")
def configure(
    file: str | None, name: str | None, lock_timeout: float | None, as_json: bool, variables: Any, **wishes: Any
) -> None:
    """Run steps now, all by default, from the checkout and with Ansible's own output.

    A run that is limited by --tags, --skip-tags, --limit or --check does not count as done.
    """
    from encamp.service.commands.configure import Configure
    from encamp.service.options import Project, UpOptions
    from encamp.spec.manifest import Source

    async def work(backend: Backend, found: str) -> Status:
        project = Project(Source(backend.file_of(found, file)), UpOptions(name=found, variables=dict(variables)))
        lists: Any = {key: list(value) if isinstance(value, tuple) else value for key, value in wishes.items()}
        return await backend.execute(found, Configure(project, **lists))

    hint = "the step may have run in part."
    display = {"live": False, "output_on_stdout": not as_json}
    change(work, file=file, name=name, lock_timeout=lock_timeout, as_json=as_json, hint=hint, **display)


@click.command()
@options.environment
@click.argument("subject", required=False, metavar="[NAME]", shell_complete=options.complete_machines)
def logs(file: str | None, name: str | None, subject: str | None) -> None:
    """Print a step's last output, or a machine's console. With no NAME, list what there is.

    Both are there after a failed `up` has removed everything, too.
    """
    from encamp.cli.printing import say, table
    from encamp.cli.running import execute
    from encamp.evidence.collecting import log_of

    async def work(backend: Backend) -> None:
        found = backend.name_of(file, name)
        if subject is None:
            steps = [(each.step, "a step's output") for each in backend.logs(found)]
            table(("NAME", "HOLDS"), [*steps, *((each, "a console") for each in backend.machine_names(found))], -1)
        elif text := await log_of(backend, found, subject):
            click.echo(text, nl=not text.endswith("\n"))
        else:
            say(f"{subject} has written nothing to its console, or its provider keeps none.")

    execute(work, live=False)


@click.command()
@options.environment
@options.as_json
@click.argument("folder", type=click.Path(readable=False), metavar="DIR")
def collect(file: str | None, name: str | None, as_json: bool, folder: str) -> None:
    """Copy each machine's `artifacts`, console and steps' output into DIR/MACHINE/."""
    from pathlib import Path

    from encamp.cli.printing import print_json
    from encamp.cli.running import execute
    from encamp.evidence import collecting

    files = execute(lambda backend: collecting.collect(backend, backend.name_of(file, name), Path(folder)), live=False)
    if as_json:
        print_json({"files": list(map(str, files))})


@click.command()
@options.environment
@click.option("--watch", is_flag=True, help="Go on, and sync after every change.")
def sync(file: str | None, name: str | None, watch: bool) -> None:
    """Mirror the folders under `sync`: send what has changed, and delete there what was deleted here."""
    from encamp.cli.running import execute
    from encamp.sync.on_request import Syncer

    async def work(backend: Backend) -> None:
        await backend.catch_up()
        syncer = Syncer(backend, backend.name_of(file, name), file)
        await (syncer.watch() if watch else syncer.once())

    execute(work, live=False)
