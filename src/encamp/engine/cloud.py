"""A provider with what the reconciler adds to it: deadlines, retries, batching and watching."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import Any, TypeVar

from encamp.engine.batching import Batches
from encamp.engine.pacing import Backoff, cancel
from encamp.engine.watcher import Listing, Watcher
from encamp.errors import PermanentError, ProviderError, SettingError, TransientError
from encamp.model import Label
from encamp.provider import Change, Kind, Observed, Provider, Query, Request
from encamp.records import MARKER, Site
from encamp.spec.catalog import Catalog
from encamp.text import span

T = TypeVar("T")
Clock = Callable[[], float]


class Cloud:
    """One provider's kinds, and the limits and watchers that all its callers in this process share."""

    def __init__(self, provider: Provider, clock: Clock) -> None:
        self.provider = provider
        self.kinds: dict[str, Kind[Any]] = {name: kind(provider) for name, kind in provider.kinds.items()}
        self.slots = asyncio.Semaphore(provider.concurrency)
        self._delete_slots = asyncio.Semaphore(provider.delete_concurrency)
        self._question_slots = asyncio.Semaphore(provider.concurrency)
        self.watchers = {name: Watcher(functools.partial(self._list, name), provider.pace[0]) for name in self.kinds}
        self.has_index = type(provider).labelled_ids is not Provider.labelled_ids
        self._clock = clock
        self._deletes = Batches(self._delete_many)
        self._questions = Batches(self._observe_many)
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
        progress: Callable[[str], None] | None = None,
    ) -> T:
        """Tries until it is answered. Only for calls that are safe to repeat."""
        backoff = Backoff(patience or self.provider.patience)
        while True:
            try:
                async with self._delete_slots if deletes else self.slots if changes else nullcontext():
                    return await self.once(call, timeout)
            except TransientError as error:
                if progress:
                    progress(f"trying again: {error}")
                await backoff.wait(error)

    def offers(self, kind: str, method: str) -> bool:
        """Whether a kind has one of the protocol's optional methods."""
        return getattr(type(self.kinds[kind]), method) is not getattr(Kind, method)

    def holds_data(self, kind: str) -> bool:
        return self.kinds[kind].holds_data and kind != MARKER

    def answers_by_id(self, kind: str) -> bool:
        return self.kinds[kind].id_batch > 1 or self.offers(kind, "observe_by_id")

    async def observe_by_id(self, request: Request) -> Observed | None:
        """Asks for one resource. None is proof only from a kind that `answers_by_id`."""
        kind = self.kinds[request.kind]
        if kind.id_batch > 1:
            batch = self._questions.join(request.kind, request, kind.id_batch)
            return (await asyncio.shield(batch.task)).get(request.id or "")
        async with self._question_slots:
            if self.offers(request.kind, "observe_by_id"):
                return await self.call(lambda: kind.observe_by_id(request))
            if not self.offers(request.kind, "find"):
                return None
            by_id = dataclasses.replace(request, spec={**request.spec, "name": request.id})
            try:
                found = await self.call(lambda: kind.find(by_id))
            except (SettingError, LookupError):  # it may count on keys that only an external resource's spec has
                return None
        # `find` is meant for what others made, and may answer for anything. Only the token shows that it is ours.
        return found if found and found.id == request.id and Label.TOKEN in found.labels else None

    async def delete(self, kind_name: str, observed: Observed) -> None:
        """Sends a delete, in a batch if the kind takes them. Only `engine.deleting` may call it (rule 14)."""
        kind = self.kinds[kind_name]
        if kind.delete_batch == 1:
            await self.call(lambda: kind.delete(observed), deletes=True)
            return
        batch = self._deletes.join(kind_name, observed, kind.delete_batch)
        try:
            await asyncio.shield(batch.task)
        except PermanentError:
            if len(batch.members) == 1:
                raise
            # One that the cloud will not delete must not keep the rest of its batch alive.
            await self.call(lambda: kind.delete(observed), deletes=True)

    async def _delete_many(self, kind: str, batch: list[Observed]) -> None:
        await self.call(lambda: self.kinds[kind].delete_many(batch), deletes=True)

    async def _observe_many(self, kind: str, batch: list[Request]) -> dict[str, Observed]:
        async def ask() -> dict[str, Observed]:
            return {observed.id: observed for observed in await self.kinds[kind].observe_many_by_id(batch)}

        return await self.call(ask)

    async def _list(self, kind: str, query: Query) -> Listing:
        async def listed() -> Listing:
            listing = Listing(self._clock())
            await listing.fill(await self.kinds[kind].observe(query))
            return listing

        return await self.call(listed)

    @asynccontextmanager
    async def listening(self, labels: Mapping[str, str]) -> AsyncIterator[None]:
        """Keeps one event stream open while anyone is in here. Its events bring looks forward."""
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
        await self._deletes.close()
        await self._questions.close()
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

    async def close_unused(self, seconds: float) -> None:
        """Lets go of clusters that have come and gone. A command that still holds one connects again."""
        for provider in self.catalog.take_unused(seconds):
            self._clouds.pop(provider, None)
            await provider.close()

    async def close(self) -> None:
        while self._clouds:
            await self._clouds.popitem()[1].close()
        await self.catalog.close()
