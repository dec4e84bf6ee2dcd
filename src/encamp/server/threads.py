"""Where a server's code runs.

The **HTTP loop** has the sockets, and never calls the database or a cloud. The **work loop** has the clouds and the
operations. What blocks a request runs in a **lane** of threads. So a slow database or a large file holds up only
those who need it.
"""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from encamp.server.room import Room

T = TypeVar("T")


class Lane:
    """A few threads, of which one owner gets only some. A call that finds none free in time is refused."""

    def __init__(self, what: str, size: int, share: int, patience: float) -> None:
        self._room, self._patience = Room(what, size, share), patience
        self._pool = ThreadPoolExecutor(size, "encamp-lane")

    async def run(self, owner: str, work: Callable[..., T], *arguments: Any, patient: bool = False) -> T:
        """Calls `work` in a thread. If the caller is cancelled meanwhile, the call runs on and keeps its place."""
        claim = await self._room.take(owner, 1, None if patient else self._patience)
        running = self._pool.submit(contextvars.copy_context().run, work, *arguments)
        running.add_done_callback(lambda _: self._room.give_back(claim))
        return await asyncio.wrap_future(running)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


class Threads:
    """The lanes are apart, so that writes that wait for a lock leave the reads their threads."""

    def __init__(self, patience: float) -> None:
        self.reads = Lane("another read of its database", 4, 2, patience)
        self.writes = Lane("another write to its database", 3, 1, patience)
        self.files = Lane("another file to check", 2, 1, patience)
        self.work_loop: asyncio.AbstractEventLoop | None = None  # None while it is not serving

    async def at_work(self, work: Coroutine[Any, Any, T]) -> T:
        """Awaits `work` on the work loop, which whatever calls a cloud or the scheduler needs."""
        if self.work_loop in (None, asyncio.get_running_loop()):
            return await work
        assert self.work_loop
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.work_loop))

    def close(self) -> None:
        for lane in (self.reads, self.writes, self.files):
            lane.close()
