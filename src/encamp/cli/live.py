"""The live table: a row for each resource that is changing."""

from __future__ import annotations

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from encamp.model import Event

_DONE = {
    **dict.fromkeys(("ready", "deleted", "released", "swept", "retained"), ("✓", "green")),
    **dict.fromkeys(("stopped", "stale"), ("■", "yellow")),
    "failed": ("✗", "red"),
    "skipped": ("-", "dim"),
}
_SPARE_LINES = 4


@dataclass
class _Row:
    status: str = "waiting"
    message: str = ""
    started: float | None = None
    ended: float | None = None


class LiveTable:
    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False)
        self._rows: dict[str, _Row] = {}
        self._live: Live | None = None
        self._spinner = Spinner("dots", style="cyan")
        self._activity = ""

    def __call__(self, event: Event) -> None:
        with suppress(OSError):  # a closed terminal must not stop the work
            if event.level == "warning":
                self._console.print(Text(": ".join(filter(None, (event.resource, event.message))), "yellow"))
            if event.resource:
                self._update(event)
            elif event.level != "warning":
                self._activity = event.status + (
                    f": {event.message}" if event.level != "error" and event.message else ""
                )
                if event.status == "waiting":
                    self._console.print(Text(self._activity, "yellow"))

    def _update(self, event: Event) -> None:
        if not event.resource.startswith("providers."):
            for key in (
                [key for key, row in self._rows.items() if row.status == "preparing"] if len(self._rows) < 20 else ()
            ):
                del self._rows[key]
        row = self._rows.setdefault(event.resource, _Row())
        row.status, row.message = event.status, event.message.partition("\n")[0]
        if event.status != "waiting":
            row.started = row.started or time.monotonic()
        row.ended = time.monotonic() if event.status in _DONE else None
        if self._live is None:
            self._live = Live(self, console=self._console, refresh_per_second=8, redirect_stdout=False)
            self._live.start()

    def close(self) -> None:
        if self._live:
            with suppress(OSError):
                self._live.stop()
        self._live, self._rows = None, {}

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        rows = list(self._rows.items())
        room = max(console.height - _SPARE_LINES, 3)
        shown = rows
        if len(rows) > room:  # failures and what is under way matter most
            shown = sorted(
                rows, key=lambda item: (item[1].status != "failed", bool(item[1].ended), not item[1].started)
            )[:room]
        table = Table.grid(padding=(0, 2), expand=True)
        table.add_column(width=1)
        table.add_column(no_wrap=True)
        table.add_column(no_wrap=True, min_width=9)
        table.add_column(justify="right", style="dim", no_wrap=True, min_width=5)
        table.add_column(no_wrap=True, overflow="ellipsis", ratio=1)
        for key, row in shown:
            mark, colour = _DONE.get(row.status, ("·", "dim") if row.status == "waiting" else ("", "cyan"))
            section, dot, name = key.partition(".")
            seconds = f"{(row.ended or time.monotonic()) - row.started:.1f}s" if row.started else ""
            table.add_row(
                Text(mark, colour) if mark else self._spinner,
                Text.assemble((section + dot, "dim"), (name, "bold")),
                Text(row.status, colour),
                seconds,
                Text(row.message, "red" if row.status == "failed" else ""),
            )
        yield table
        counts = ", ".join(f"{number} {status}" for status, number in Counter(row.status for _, row in rows).items())
        busy = any(row.ended is None for _, row in rows)
        yield Text(f"   {self._activity}: {counts}" if busy and self._activity else f"   {counts}", "dim", no_wrap=True)
