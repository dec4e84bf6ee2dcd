"""An event loop on virtual time: whenever it would wait, the clock jumps instead."""

from __future__ import annotations

import asyncio
import selectors
from typing import Any

_EPOCH = 1_900_000_000.0
_TICK = 1e-6  # each turn takes some time, or a wait for the last rounding error would never end


class VirtualTime:
    """Called, it is the wall clock. It outlives the loops that run on it."""

    def __init__(self) -> None:
        self.elapsed = 0.0

    def __call__(self) -> float:
        return _EPOCH + self.elapsed


class _Selector(selectors.SelectSelector):
    def __init__(self, time: VirtualTime) -> None:
        super().__init__()
        self._time = time

    def select(self, timeout: float | None = None) -> list[Any]:
        if timeout is None:
            raise RuntimeError("deadlock: every task waits, and no timer is set")
        self._time.elapsed += timeout + _TICK
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """Has no sockets and no threads."""

    def __init__(self, time: VirtualTime) -> None:
        self._virtual = time
        super().__init__(_Selector(time))

    def time(self) -> float:
        return self._virtual.elapsed
