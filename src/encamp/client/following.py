"""Submits an operation, and follows it as if it ran here."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from encamp.client.link import Link
from encamp.errors import BusyError, EncampError, OperationError
from encamp.model import Event
from encamp.service import wire

_SECONDS_TO_WAIT = 20.0
_SECONDS_BEFORE_SAYING = 1.0


class Follower:
    def __init__(self, link: Link, listener: Callable[[Event], None], lock_timeout: float) -> None:
        self._link, self._listener, self._lock_timeout = link, listener, lock_timeout
        self._after = 0

    async def run(self, environment_path: str, body: Mapping[str, Any]) -> wire.Operation:
        """Submits a command and follows it. Cancelling this cancels the operation, and waits until it has stopped."""
        path = f"{environment_path}/operations"
        submitting = asyncio.ensure_future(self._link.ask(wire.Operation, "POST", path, body, repeatable=True))
        try:
            return await self.see_out(await asyncio.shield(submitting))
        except asyncio.CancelledError:
            with suppress(EncampError):
                await self._follow(await self._cancel(await submitting))
            raise

    async def see_out(self, operation: wire.Operation) -> wire.Operation:
        operation = await self._follow(operation)
        if operation.error:
            raise operation.error.exception()
        if operation.status == "cancelled":
            raise OperationError(f"it was cancelled from elsewhere; see `encamp status -e {operation.environment}`")
        return operation

    async def _cancel(self, operation: wire.Operation) -> wire.Operation:
        return await self._link.ask(wire.Operation, "POST", f"/operations/{operation.id}/cancel", repeatable=True)

    async def _follow(self, operation: wire.Operation) -> wire.Operation:
        began, said = time.monotonic(), None
        while True:
            wait = _SECONDS_BEFORE_SAYING if operation.status == "queued" else _SECONDS_TO_WAIT
            path = f"/operations/{operation.id}/progress"
            progress = await self._link.ask(wire.Progress, "GET", path, after=self._after, wait=wait)
            operation = progress.operation
            for each in progress.events:
                self._after = each.number
                self._listener(each.event())
            if operation.finished and not progress.more:
                return operation
            holder = await self._holder(operation) if operation.status == "queued" else None
            if holder:
                if time.monotonic() - began >= self._lock_timeout:
                    await self._follow(await self._cancel(operation))
                    raise BusyError(f"{holder}. Nothing was changed; run this again once that has ended.")
                if holder != said:
                    self._listener(Event(time.time(), "", "waiting", holder, "warning"))
                    said = holder

    async def _holder(self, operation: wire.Operation) -> str | None:
        name = operation.environment
        recent = await self._link.ask(wire.Page[wire.Operation], "GET", "/operations", environment=name)
        running = (each for each in recent.items if each.status == "running" and each.id != operation.id)
        return next(
            (f"{name} is held by `encamp {each.action}` (of {each.actor}, on the server)" for each in running), None
        )
