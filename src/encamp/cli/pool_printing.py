"""The pool's reports for people, in local time."""

from __future__ import annotations

import itertools
import math
import shlex
import shutil
import string
from collections.abc import Sequence
from datetime import datetime

import click

from encamp.cli.printing import say, table
from encamp.pool.reports import Calendar, CalendarEntry, HostReport, ImportReport, RulesReport, Window
from encamp.text import counted, listed, span
from encamp.times import local

_EMPTY = "The pool has no such hosts. `encamp pool add` and `encamp pool import` add some."
_FREE, _MAINTENANCE, _QUARANTINED = ".", "#", "x"
_COLOURS = ("cyan", "green", "magenta", "blue", "yellow")
_STEPS = (1, 10, 60, 300, 600, 900, 1800, *(3600 * hours for hours in (1, 2, 3, 4, 6, 12, 24)))


def _epoch(timestamp: str) -> int:
    return int(datetime.fromisoformat(timestamp).timestamp())


def _shown(timestamp: str) -> str:
    return local(_epoch(timestamp))


def print_hosts(hosts: Sequence[HostReport]) -> None:
    rows = [
        (host.name, host.status, host.holder, host.until and _shown(host.until),
         None if host.provider == "pool" else host.provider,
         " ".join(f"{name}={shlex.quote(_cut(value))}" for name, value in host.properties.items()), host.message)
        for host in hosts
    ]  # fmt: skip
    table(("HOST", "STATUS", "HOLDER", "UNTIL", "PROVIDER", "PROPERTIES", "NOTE"), rows)
    if not rows:
        say(_EMPTY)


def _cut(value: str) -> str:
    return value if len(value) <= 60 else f"{value[:57]}..."


def print_host(host: HostReport) -> None:
    print_hosts([host])


def print_import(report: ImportReport) -> None:
    for what, names in (("added", report.added), ("updated", report.updated), ("unchanged", report.unchanged)):
        if names or (what == "added" and not report.updated):
            click.echo(f"{counted(len(names), 'host')} {what}" + (f": {listed(names)}" if names else ""))
    for name, why in report.skipped.items():
        click.echo(f"{name} left out: {why}")


def print_rehearsal(report: ImportReport) -> None:
    print_import(report)
    say("That was a dry run. Nothing was changed.")


def print_removed(names: Sequence[str]) -> None:
    click.echo(f"{counted(len(names), 'host')} removed: {listed(names)}")


def print_window(window: Window) -> None:
    click.echo(f"{_shown(window.start)} to {_shown(window.end)} on {', '.join(window.hosts)}")


def print_maintenance(window: CalendarEntry) -> None:
    click.echo(f"Maintenance on {listed(window.hosts)} from {_shown(window.start)} to {_shown(window.end)}")
    click.echo(f"`encamp pool maintenance --cancel {window.id}` calls it off.")


def print_cancelled(window: CalendarEntry) -> None:
    click.echo(f"The maintenance on {listed(window.hosts)} is off.")


def print_rules(rules: RulesReport) -> None:
    def limits(length: float | None, hours: float | None) -> list[str | None]:
        return [span(length) if length else None, f"{hours:g}" if hours else None]

    names = ("gap", "max_length", "max_host_hours", "prepare", "clean", "user", "key")
    values = (span(rules.gap), *limits(rules.max_length, rules.max_host_hours), rules.prepare, rules.clean)
    rows = zip(names, (*values, rules.user, rules.key), strict=True)
    table(("RULE", "VALUE"), [(name, value or "none") for name, value in rows], coloured=-1)
    if rules.owners:
        click.echo()
        owners = [(owner, *limits(each.max_length, each.max_host_hours)) for owner, each in rules.owners.items()]
        table(("OWNER", "MAX_LENGTH", "MAX_HOST_HOURS"), owners, coloured=-1)


def print_calendar(calendar: Calendar) -> None:
    if not calendar.hosts:
        say(_EMPTY)
        return
    margin = max(len(host.name) for host in calendar.hosts) + 2
    start, step, columns = _scale(calendar, max(shutil.get_terminal_size((100, 24)).columns - margin - 1, 24))
    lines = {host.name: [_QUARANTINED if host.message else _FREE] * columns for host in calendar.hosts}
    letters = zip(itertools.cycle(string.ascii_uppercase), itertools.cycle(_COLOURS))
    marks = [(_MAINTENANCE, "red") if each.status == "maintenance" else next(letters) for each in calendar.bookings]
    # The shortest last, so that one which shares its only column with a long one still shows.
    drawn = sorted(zip(calendar.bookings, marks, strict=True), key=lambda e: _epoch(e[0].start) - _epoch(e[0].end))
    for each, (mark, colour) in drawn:
        first = max((_epoch(each.start) - start) // step, 0)
        last = min(math.ceil((_epoch(each.end) - start) / step), columns)
        for line in (lines[host] for host in each.hosts if host in lines):
            line[first:last] = [click.style(mark, fg=colour)] * (last - first)
    click.echo(click.style(" " * margin + _axis(start, step, columns), dim=True))
    for name, line in lines.items():
        click.echo(f"{name:{margin}}{''.join(line)}")
    legend = f"{_FREE} free   {_MAINTENANCE} maintenance   {_QUARANTINED} quarantined"
    click.echo(click.style(f"\nFrom {local(start)}, {span(step)} a column.   {legend}", dim=True))
    rows = [
        (mark, each.name, each.status, each.owner, _shown(each.start), _shown(each.end), listed(each.hosts),
         f"id {each.id}" if mark == _MAINTENANCE else each.message)
        for each, (mark, _) in zip(calendar.bookings, marks, strict=True)
    ]  # fmt: skip
    if rows:
        click.echo()
        table(("", "NAME", "STATUS", "OWNER", "FROM", "TO", "HOSTS", "NOTE"), rows, coloured=2)


def _scale(calendar: Calendar, width: int) -> tuple[int, int, int]:
    """A start on a round local time, the seconds in a column, and the number of columns."""
    start, end = _epoch(calendar.start), _epoch(calendar.end)
    least = (end - start) / (width - 1)
    step = next((step for step in _STEPS if step >= least), math.ceil(least / 86400) * 86400)
    wall = datetime.fromtimestamp(start)
    start -= (wall.hour * 3600 + wall.minute * 60 + wall.second) % step
    return start, step, math.ceil((end - start) / step)


def _axis(start: int, step: int, columns: int) -> str:
    form = "%Y-%m-%d" if step >= 86400 else "%a %d %H:%M" if step >= 60 else "%H:%M:%S"
    labels = (f"|{datetime.fromtimestamp(start + column * step):{form}}" for column in range(0, columns - 12, 16))
    return "".join(f"{label:16}" for label in labels).rstrip()
