"""Runs one command's work: the event loop, signals, and progress on stderr."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing, closing, contextmanager
from typing import TYPE_CHECKING, TypeVar

from encamp.cli.failure import report_interruption
from encamp.cli.printing import say
from encamp.cli.progress import Progress, for_stderr
from encamp.client import open_service

if TYPE_CHECKING:
    from encamp.service.backend import Backend

T = TypeVar("T")

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interruption:
    """The first signal cancels the work, which then puts things in order. A second ends the process at once."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self.cancel: Callable[[], object] = lambda: None

    def listen(self, progress: Progress) -> None:
        for number in _SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number, progress)

    def _on_signal(self, number: int, progress: Progress) -> None:
        if self.signal is not None:
            progress.close()
            say("Ended at once. `encamp list` shows what is left.")
            os._exit(128 + number)  # as safe as `kill -9`
        self.signal = number
        self.cancel()


def execute(
    work: Callable[[Backend], Awaitable[T]],
    *,
    lock_timeout: float | None = None,
    live: bool = True,
    hint: str = "",
    local: bool = False,
) -> T:
    """`hint` is said after an interruption. With `local`, the work is done here even if ENCAMP_URL is set."""
    interruption, progress = Interruption(), for_stderr(live=live)

    async def main() -> T:
        async with aclosing(open_service(listener=progress, local=local)) as service:
            if lock_timeout is not None:
                service.lock_timeout = lock_timeout
            task = asyncio.ensure_future(work(service))
            interruption.cancel = task.cancel
            interruption.listen(progress)
            return await task

    try:
        with closing(progress):
            return asyncio.run(main())
    except asyncio.CancelledError:
        sys.exit(report_interruption(interruption.signal or signal.SIGINT, hint))


@contextmanager
def reading() -> Iterator[Backend]:
    """For commands that need the store alone."""
    with closing(open_service()) as service:
        if service.is_behind():
            execute(lambda late: late.catch_up())
        yield service
