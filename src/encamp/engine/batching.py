"""Gathers the calls that one listing sets off into few."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from encamp.engine.pacing import cancel

M = TypeVar("M")
R = TypeVar("R")

_SECONDS_TO_GATHER = 0.01  # everyone whom the same listing woke joins in


@dataclass(frozen=True)
class Batch(Generic[M, R]):
    members: list[M]
    task: asyncio.Task[R]


class Batches(Generic[M, R]):
    """Calls `send` with a kind and its members, a moment after the first of those has joined."""

    def __init__(self, send: Callable[[str, list[M]], Awaitable[R]]) -> None:
        self._send = send
        self._open: dict[str, Batch[M, R]] = {}
        self._tasks: set[asyncio.Task[R]] = set()

    def join(self, kind: str, member: M, most: int) -> Batch[M, R]:
        if kind not in self._open or len(self._open[kind].members) >= most:
            members: list[M] = []
            task = asyncio.create_task(self._gather_and_send(kind, members))
            self._open[kind] = Batch(members, task)
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        self._open[kind].members.append(member)
        return self._open[kind]

    async def _gather_and_send(self, kind: str, members: list[M]) -> R:
        await asyncio.sleep(_SECONDS_TO_GATHER)
        if kind in self._open and self._open[kind].members is members:
            del self._open[kind]
        return await self._send(kind, members)

    async def close(self) -> None:
        await cancel(self._tasks)
