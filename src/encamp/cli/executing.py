"""What most commands do: find the environment, execute a `Command`, and print what it leaves."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from encamp.service.backend import Backend
    from encamp.service.command import Command, R
    from encamp.service.report import Status

    Work = Callable[[Backend, str], Awaitable[R]]  # is given the environment's name


def result_of(
    work: Command[R] | Work[R],
    file: str | None,
    name: str | None,
    lock_timeout: float | None,
    hint: str = "the same command again finishes it.",
    **display: Any,
) -> R:
    """Finds the environment, runs what is due, and executes or calls `work`. `hint` is said after an interruption."""
    from encamp.cli.running import execute

    async def all_of_it(backend: Backend) -> R:
        found = backend.name_of(file, name)
        await backend.catch_up(but_start=found)
        return await (work(backend, found) if callable(work) else backend.execute(found, work))

    return execute(all_of_it, lock_timeout=lock_timeout, hint=hint, **display)


def change(work: Command[Status] | Work[Status], *, as_json: bool, **common: Any) -> None:
    """Executes a command, or does some other work, and prints the status that it leaves."""
    from encamp.cli.printing import print_json, print_status

    status = result_of(work, **common)
    if as_json:
        print_json(status)
    else:
        print_status(status, everything=False)
