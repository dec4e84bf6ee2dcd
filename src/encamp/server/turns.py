"""Spreads out a burst of requests with one token, which would otherwise slow every other caller's."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

_UNPACED = 8  # requests under way
_SECONDS_OF_COMPANY = 1.0


@dataclass
class _Line:
    under_way: int = 0
    last_turn: float = 0.0


class Turns:
    """A token with many requests under way begins `rate` more a second, unless it has the server to itself."""

    def __init__(self, rate: int) -> None:
        self._gap = 1 / rate
        self._lines: dict[str, _Line] = {}
        self._last_token, self._had_company = "", -math.inf  # when a request came with another token than the last

    @asynccontextmanager
    async def taken(self, token: str) -> AsyncIterator[None]:
        line, now = self._lines.setdefault(token, _Line()), time.monotonic()
        if self._last_token not in ("", token):
            self._had_company = now
        self._last_token = token
        line.under_way += 1
        try:
            if line.under_way > _UNPACED and now < self._had_company + _SECONDS_OF_COMPANY:
                line.last_turn = max(line.last_turn + self._gap, now)
                await asyncio.sleep(line.last_turn - now)
            yield
        finally:
            line.under_way -= 1
            if not line.under_way:
                del self._lines[token]
