"""The command line. Its modules import the service only once a command runs, so `--help` is quick."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from typing import Any

import click

import encamp
from encamp.cli import changing, clusters, machines, mrack, pool, reporting, scale_out, setup, steps, team

_SECTIONS: dict[str, tuple[click.Command, ...]] = {
    "Getting started": (setup.init, setup.doctor, setup.schema, setup.completion),
    "Environments": (changing.check, changing.plan, changing.up, changing.down, changing.run, changing.gc),
    "Changing one": (changing.scale, changing.stop, changing.start, changing.extend, changing.move, *steps.COMMANDS),
    "Looking": (reporting.list_, reporting.status, reporting.events, reporting.output),
    "Machines": (machines.ssh, machines.exec_, machines.cp, machines.password, *clusters.COMMANDS),
    "Sharing": (*pool.COMMANDS, *team.COMMANDS, *scale_out.COMMANDS),
    "Coming from elsewhere": mrack.COMMANDS,
}


class _Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:10}", each.get_short_help_str(66)) for each in commands])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except KeyboardInterrupt:
            sys.exit(130)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(141)
        except Exception as error:
            from encamp.cli.failure import report

            sys.exit(report(error))


@click.group(
    cls=_Commands,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(encamp.__version__, prog_name="encamp")
def cli() -> None:
    """The machines you declare, for as long as you booked them, with nothing left behind.

    Start with `encamp init`, then `encamp up`.
    """
    if os.environ.get("NO_COLOR"):
        click.get_current_context().color = False


def main() -> None:
    # Start-up makes many objects and hardly any garbage, so at its usual pace the collector only costs time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if os.path.basename(sys.argv[0]) == "mrack":  # noqa: PTH119 (pathlib is slow to load)
        mrack.mrack(prog_name="mrack")
    cli(prog_name="encamp")
