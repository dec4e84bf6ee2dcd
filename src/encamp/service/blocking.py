"""Runs the service's coroutines for callers that block."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


def wait(work: Awaitable[T]) -> T:
    """Runs `work` on a thread of its own, so it also works where a loop is running, as in a notebook.

    Whatever interrupts the caller, Ctrl-C above all, cancels the work and waits for it to put things in order.
    """
    started: Future[asyncio.Future[T]] = Future()
    ended = threading.Event()

    async def watch() -> None:
        task = asyncio.ensure_future(work)
        started.set_result(task)
        await asyncio.wait([task])

    def main() -> None:
        try:
            asyncio.run(watch())
        finally:
            ended.set()

    threading.Thread(target=main, name="encamp", daemon=True).start()
    try:
        while not ended.wait(0.1):  # a signal that lands on another thread does not end a wait
            pass
    except BaseException:
        task = started.result()
        with suppress(RuntimeError):  # it has just ended by itself
            task.get_loop().call_soon_threadsafe(task.cancel)
        ended.wait()
        raise
    return started.result().result()
