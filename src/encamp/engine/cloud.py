"""A provider with what the reconciler adds to it: deadlines, retries, batching and watching."""

from __future__ import annotations

import asyncio
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import Any, TypeVar

from encamp.engine.pacing import Backoff, cancel
from encamp.engine.watcher import Listing, Watcher
from encamp.errors import PermanentError, ProviderError, TransientError
from encamp.provider import Change, Kind, Observed, Provider, Query
from encamp.records import Site
from encamp.spec.catalog import Catalog
from encamp.text import span

T = TypeVar("T")
Clock = Callable[[], float]


class Cloud:
    def __init__(self, provider: Provider, clock: Clock) -> None:
        self.provider = provider
        self.kinds: dict[str, Kind[Any]] = {name: kind(provider) for name, kind in provider.kinds.items()}
        self.slots = asyncio.Semaphore(provider.concurrency)
        self._delete_slots = asyncio.Semaphore(provider.delete_concurrency)
        self.watchers = {name: Watcher(functools.partial(self._list, name), provider.pace[0]) for name in self.kinds}
        self._clock = clock
        self._doomed: dict[str, tuple[list[Observed], asyncio.Task[None]]] = {}
        self._batches: set[asyncio.Task[None]] = set()
        self._stream: asyncio.Task[None] | None = None
        self._listeners = 0

    async def once(self, call: Callable[[], Awaitable[T]], timeout: float | None = None) -> T:
        """One try, within a deadline."""
        timeout = timeout or self.provider.call_timeout
        try:
            async with asyncio.timeout(timeout):
                return await call()
        except TimeoutError:
            raise TransientError(f"no answer within {span(timeout)}") from None

    async def call(
        self,
        call: Callable[[], Awaitable[T]],
        *,
        changes: bool = False,
        deletes: bool = False,
        timeout: float | None = None,
        patience: float | None = None,
    ) -> T:
        """Tries until it is answered. Only for calls that are safe to repeat."""
        backoff = Backoff(patience or self.provider.patience)
        while True:
            try:
                async with self._delete_slots if deletes else self.slots if changes else nullcontext():
                    return await self.once(call, timeout)
            except TransientError as error:
                await backoff.wait(error)

    async def delete(self, kind_name: str, observed: Observed) -> None:
        kind = self.kinds[kind_name]
        if kind.delete_batch == 1:
            await self.call(lambda: kind.delete(observed), deletes=True)
            return
        if kind_name not in self._doomed or len(self._doomed[kind_name][0]) >= kind.delete_batch:
            fresh: list[Observed] = []
            task = asyncio.create_task(self._delete_batch(kind_name, fresh))
            self._doomed[kind_name] = (fresh, task)
            self._batches.add(task)
            task.add_done_callback(self._batches.discard)
        batch, task = self._doomed[kind_name]
        batch.append(observed)
        try:
            await asyncio.shield(task)
        except PermanentError:
            if len(batch) == 1:
                raise
            # One that the cloud will not delete must not keep the rest of its batch alive.
            await self.call(lambda: kind.delete(observed), deletes=True)

    async def _delete_batch(self, kind_name: str, batch: list[Observed]) -> None:
        await asyncio.sleep(0.01)  # everyone whom the same listing woke joins in
        if kind_name in self._doomed and self._doomed[kind_name][0] is batch:
            del self._doomed[kind_name]
        await self.call(lambda: self.kinds[kind_name].delete_many(batch), deletes=True)

    async def _list(self, kind: str, query: Query) -> Listing:
        async def listed() -> Listing:
            listing = Listing(self._clock())
            await listing.fill(await self.kinds[kind].observe(query))
            return listing

        return await self.call(listed)

    @asynccontextmanager
    async def listening(self, labels: Mapping[str, str]) -> AsyncIterator[None]:
        """While anyone is in here, one event stream brings looks forward."""
        self._listeners += 1
        if self._stream is None:
            self._stream = asyncio.create_task(self._follow(labels))
        try:
            yield
        finally:
            self._listeners -= 1
            if not self._listeners:
                stream, self._stream = self._stream, None
                await cancel(filter(None, [stream]))

    async def _follow(self, labels: Mapping[str, str]) -> None:
        last = Change("")
        delay = self.provider.pace[0]
        while (stream := self.provider.changes(labels, last.cursor)) is not None:
            # The stream only saves time: listings alone reach the same end.
            with suppress(ProviderError):
                async for last in stream:
                    delay = self.provider.pace[0]
                    if last.kind in self.watchers:
                        self.watchers[last.kind].hurry()
            await asyncio.sleep(delay)
            delay = min(delay * 2 + 0.05, 30.0)

    async def close(self) -> None:
        await cancel(self._batches)
        for watcher in self.watchers.values():
            await watcher.close()


class Clouds:
    """Every cloud this process has reached."""

    def __init__(self, catalog: Catalog, clock: Clock = time.time) -> None:
        self.catalog, self.clock = catalog, clock
        self._clouds: dict[Provider, Cloud] = {}

    def at(self, site: Site) -> Cloud:
        provider = self.catalog.provider(site)
        if provider not in self._clouds:
            self._clouds[provider] = Cloud(provider, self.clock)
        return self._clouds[provider]

    async def close(self) -> None:
        while self._clouds:
            await self._clouds.popitem()[1].close()
        await self.catalog.close()
