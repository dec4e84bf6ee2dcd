"""One look at the store answers everybody who waits for it to change, however many they are."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
M = TypeVar("M")

_SECONDS_BETWEEN_LOOKS = 0.25


class Lookout(Generic[K, M]):
    """Tells waiters of changes in the store.

    `look` returns a cheap mark of how each key stands. It runs in a thread, while there are waiters.
    """

    def __init__(self, look: Callable[[list[K]], Mapping[K, M]]) -> None:
        self._look = look
        self._guard = threading.Lock()
        self._waiters: dict[K, dict[Future[M | None], Callable[[M], bool]]] = {}
        self._is_looking = False

    async def until(self, key: K, is_news: Callable[[M], bool], seconds: float | None) -> M | None:
        """Returns the key's mark once that is news. None means that the time is up, or that there is no mark."""
        told: Future[M | None] = Future()
        told.set_running_or_notify_cancel()  # so that only `tell` ends it
        with self._guard:
            self._waiters.setdefault(key, {})[told] = is_news
            if not self._is_looking:
                self._is_looking = True
                threading.Thread(target=self._keep_looking, name="encamp-lookout", daemon=True).start()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    return await asyncio.wrap_future(told)
            return None
        finally:
            with self._guard:
                del self._waiters[key][told]
                if not self._waiters[key]:
                    del self._waiters[key]

    def tell(self, key: K, mark: M | None) -> None:
        """Wakes those to whom this mark is news. None wakes them all."""
        with self._guard:
            for told, is_news in self._waiters.get(key, {}).items():
                if not told.done() and (mark is None or is_news(mark)):
                    told.set_result(mark)

    def _keep_looking(self) -> None:
        while True:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            with self._guard:
                keys = list(self._waiters)
                self._is_looking = bool(keys)
            if not keys:
                return
            marks: Mapping[K, M] = {}
            with suppress(Exception):  # each waiter then looks for itself, and reports what it meets
                marks = self._look(keys)
            for key in keys:
                self.tell(key, marks.get(key))
