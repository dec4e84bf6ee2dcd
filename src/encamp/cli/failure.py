"""Turns an error into words on stderr and an exit code."""

from __future__ import annotations

import dataclasses
import json
import os
import traceback

import click

from encamp.cli.options import wants_json
from encamp.errors import EncampError, InputError

_MOST_PROBLEMS = 50


def report(error: BaseException, exit_code: int | None = None) -> int:
    if os.environ.get("ENCAMP_DEBUG"):
        traceback.print_exception(error)
    lines = [str(error)]
    if isinstance(error, InputError):
        lines = [str(problem) for problem in error.problems[:_MOST_PROBLEMS]]
        lines += [f"and {more} more"] if (more := len(error.problems) - len(lines)) else []
    elif isinstance(error, OSError):
        lines = [": ".join(str(part) for part in (error.filename, error.strerror or error) if part)]
    elif not isinstance(error, EncampError):
        lines = [f"unexpected {type(error).__name__}: {error}\nThis is a bug in Encamp; ENCAMP_DEBUG=1 shows where."]
    for line in lines:
        click.echo(f"{click.style('error:', fg='red', bold=True)} {line}", err=True)
    exit_code = exit_code or getattr(error, "exit_code", 1)
    if wants_json():
        problems = [dataclasses.asdict(problem) for problem in getattr(error, "problems", ())]
        click.echo(
            json.dumps({"error": {"message": "\n".join(lines), "exit_code": exit_code, "problems": problems}}, indent=2)
        )
    return exit_code
