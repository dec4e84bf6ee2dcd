"""An environment that belongs to this process, as `encamp run` and pytest have one."""

from __future__ import annotations

import dataclasses
import time

from encamp.client.spares import Spares
from encamp.model import Event
from encamp.service.backend import Backend
from encamp.service.naming import File
from encamp.service.options import UpOptions
from encamp.service.report import Status


class Tethered:
    """An environment that lasts as long as this process. It has no `name` until `choose` has returned."""

    def __init__(self, backend: Backend, file: File, options: UpOptions) -> None:
        self._backend, self._file, self._options = backend, file, options
        self._spares = Spares(backend, file, options)
        self._claimed: Status | None = None
        self.name = ""

    async def choose(self) -> None:
        """Claims a spare if there is one, and else takes a fresh name."""
        self._claimed = await self._spares.claim() if self._spares.are_wanted else None
        if self._claimed:
            self._options = dataclasses.replace(self._options, name=self._claimed.name)
        else:
            self._options = self._backend.tether(self._file, self._options)
        self.name = self._options.name or ""

    async def up(self, *, undo_if_cancelled: bool = False) -> Status:
        status = self._claimed or await self._backend.up(self._file, self._options, undo_if_cancelled=undo_if_cancelled)
        if self._spares.are_wanted:
            if not self._claimed:
                advice = "no spare was ready; `encamp spares` shows them, and any refill that has failed"
                self._backend.listener(Event(time.time(), "", "notice", advice, "warning"))
            self._spares.refill_in_background()
        return status
