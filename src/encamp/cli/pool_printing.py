"""The pool's reports for people, in local time."""

from __future__ import annotations

import itertools
import math
import shlex
import shutil
import string
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import click

from encamp.cli.printing import say, table
from encamp.pool import changes, queries
from encamp.pool.command import PoolCommand
from encamp.pool.model import Shape
from encamp.pool.reports import Calendar, CalendarEntry, HostReport, ImportReport, LimitsReport, RulesReport, Window
from encamp.text import counted, listed, span
from encamp.times import local

_EMPTY = "The pool has no such hosts. `encamp pool add` and `encamp pool import` add some."
_FREE, _MAINTENANCE, _QUARANTINED, _SHARED = ".", "#", "x", "+"
_COLOURS = ("cyan", "green", "magenta", "blue", "yellow")
_STEPS = (1, 10, 60, 300, 600, 900, 1800, *(3600 * hours for hours in (1, 2, 3, 4, 6, 12, 24)))


def print_result(command: PoolCommand[Any], result: Any) -> None:
    match command:
        case queries.ListHosts():
            _print_hosts(result)
        case changes.AddHost() | changes.ChangeHost():
            _print_hosts([result])
        case changes.ImportHosts() | changes.ImportHypervisors():
            _print_import(result, dry_run=command.dry_run)
        case changes.RemoveHosts():
            click.echo(f"{counted(len(result), 'host')} removed: {listed(result)}")
        case queries.FindWindow():
            click.echo(f"{_shown(result.start)} to {_shown(result.end)} on {', '.join(_places(result))}")
        case queries.GetCalendar():
            _print_calendar(result)
        case changes.PlanMaintenance():
            click.echo(f"Maintenance on {listed(result.hosts)} from {_shown(result.start)} to {_shown(result.end)}")
            click.echo(f"`encamp pool maintenance --cancel {result.id}` calls it off.")
        case changes.CancelMaintenance():
            click.echo(f"The maintenance on {listed(result.hosts)} is off.")
        case queries.GetRules() | changes.ChangeRules():
            _print_rules(result)


def _epoch(timestamp: str) -> int:
    return int(datetime.fromisoformat(timestamp).timestamp())


def _shown(timestamp: str) -> str:
    return local(_epoch(timestamp))


def _places(found: Window | CalendarEntry) -> list[str]:
    """Its hosts, each with how many instances it takes."""
    shared = found.partly_booked if isinstance(found, Window) else ()
    places = [
        f"{host} ({counted(count, 'instance')}{', partly booked' if host in shared else ''})"
        for host, count in found.instances.items()
    ]
    return places or found.hosts


def _print_hosts(hosts: Sequence[HostReport]) -> None:
    rows = [
        (host.name, host.status, host.holder, host.owner, host.until and _shown(host.until),
         None if host.provider == "pool" else host.provider,
         " ".join(f"{name}={shlex.quote(_cut(value))}" for name, value in host.properties.items()),
         host.message or (host.left and f"{Shape(**host.left)} are left"))
        for host in hosts
    ]  # fmt: skip
    table(("HOST", "STATUS", "HOLDER", "OWNER", "UNTIL", "PROVIDER", "PROPERTIES", "NOTE"), rows)
    if not rows:
        say(_EMPTY)


def _cut(value: str) -> str:
    return value if len(value) <= 60 else f"{value[:57]}..."


def _print_import(report: ImportReport, *, dry_run: bool) -> None:
    for what, names in (("added", report.added), ("updated", report.updated), ("unchanged", report.unchanged)):
        if names or (what == "added" and not report.updated):
            click.echo(f"{counted(len(names), 'host')} {what}" + (f": {listed(names)}" if names else ""))
    for name, why in report.skipped.items():
        click.echo(f"{name} left out: {why}")
    if dry_run:
        say("That was a dry run. Nothing was changed.")


def _print_rules(rules: RulesReport) -> None:
    def limits(each: LimitsReport) -> list[str | None]:
        length, hours = each.max_length, each.max_host_hours
        return [span(length) if length else None, f"{hours:g}" if hours else None]

    names = ("gap", "max_length", "max_host_hours", "prepare", "clean", "user", "key")
    values = (span(rules.gap), *limits(rules), rules.prepare, rules.clean, rules.user, rules.key)
    rows = [(name, value or "none") for name, value in zip(names, values, strict=True)]
    table(("RULE", "VALUE"), [*rows, ("show_holders", str(rules.show_holders).lower())], coloured=-1)
    if rules.owners:
        click.echo()
        owners = [(owner, *limits(each), each.project) for owner, each in rules.owners.items()]
        table(("OWNER", "MAX_LENGTH", "MAX_HOST_HOURS", "PROJECT"), owners, coloured=-1)


def _print_calendar(calendar: Calendar) -> None:
    if not calendar.hosts:
        say(_EMPTY)
        return
    margin = max(len(host.name) for host in calendar.hosts) + 2
    start, step, columns = _scale(calendar, max(shutil.get_terminal_size((100, 24)).columns - margin - 1, 24))
    lines = {host.name: [_QUARANTINED if host.message else _FREE] * columns for host in calendar.hosts}
    letters = zip(itertools.cycle(string.ascii_uppercase), itertools.cycle(_COLOURS))
    marks = [
        (_MAINTENANCE, "red") if each.status == "maintenance" else (_SHARED, "white") if each.size else next(letters)
        for each in calendar.bookings
    ]
    # The shortest last, so that one which shares its only column with a long one still shows.
    drawn = sorted(zip(calendar.bookings, marks, strict=True), key=lambda e: _epoch(e[0].start) - _epoch(e[0].end))
    for each, (mark, colour) in drawn:
        first = max((_epoch(each.start) - start) // step, 0)
        last = min(math.ceil((_epoch(each.end) - start) / step), columns)
        for host in lines.keys() & each.hosts:
            lines[host][first:last] = [click.style(mark, fg=colour)] * (last - first)
    click.echo(click.style(" " * margin + _axis(start, step, columns), dim=True))
    for name, line in lines.items():
        click.echo(f"{name:{margin}}{''.join(line)}")
    legend = f"{_FREE} free   {_SHARED} partly booked   {_MAINTENANCE} maintenance   {_QUARANTINED} quarantined"
    click.echo(click.style(f"\nFrom {local(start)}, {span(step)} a column.   {legend}", dim=True))
    rows = [
        (mark, each.name, each.status, each.owner, _shown(each.start), _shown(each.end), listed(_places(each)),
         f"id {each.id}" if mark == _MAINTENANCE else each.message or (each.size and f"{Shape(**each.size)} each"))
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
