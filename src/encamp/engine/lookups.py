"""The shared answers behind providers' checks."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from encamp.engine.context import Context
from encamp.engine.pacing import cancel
from encamp.errors import Problem, SettingError
from encamp.provider import Request
from encamp.records import Node, name_of, place_of

T = TypeVar("T")


class SiteLookups:
    """Implements `encamp.provider.Lookups` for one site."""

    def __init__(
        self,
        context: Context,
        site: str,
        graph: Callable[[], Mapping[str, Node]] = dict,
        warn: Callable[[Problem], None] = lambda problem: None,
        *,
        dry_run: bool,
    ) -> None:
        self.dry_run = dry_run
        self.pinned: set[str] = set()  # the ids that `pin` has given
        self._context, self._site, self._graph, self._warn = context, site, graph, warn
        self._answers: dict[str, asyncio.Task[Any]] = {}

    @property
    def held(self) -> Sequence[Request]:
        ours = (record for record in self._context.records.values() if record.is_ours)
        return [self._context.request(record) for record in ours if place_of(record.site) == place_of(self._site)]

    async def once(self, what: str, ask: Callable[[], Awaitable[T]], timeout: float | None = None) -> T:
        if what not in self._answers:
            asking = self._context.cloud(self._site).call(ask, timeout=timeout, progress=self.progress)
            self._answers[what] = asyncio.create_task(asking)
        answer: T = await asyncio.shield(self._answers[what])
        return answer

    async def pin(self, what: str, name: str, find: Callable[[str], Awaitable[T]], timeout: float | None = None) -> T:
        pins, key = self._context.environment.pins, f"{place_of(self._site)} {what} {name}"

        async def resolve() -> T:
            if key in pins:
                with suppress(SettingError):  # what the name meant has been deleted since
                    return await find(pins[key])
            found: Any = await find(name)
            if found.get("id"):
                pins[key] = found["id"]
            return found  # type: ignore[no-any-return]

        answer = await self.once(key, resolve, timeout)
        self.pinned.add(pins.get(key, ""))
        return answer

    def planned(self, key: str) -> Mapping[str, Any] | None:
        node = self._graph().get(key)
        return node.spec if node and not node.external else None

    def warn(self, request: Request, setting: str, message: str) -> None:
        node = self._graph().get(request.key)
        if node:
            self._warn(node.origin.problem(message, setting))

    def progress(self, message: str) -> None:
        self._context.journal.say(f"providers.{name_of(self._site)}", "preparing", message)

    async def aclose(self) -> None:
        await cancel(self._answers.values())
