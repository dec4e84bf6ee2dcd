"""An environment's events as server-sent events. A stream that has nothing to send costs no query of its own."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from encamp.errors import EncampError
from encamp.model import Event
from encamp.server.caller import Caller
from encamp.service import wire

_EVENTS_AT_ONCE = 1000
_SECONDS_BETWEEN_SIGNS_OF_LIFE = 15.0
_SIGN_OF_LIFE = ":\n\n"


class EventStream:
    def __init__(self, caller: Caller, name: str, after: int) -> None:
        self._caller, self._name, self._after = caller, name, after
        self._followed: str | None = None  # the environment's id, once there is one
        self._seen: object = None
        self._has_more = False  # events, or the end, that no news will announce

    async def lines(self) -> AsyncIterator[str]:
        """Yields the events until the environment is down, or until the token or the share stops being valid."""
        caller = self._caller
        key = (caller.owner, self._name, caller.identity.token)
        yield _SIGN_OF_LIFE
        with suppress(EncampError):  # with no `end`, so the caller connects again, and then hears why
            while (found := await caller.read(self._next)) is not None:
                if found:
                    events = [wire.NumberedEvent.of(*each) for each in found]
                    yield "".join(f"id: {e.number}\ndata: {e.model_dump_json()}\n\n" for e in events)
                while not (self._has_more or await self._has_news(key)):
                    yield _SIGN_OF_LIFE
            yield "event: end\ndata: {}\n\n"

    async def _has_news(self, key: tuple[str, str, str | None]) -> bool:
        """Waits until the store is worth another look, or a sign of life is due."""
        try:
            async with asyncio.timeout(_SECONDS_BETWEEN_SIGNS_OF_LIFE):
                self._seen = await self._caller.server.followed.until(key, lambda mark: mark != self._seen, None)
        except TimeoutError:
            return False
        return True

    def _next(self) -> list[tuple[int, Event]] | None:
        """Returns the events that have not been sent yet, or None if there will be no more."""
        caller, server = self._caller, self._caller.server
        server.check_running()
        if caller.identity.token:
            server.check_token(caller.identity.token)
        if caller.is_colleague and not caller.shared(self._name):
            raise wire.ForbiddenError("it is no longer shared")
        awaited = not self._followed and caller.is_awaited(self._name)
        environment = caller.service.known(self._name)
        if awaited and (environment is None or environment.status == "down"):
            return []
        if environment is None or self._followed not in (None, environment.id):
            return None
        self._followed = environment.id
        found = server.store.events(environment.id, self._after, _EVENTS_AT_ONCE)
        self._after = found[-1][0] if found else self._after
        self._seen = self._seen or server.mark_at_rest(environment, self._after)  # which spares a second look
        self._has_more = len(found) == _EVENTS_AT_ONCE or environment.status == "down"
        return None if environment.status == "down" and not found else found
