"""The commands that power machines off and on, and break them on purpose."""

from __future__ import annotations

from typing import Any

import click

from encamp.cli import options
from encamp.cli.executing import change

_hard = click.option("--hard", is_flag=True, help="Pull the plug, with no shutdown.")


@click.command()
@options.machines
@_hard
@options.changes
def stop(patterns: tuple[str, ...], hard: bool, **common: Any) -> None:
    """Power machines off, all by default. They stay off until `start`."""
    from encamp.service.commands.power import Stop

    change(Stop(list(patterns), hard), **common)


@click.command()
@options.machines
@options.changes
def pause(patterns: tuple[str, ...], **common: Any) -> None:
    """Freeze machines, all by default. They stay so until `start`."""
    from encamp.service.commands.power import Pause

    change(Pause(list(patterns)), **common)


@click.command()
@options.machines
@options.changes
def start(patterns: tuple[str, ...], **common: Any) -> None:
    """Power machines on or let them run on, and wait for their logins."""
    from encamp.service.commands.power import Start

    change(Start(list(patterns)), **common)


@click.command()
@options.machines
@_hard
@options.changes
def reboot(patterns: tuple[str, ...], hard: bool, **common: Any) -> None:
    """Reboot machines, all by default, and wait for a login to the new boot."""
    from encamp.service.commands.power import Reboot

    change(Reboot(list(patterns), hard), hint="`encamp up` waits for the machines.", **common)


@click.command()
@click.argument("sides", nargs=2, metavar="PATTERN PATTERN", shell_complete=options.complete_machines)
@options.changes
def partition(sides: tuple[str, str], **common: Any) -> None:
    """Let no packet pass between two sets of machines, until `heal`. Encamp still reaches both."""
    from encamp.service.commands.partition import Partition

    change(Partition(list(sides)), hint="`encamp heal` ends what there is of it.", **common)


@click.command()
@click.argument("sides", nargs=-1, metavar="[PATTERN PATTERN]", shell_complete=options.complete_machines)
@options.changes
def heal(sides: tuple[str, ...], **common: Any) -> None:
    """End the partition between two sets of machines, or else all partitions."""
    from encamp.service.commands.partition import Heal

    if len(sides) not in (0, 2):
        raise click.UsageError("give both sides of a partition, or none to heal them all")
    change(Heal(list(sides)), **common)
