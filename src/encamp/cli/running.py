"""Runs one command's work: the event loop, signals, and progress on stderr."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing, closing, contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from encamp.cli.failure import report_interruption
from encamp.cli.options import given_owner
from encamp.cli.printing import say
from encamp.cli.progress import Progress, for_stderr
from encamp.client import open_service

if TYPE_CHECKING:
    from encamp.service.backend import Backend

T = TypeVar("T")

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interruption:
    """Answers signals. The first cancels the work, which then puts things in order.

    Only a second Ctrl-C ends the process at once. Other signals come in pairs with no such wish behind them:
    a closing terminal hangs up twice, and CI follows SIGINT with SIGTERM.
    """

    def __init__(self, progress: Progress) -> None:
        self.signal: int | None = None  # the first
        self._progress = progress
        self._has_had_ctrl_c = False

    def listen(self, work: asyncio.Future[Any]) -> None:
        for number in _SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number, work)

    def _on_signal(self, number: int, work: asyncio.Future[Any]) -> None:
        if number == signal.SIGINT and self._has_had_ctrl_c:
            self.end_at_once()
        self._has_had_ctrl_c |= number == signal.SIGINT
        if self.signal is None:
            self.signal = number
            work.cancel()
        self.after_signal(number)

    def after_signal(self, number: int) -> None:
        """Lets a subclass do more after a signal."""

    def end_at_once(self) -> NoReturn:
        self._progress.close()
        say("Ended at once. `encamp list` shows what is left.")
        os._exit(128 + signal.SIGINT)  # as safe as `kill -9`


def execute(
    work: Callable[[Backend], Awaitable[T]],
    *,
    lock_timeout: float | None = None,
    live: bool = True,
    hint: str = "",
    local: bool = False,
    output_on_stdout: bool = False,
) -> T:
    """Does `work` with a backend, and shows its progress.

    `hint` is said after an interruption. With `local`, the work is done here even if ENCAMP_URL is set.
    """
    progress = for_stderr(live=live, output_on_stdout=output_on_stdout)
    interruption = Interruption(progress)

    async def main() -> T:
        async with aclosing(open_service(listener=progress, local=local, owner=given_owner())) as service:
            if lock_timeout is not None:
                service.lock_timeout = lock_timeout
            task = asyncio.ensure_future(work(service))
            interruption.listen(task)
            return await task

    try:
        with closing(progress):
            return asyncio.run(main())
    except asyncio.CancelledError:
        sys.exit(report_interruption(interruption.signal or signal.SIGINT, hint))


@contextmanager
def reading() -> Iterator[Backend]:
    """A backend for commands that need the store alone."""
    with closing(open_service(owner=given_owner())) as service:
        if service.is_behind():
            execute(lambda late: late.catch_up())
        yield service
