"""Progress on stderr: plain lines, or on a terminal a live table."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from typing import Protocol

from encamp.model import Event


class Progress(Protocol):
    def __call__(self, event: Event) -> None: ...

    def close(self) -> None:
        """Leaves the screen to others. More events may follow."""


def for_stderr(*, live: bool = True) -> Progress:
    if live and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from encamp.cli.live import LiveTable

        return LiveTable()
    return PlainLines()


class PlainLines:
    def __init__(self) -> None:
        self._start = time.monotonic()

    def __call__(self, event: Event) -> None:
        if event.level == "progress" and not event.message:
            return
        now = time.monotonic()
        words = (event.resource, "warning" if event.status == "notice" else event.status)
        line = " ".join(filter(None, words)) + (f": {event.message}" if event.message else "")
        with suppress(OSError):  # a closed terminal must not stop the work
            print(f"[{now - self._start:6.1f}s] {line}", file=sys.stderr, flush=True)

    def close(self) -> None:
        pass
