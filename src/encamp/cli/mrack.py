"""mrack's command line, which is also what runs when Encamp is called through a link named `mrack`."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from encamp.compat.mrack.conf import Conf
    from encamp.compat.mrack.environment import JobEnvironment
    from encamp.model import Event
    from encamp.service.backend import Backend

_FAILURE = 1  # mrack's one status for all but a usage error
_MATCHED_VERSION = "1.29.0"
_EXISTING = click.Path(exists=True, dir_okay=False)


def _log(text: str) -> None:
    with suppress(OSError), open("mrack.log", "a", encoding="utf-8") as log:  # noqa: PTH123 (pathlib is slow to load)
        print(time.strftime("%Y-%m-%d %H:%M:%S"), text, file=log)


def _say(text: str) -> None:
    from encamp.cli.printing import say

    say(text)
    _log(text)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except KeyboardInterrupt:
            sys.exit(_FAILURE)
        except SystemExit as ending:
            sys.exit(_FAILURE if ending.code == 128 + signal.SIGINT else ending.code)
        except Exception as error:
            from encamp.cli.failure import report

            _log(f"error: {error}")
            sys.exit(report(error, _FAILURE))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("-c", "--mrack-config", type=_EXISTING, help="The mrack.conf to use.")
@click.option("-p", "--provisioning-config", type=_EXISTING, help="The provisioning config.")
@click.option("-d", "--db", type=click.Path(dir_okay=False), help="The state file.")
@click.option("--debug", is_flag=True, help="Show where an error came from.")
@click.version_option(_MATCHED_VERSION, prog_name="mrack")
def mrack(debug: bool, **paths: str | None) -> None:
    """Run mrack's commands on mrack's own files."""
    if debug:
        os.environ["ENCAMP_DEBUG"] = "1"
    click.get_current_context().obj = paths


def _conf() -> Conf:
    from encamp.compat.mrack import conf, shapes

    _say(f"Installed providers: {', '.join(shapes.SECTIONS)}")
    paths = click.get_current_context().obj
    return conf.read(paths["mrack_config"], paths["provisioning_config"], paths["db"])


def _with_environment(conf: Conf, work: Callable[[JobEnvironment], Awaitable[None]]) -> None:
    from encamp.cli.running import execute
    from encamp.compat.mrack.environment import JobEnvironment

    def start(service: Backend) -> Awaitable[None]:
        from encamp.service.service import Service

        assert isinstance(service, Service), "it is opened with `local`"
        show = service.listener

        def listen(event: Event) -> None:
            _log(" ".join(filter(None, (event.resource, event.status, event.message))))
            show(event)

        service.listener = listen
        return work(JobEnvironment(service, conf, _say))

    execute(start, live=False, local=True, hint="`up` goes on from here, and `destroy` removes what there is.")


_metadata = click.option("-m", "--metadata", type=_EXISTING, help="The job metadata.")
_provider = click.option("-p", "--provider", metavar="NAME", help="For hosts that no file gives a provider.")


@mrack.command()
@_metadata
@_provider
def up(metadata: str | None, provider: str | None) -> None:
    """Make the hosts, and write the state file and the outputs."""
    from encamp.compat.mrack.job import Job

    job = Job(_conf(), metadata, provider)
    _with_environment(job.conf, lambda environment: environment.up(job))


@mrack.command()
@_metadata
def destroy(metadata: str | None) -> None:
    """Delete every host of the state file, whatever the metadata lists."""
    _with_environment(_conf(), lambda environment: environment.destroy())


@mrack.command()
@_metadata
def output(metadata: str | None) -> None:
    """Write the outputs again."""
    from encamp.compat.mrack import outputs
    from encamp.compat.mrack.job import Job
    from encamp.compat.mrack.state import StateFile

    job = Job(_conf(), metadata)
    outputs.write(job, StateFile(job.conf.state), _say)


@mrack.command("list")
def list_() -> None:
    """Show the hosts of the state file."""
    from encamp.compat.mrack import state

    for entry in state.StateFile(_conf().state).hosts.values():
        _say(state.line(entry))


@mrack.command()
@click.argument("hostname", required=False)
@_metadata
def ssh(hostname: str | None, metadata: str | None) -> None:
    """Open a shell on an active host."""
    import subprocess

    from encamp.compat.mrack import login, state
    from encamp.compat.mrack.job import Job
    from encamp.errors import InputError
    from encamp.text import suggest

    job = Job(_conf(), metadata)
    active = state.StateFile(job.conf.state).active
    if not active:
        raise InputError(f"no host is active in {job.conf.state}; run `up` first")
    if hostname is None and len(active) > 1:
        for number, entry in enumerate(active.values()):
            _say(f"{number}: {state.line(entry)}")
        hostname = list(active)[click.prompt("Host", type=click.IntRange(0, len(active) - 1), err=True)]
    hostname = hostname or next(iter(active))
    if hostname not in active:
        raise InputError(f"no active host is called {hostname!r}; {suggest(hostname, active)}")
    words, variables = login.command(job, active[hostname])
    subprocess.run(words, env={**os.environ, **variables}, check=False)


@mrack.group()
def eh() -> None:
    """Keep the hosts' names in /etc/hosts."""


@eh.command()
def add() -> None:
    """Add the active hosts."""
    from encamp.compat.mrack import etc_hosts
    from encamp.compat.mrack.state import StateFile

    etc_hosts.add({name: entry["ip_addrs"][0] for name, entry in StateFile(_conf().state).active.items()})


@eh.command()
def clear() -> None:
    """Remove all that was added."""
    from encamp.compat.mrack import etc_hosts

    etc_hosts.clear()


@mrack.command()
@_metadata
@_provider
@click.option("-o", "--output", "path", default="encamp.yaml", metavar="FILE", help="Where to write; - is stdout.")
@click.option("--force", is_flag=True, help="Overwrite it.")
def convert(metadata: str | None, provider: str | None, path: str, force: bool) -> None:
    """Write the encamp.yaml that makes the same hosts."""
    from encamp.compat.mrack import files
    from encamp.compat.mrack.conversion import converted
    from encamp.compat.mrack.job import Job
    from encamp.errors import InputError

    text = converted(Job(_conf(), metadata, provider), files.located(path).parent, _say)
    if path == "-":
        click.echo(text, nl=False)
        return
    if files.located(path).exists() and not force:
        raise InputError(f"{path} exists; name another file with -o, or pass --force")
    files.write(path, text)
    _say(f"Created: {path}")
