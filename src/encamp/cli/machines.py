"""The commands that reach into machines."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

import click

from encamp.cli import options

if TYPE_CHECKING:
    from encamp.model import Host


def _hosts(file: str | None, name: str | None, pattern: str) -> list[Host]:
    from encamp.cli.running import reading
    from encamp.errors import NotFoundError

    with reading() as service:
        hosts = service.hosts(service.name_of(file, name), [pattern])
    if not hosts:
        raise NotFoundError(f"{pattern!r} matches no machine; `encamp status` lists them")
    return hosts


def _one_host(file: str | None, name: str | None, machine: str | None) -> Host:
    from encamp.errors import InputError
    from encamp.text import listed

    hosts = _hosts(file, name, machine or "all")
    hosts = [host for host in hosts if host.name == machine] or hosts
    if len(hosts) > 1:
        raise InputError(f"name one machine: {listed((host.name for host in hosts), 10)}. `encamp exec` runs on many")
    return hosts[0]


@click.command()
@options.environment
@click.argument("machine", required=False, shell_complete=options.complete_machines)
def password(file: str | None, name: str | None, machine: str | None) -> None:
    """Print a machine's generated password."""
    from encamp.errors import InputError
    from encamp.service.shell import route_of

    host = _one_host(file, name, machine)
    found = route_of(host).password
    if not found:
        raise InputError(f"{host.name} has no password; a Windows machine gets one with `password: generated`")
    click.echo(found)


class _MachineIsOptional(click.Command):
    """Click would give the first word after `--` to MACHINE, when that is left out."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" not in args:
            return super().parse_args(ctx, args)
        dashes = args.index("--")
        rest = super().parse_args(ctx, args[:dashes])
        ctx.params["command"] = (*(ctx.params.get("command") or ()), *args[dashes + 1 :])
        return rest


@click.command(cls=_MachineIsOptional)
@options.environment
@click.argument("machine", required=False, shell_complete=options.complete_machines)
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
def ssh(file: str | None, name: str | None, machine: str | None, command: tuple[str, ...]) -> None:
    """Open a shell on a machine, or run one command there."""
    from encamp.service.shell import route_of, shell_line
    from encamp.ssh import remote

    if machine is None and command and command[0] in [host.name for host in _hosts(file, name, "all")]:
        machine, command = command[0], command[1:]  # as in `encamp ssh -- db ls -l`
    route = route_of(_one_host(file, name, machine))
    terminal = sys.stdin.isatty() and sys.stdout.isatty()
    words = remote.interactive(route, shell_line(command) if command else None, terminal=terminal)
    try:
        os.execvp(words[0], words)
    except FileNotFoundError:
        raise remote.missing_client(words[0]) from None


@click.command("exec")
@options.environment
@options.as_json
@click.option("--stdin", is_flag=True, help="Give each command a copy of this one's input.")
@click.argument("pattern", shell_complete=options.complete_machines)
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def exec_(
    file: str | None, name: str | None, as_json: bool, stdin: bool, pattern: str, command: tuple[str, ...]
) -> None:
    """Run a command on many machines at once.

    PATTERN is `all`, a group or a name. One word is a line for the shell, and several are arguments.
    Exits as the command did on one machine, and with 1 if it failed on any of several.
    """
    from encamp.cli.fanout import run_everywhere

    hosts = _hosts(file, name, pattern)
    sys.exit(run_everywhere(hosts, command, sys.stdin.buffer.read() if stdin else None, as_json=as_json))


@click.command()
@options.environment
@click.argument("sources", nargs=-1, required=True, type=click.Path(readable=False), metavar="SOURCE...")
@click.argument("target", type=click.Path(readable=False))
def cp(file: str | None, name: str | None, sources: tuple[str, ...], target: str) -> None:
    """Copy files and folders. Write a remote path as MACHINE:PATH.

    MACHINE may be a group. From several machines, each one's files go to TARGET/NAME/.
    """
    from encamp.cli.fanout import copy_everywhere

    places = {_machine_of(source) for source in sources}
    upload = _machine_of(target) is not None
    if len(places) > 1 or upload != (places == {None}):
        raise click.UsageError("copy from here to MACHINE:PATH, or from one MACHINE:PATH to here")
    if upload:
        missing = [source for source in sources if not os.path.lexists(source)]
        if missing:
            raise click.UsageError(f"there is no {missing[0]} here")
        pattern, _, target = target.partition(":")
        paths = list(sources)
    else:
        pattern, paths = sources[0].partition(":")[0], [source.partition(":")[2] for source in sources]
    sys.exit(copy_everywhere(_hosts(file, name, pattern), paths, target, upload=upload))


def _machine_of(path: str) -> str | None:
    before, colon, _ = path.partition(":")
    return before if colon and before and "/" not in before else None
