"""Turns an error into words on stderr and an exit code."""

from __future__ import annotations

import dataclasses
import os
import traceback
from collections.abc import Iterable

import click

from encamp.cli.options import wants_json, with_flags
from encamp.cli.printing import print_json, say
from encamp.errors import EncampError, InputError, Problem
from encamp.text import without_terminal_codes

_MOST_PROBLEMS = 50


def report(error: BaseException, exit_code: int | None = None) -> int:
    if os.environ.get("ENCAMP_DEBUG"):
        traceback.print_exception(error)
    lines = [str(error)]
    if isinstance(error, InputError):
        lines = [str(problem) for problem in error.problems[:_MOST_PROBLEMS]]
        if len(error.problems) > _MOST_PROBLEMS:
            lines.append(f"and {len(error.problems) - _MOST_PROBLEMS} more")
    elif isinstance(error, OSError):
        lines = [": ".join(str(part) for part in (error.filename, error.strerror or error) if part)]
    elif not isinstance(error, EncampError):
        lines = [f"unexpected {type(error).__name__}: {error}\nThis is a bug in Encamp; ENCAMP_DEBUG=1 shows where."]
    lines = [without_terminal_codes(with_flags(line)) for line in lines]
    for line in lines:
        say(f"{click.style('error:', fg='red', bold=True)} {line}")
    return _conclude("\n".join(lines), exit_code or getattr(error, "exit_code", 1), getattr(error, "problems", ()))


def report_interruption(signal: int, hint: str) -> int:
    message = with_flags(f"Interrupted. The state is whole: {hint}") if hint else "Interrupted."
    if hint:
        say(message)
    return _conclude(message, 128 + signal, ())


def _conclude(message: str, exit_code: int, problems: Iterable[Problem]) -> int:
    if wants_json():
        listed = [dataclasses.asdict(problem) for problem in problems]
        print_json({"error": {"message": message, "exit_code": exit_code, "problems": listed}})
    return exit_code
