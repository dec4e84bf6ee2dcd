"""The live table: a row for each resource that is changing."""

from __future__ import annotations

import re
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.text import Text

from encamp.model import LAST_OUTPUT, OUTPUT, Event
from encamp.service.access import natural
from encamp.text import span

_SETTLED = {
    **dict.fromkeys(("ready", "deleted", "released", "swept", "retained"), ("✓", "green")),
    **dict.fromkeys(("stopped", "stale", "cut short", "put off"), ("■", "yellow")),
    "failed": ("✗", "red"),
    "skipped": ("-", "dim"),
}
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_IN_ASCII = str.maketrans("✓■✗·━─…" + _SPINNER, "+=x.#-~" + "|/-\\|/-\\|/")
_UNPRINTABLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x1f\x7f-\x9f]")
_SPARE_LINES = 4
_STATUS_WIDTH, _TIME_WIDTH, _BAR_WIDTH = 9, 6, 20
_LEAST_FOR_A_MESSAGE = 12


@dataclass
class _Row:
    key: str
    status: str = "waiting"
    message: str = ""
    started: float | None = None
    ended: float | None = None

    @property
    def urgency(self) -> tuple[bool, bool, bool]:
        """Failures first, then what is under way, then what is yet to start."""
        return (self.status != "failed", self.ended is not None, self.started is None)


