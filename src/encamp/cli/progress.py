"""Progress on stderr: plain lines, or on a terminal a live table."""

from __future__ import annotations

import os
import sys
from typing import Protocol

import click

from encamp.cli.printing import say
from encamp.client.progress import PlainLines
from encamp.model import Event


class Progress(Protocol):
    def __call__(self, event: Event) -> None: ...

    def close(self) -> None:
        """Leaves the screen to others. More events may follow."""


def for_stderr(*, live: bool = True, output_on_stdout: bool = False) -> Progress:
    if live and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from encamp.cli.live import LiveTable

        return LiveTable()
    return PlainLines(say, click.echo if output_on_stdout else say)
