"""A package's steps."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import click

from encamp.cli import options

if TYPE_CHECKING:
    from encamp.service.service import Service


@click.command()
@click.argument("step")
@options.environment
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
@options.lock_timeout
@options.as_json
def do(
    step: str,
    file: str | None,
    name: str | None,
    package: str | None,
    hosts: tuple[str, ...],
    variables: tuple[tuple[str, str], ...],
    lock_timeout: float | None,
    as_json: bool,
) -> None:
    """Run one of a package's steps, such as Backup, and print its outputs."""
    from encamp.cli.running import execute

    async def work(service: Service) -> dict[str, Any]:
        found = service.name_of(file, name)
        await service.catch_up(but_start=found)
        return await service.do(found, step, package, list(hosts), dict(variables))

    result = execute(work, lock_timeout=lock_timeout, hint="the step may have run in part.")
    if as_json:
        click.echo(json.dumps(result, indent=2))
        return
    for ran in result["packages"]:
        for output, value in ran["outputs"].items():
            click.echo(f"{ran['name']}.{output}: {value if isinstance(value, str) else json.dumps(value)}")
