"""Blocking calls that can be given up. Python joins a pool's threads on exit, so there a hung reply holds up Ctrl-C.

A call that was given up runs on. If it is inside OpenSSL when the process's exit handlers free that library, the
process crashes. So the command line leaves without those handlers, and the Python API calls `let_end` before them.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

_NAME = "encamp-aside"
_SECONDS_TO_END = 3.0  # one that takes longer waits for the network, which it does outside OpenSSL


def detach(work: Callable[[], object]) -> None:
    threading.Thread(target=work, name=_NAME, daemon=True).start()


async def aside(work: Callable[[], T]) -> T:
    """Calls `work` in a thread. Neither a cancellation nor the end of the loop waits for it."""
    result: Future[T] = Future()

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(work())
            except BaseException as error:
                result.set_exception(error)

    detach(run)
    return await asyncio.wrap_future(result)


def let_end() -> None:
    deadline = time.monotonic() + _SECONDS_TO_END
    for thread in threading.enumerate():
        if thread.name == _NAME and thread.is_alive():
            thread.join(deadline - time.monotonic())
