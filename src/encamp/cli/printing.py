"""Results on stdout, for people or as JSON."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from encamp.cli.options import with_flags
from encamp.text import counted, span

if TYPE_CHECKING:
    from encamp.service.report import Collection, PlanReport, Status

_COLOURS = {
    **dict.fromkeys(("ready", "create", "start", "ok", "removed"), "green"),
    **dict.fromkeys(("failed", "missing", "delete", "replace", "unknown"), "red"),
    **dict.fromkeys(
        ("degraded", "expired", "interrupted", "stopped", "paused", "stale", "update", "stop", "unavailable"), "yellow"
    ),
}


def say(text: str) -> None:
    """Prints a line on stderr. That nobody is reading must neither stop the work nor change the exit code."""
    try:
        click.echo(text, err=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, default=vars))


def table(header: Sequence[str], rows: Sequence[Sequence[object]], coloured: int = 1) -> None:
    """Prints rows under a header, leaving out the columns that are empty throughout."""
    if not rows:
        return
    cells = [["" if cell is None else str(cell).partition("\n")[0] for cell in row] for row in rows]
    used = [column for column in range(len(header)) if any(row[column] for row in cells)]
    widths = {column: max(len(row[column]) for row in (header, *cells)) for column in used}
    for row in (header, *cells):
        line = ""
        for column in used:
            cell = row[column]
            colour = _COLOURS.get(cell) if column == coloured else None
            line += click.style(cell, fg=colour) if colour else cell
            line += " " * (widths[column] - len(cell) + 2)
        click.echo(click.style(line.rstrip(), dim=True) if row is header else line.rstrip())


def time_left(expires: str | None, starts: str | None = None) -> str:
    ahead = datetime.fromisoformat(starts).timestamp() - time.time() if starts else 0
    if ahead > 0:
        return f"starts in {span(ahead)}"
    if expires is None:
        return "no end"
    left = datetime.fromisoformat(expires).timestamp() - time.time()
    return f"{span(left)} left" if left > 0 else f"expired {span(-left)} ago"


def headline(status: Status) -> None:
    state = click.style(status.status, fg=_COLOURS.get(status.status), bold=True)
    details = [f"id {status.id}"] if status.id else []
    details += [time_left(status.expires)] if status.status not in ("down", "scheduled") else []
    details += ["a spare"] if status.spare and status.status != "down" else []
    click.echo(f"{status.name or 'It'} is {state}" + (f" ({', '.join(details)})" if details else ""))
    if status.message:
        click.echo(with_flags(status.message))


def print_status(status: Status, *, everything: bool = True) -> None:
    headline(status)
    if status.shared_with:
        click.echo(f"Shared with {', '.join(status.shared_with)}: `encamp ssh --owner {status.owner} -e {status.name}`")
    for one, other in status.partitions:
        click.echo(with_flags(f"Partitioned: {', '.join(one)} from {', '.join(other)}. `encamp heal` ends that."))
    machines = [
        (each.name, each.status, each.provider, each.address, each.port, each.user,
         ", ".join(group for group in each.groups if group != each.name), each.message)
        for each in status.machines
    ]  # fmt: skip
    others = [
        (each.key, each.status, each.provider, "" if each.status == "ready" else each.message)
        for each in status.resources
        if each.kind != "machine" and (each.status != "ready" or (everything and not each.key.startswith("snapshots.")))
    ]
    clusters = [
        (each.name, each.status, *(f"{counts.actual}/{counts.wanted}" for counts in (each.masters, each.nodes)),
         each.api_address, each.reason)
        for each in status.clusters
    ]  # fmt: skip
    outputs = [(name, value if isinstance(value, str) else json.dumps(value)) for name, value in status.outputs.items()]
    for header, rows in (
        (("MACHINE", "STATUS", "PROVIDER", "ADDRESS", "PORT", "USER", "GROUPS", "NOTE"), machines),
        (("CLUSTER", "STATUS", "MASTERS", "NODES", "API", "NOTE"), clusters),
        (("RESOURCE", "STATUS", "PROVIDER", "NOTE"), others),
        (("OUTPUT", "VALUE"), outputs),
    ):
        if rows:
            click.echo()
            table(header, rows, coloured=-1 if rows is outputs else 1)
    if status.snapshots:
        click.echo()
        print_snapshots(status)


def print_snapshots(status: Status) -> None:
    rows = [
        (each.name, each.created, f"no longer fits: {'; '.join(each.misfits)}" if each.misfits else "")
        for each in status.snapshots
    ]
    table(("SNAPSHOT", "SAVED", "NOTE"), rows, coloured=-1)


def print_plan(plan: PlanReport) -> None:
    table(("ACTION", "RESOURCE", "PROVIDER", "WHY"), [(c.action, c.key, c.provider, c.reason) for c in plan.changes], 0)
    summary = f"{counted(len(plan.changes), 'change')}, {plan.unchanged} unchanged" if plan.changes else "no changes"
    click.echo(("\n" if plan.changes else "") + f"{plan.name}: {summary}")
    if plan.overrides:
        click.echo("\nRemembered over the file, until `encamp up --reset`:")
        click.echo("\n".join(f"  {line}" for line in plan.overrides))
    if plan.needs_replace:
        flags = " ".join(f"--replace {key.partition('.')[2]}" for key in plan.needs_replace)
        click.echo(f"\nReplacing loses what they hold, so `up` needs {flags}.")


def print_collection(collection: Collection, *, removing: bool) -> None:
    rows = [
        (each.name, "failed" if each.error else "removed" if each.removed else "", each.id, each.provider,
         len(each.resources), each.error or each.reason)
        for each in collection.garbage
    ]  # fmt: skip
    table(("NAME", "RESULT", "ID", "PROVIDER", "RESOURCES", "WHY"), rows)
    if not rows:
        click.echo(f"Nothing to collect on {', '.join(collection.providers)}.")
    elif not removing:
        say("Add --yes to remove these.")