class LiveTable:
    def __init__(self, console: Console | None = None) -> None:
        self._console = console or Console(stderr=True, highlight=False)
        self._rows: dict[str, _Row] = {}
        self._preparing: set[str] = set()
        self._live: Live | None = None
        self._start = 0.0
        self._aborting = False
        self._note = ""
        self._asking: str | None = None  # the step whose question has the screen

    def __call__(self, event: Event) -> None:
        with suppress(OSError):  # a closed terminal must not stop the work
            if event.status == "recap":
                self._console.print(Text.assemble((f"{event.resource}: ", "dim"), event.message), soft_wrap=True)
            if event.status in ("recap", OUTPUT, LAST_OUTPUT):  # on a terminal, `encamp logs` is at hand
                return
            if event.status == "asking":
                self._make_way()
            if event.status == "asking" or event.resource == self._asking:
                self._asking = event.resource if event.status == "asking" else None
            if event.level == "warning" or (not event.resource and event.status == "waiting"):
                label = event.resource or ("waiting" if event.status == "waiting" else "warning")
                self._console.print(Text.assemble((f"{label}: ", "yellow"), _first_line(event.message)), soft_wrap=True)
            if event.resource:
                self._update(event)
                self._show()
            elif event.status == "aborting":
                self._settle_the_rest()
                self._aborting, self._note = True, "undoing what was added"
            elif event.level != "warning":
                self._note = _first_line(event.message) if event.level == "progress" else ""

    def close(self) -> None:
        self._settle_the_rest()
        if self._live:
            with suppress(OSError):
                self._live.stop()
        self._live, self._rows, self._aborting, self._note = None, {}, False, ""

    def _make_way(self) -> None:
        if self._live:
            self._live.stop()
        self._live = None

    def _show(self) -> None:
        if self._live is None and self._asking is None:
            self._live = Live(self, console=self._console, refresh_per_second=10, redirect_stdout=False)
            self._live.start()

    def _update(self, event: Event) -> None:
        if not self._rows:
            self._start = time.monotonic()
        if event.status == "preparing":
            self._preparing.add(event.resource)
        while self._preparing and event.status != "preparing":  # the work begins, so the providers have finished
            self._rows.pop(self._preparing.pop(), None)
        row, now = self._rows.setdefault(event.resource, _Row(event.resource)), time.monotonic()
        if self._aborting and row.status == "failed" and event.level != "error":
            return  # the cause matters more than its removal
        if event.status != "waiting" and (row.started is None or (row.ended and event.status not in _SETTLED)):
            row.started = now
        is_put_off = event.status == "pending" and event.level == "warning"
        row.status, row.message = "put off" if is_put_off else event.status, _first_line(event.message)
        row.ended = now if row.status in _SETTLED else None

    def _settle_the_rest(self) -> None:
        """Marks the unfinished rows, so that no spinner stays where nothing works."""
        for row in self._rows.values():
            if row.ended is None:
                row.status, row.ended = "cut short" if row.started else "skipped", time.monotonic()

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        rows, now = list(self._rows.values()), time.monotonic()  # a copy, as this runs in another thread
        room = max(console.height - _SPARE_LINES, 2)
        shown = rows if len(rows) <= room else sorted(rows, key=lambda row: row.urgency)[: room - 1]
        sections = list(dict.fromkeys(row.key.partition(".")[0] for row in rows))
        shown = sorted(shown, key=lambda row: (sections.index(row.key.partition(".")[0]), natural(row.key)))
        # Some columns stay free, or the ^C that a terminal echoes would wrap and tear the table.
        width = max(options.max_width - 3, 8)
        layout = _Layout(width, [row.key for row in rows])
        lines = [layout.line(row, now) for row in shown]
        if len(shown) < len(rows):
            lines.append(Text(f"  … and {len(rows) - len(shown)} more", "dim"))
        for line in (*lines, self._footer(rows, now, width)):
            if line.cell_len > width:
                line.truncate(width, overflow="ellipsis")
            if options.ascii_only:
                line.plain = line.plain.translate(_IN_ASCII)
            yield line

    def _footer(self, rows: list[_Row], now: float, width: int) -> Text:
        counts = Counter(row.status for row in rows)
        settled = sum(row.ended is not None for row in rows) - counts["cut short"] - counts["skipped"]
        length = min(_BAR_WIDTH, width // 4)
        full = length * settled // max(len(rows), 1)
        colour = "red" if "failed" in counts else "yellow" if "cut short" in counts else "green"
        order = sorted(counts, key=lambda status: (status != "failed", status not in _SETTLED, status))
        words = (_elapsed(now - self._start), ", ".join(f"{counts[status]} {status}" for status in order), self._note)
        bar = (("━" * full, colour), ("─" * (length - full), "dim"))
        return Text.assemble("  ", *bar, ("  " + " · ".join(filter(None, words)), "dim"))


class _Layout:
    """The widths of the columns.

    As the window narrows, the message goes first, then the time, then the sections of the names.
    """

    def __init__(self, width: int, keys: list[str]) -> None:
        room = width - 2 - (_STATUS_WIDTH + 2)
        longest = max(map(len, keys), default=0)
        self._sections = longest <= room
        if not self._sections:
            longest = max((len(key.partition(".")[2] or key) for key in keys), default=0)
        self._name_width = max(min(longest, room), 4)
        self._times = room - self._name_width >= _TIME_WIDTH + 1
        self._messages = room - self._name_width >= _TIME_WIDTH + 3 + _LEAST_FOR_A_MESSAGE

    def line(self, row: _Row, now: float) -> Text:
        busy = ("·", "dim") if row.status == "waiting" else (_SPINNER[int(now * 10) % len(_SPINNER)], "cyan")
        mark, colour = _SETTLED.get(row.status, busy)
        section, dot, name = row.key.partition(".")
        if self._sections:
            label = Text.assemble((section + dot, "dim"), (name, "bold"))
        else:  # the end of a name is what tells the members of a group apart
            name = name or section
            label = Text(name if len(name) <= self._name_width else "…" + name[1 - self._name_width :], "bold")
        label.pad_right(self._name_width - label.cell_len)
        line = Text.assemble((mark, colour), " ", label, "  ", (row.status.ljust(_STATUS_WIDTH), colour))
        if self._times and row.started and row.status != "skipped":
            line.append(_elapsed((row.ended or now) - row.started).rjust(_TIME_WIDTH + 1), "dim")
        elif self._times:
            line.pad_right(_TIME_WIDTH + 1)
        if self._messages:
            line.append(f"  {row.message}", "red" if row.status == "failed" else "")
        line.rstrip()
        return line


def _elapsed(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 60 else span(seconds).replace(" ", "")


def _first_line(message: str) -> str:
    """Returns a message's first line, without the control characters that would move the cursor."""
    return _UNPRINTABLE.sub("", message.partition("\n")[0].replace("\t", " "))
