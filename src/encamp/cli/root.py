"""The `encamp` group, which imports a command's module only when that command is named."""

from __future__ import annotations

import os
import pkgutil
import sys
from collections import UserDict
from typing import Any

import click

import encamp
from encamp.cli import overview


class _OnDemand(UserDict[str, Any]):
    def __getitem__(self, name: str) -> Any:
        return pkgutil.resolve_name(f"encamp.cli.{self.data[name]}")


class _Commands(click.Group):
    def get_help(self, ctx: click.Context) -> str:
        return overview.help_text()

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
    commands=_OnDemand({name: home for each in overview.SECTIONS.values() for name, (home, _) in each.items()}),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(encamp.__version__, prog_name="encamp")
def cli() -> None:
    if os.environ.get("NO_COLOR"):
        click.get_current_context().color = False
