"""The pool in this process's own state."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager

from encamp.errors import EncampError, InputError
from encamp.pool import hypervisors
from encamp.pool import ledger as ledgers
from encamp.pool.command import PoolCommand, R
from encamp.pool.ledger import Ledger
from encamp.service.runtime import Runtime
from encamp.times import parse_time

_LONGEST = 100 * 365 * 86400.0


class LocalPool:
    """Runs the pool's commands, and is what they work with."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    async def execute(self, command: PoolCommand[R]) -> R:
        return await command.perform(self)

    def reading(self) -> AbstractContextManager[Ledger]:
        return ledgers.reading(self.runtime.store.database, self.runtime.clouds.clock())

    def writing(self, *, dry_run: bool = False) -> AbstractContextManager[Ledger]:
        return ledgers.writing(self.runtime.store.database, self.runtime.clouds.clock(), dry_run=dry_run)

    def window(self, start: str, length: float) -> tuple[int, int]:
        """Returns the start and the end, in epoch seconds."""
        if not 0 < length <= _LONGEST:
            raise InputError("the length must be more than 0s, and at most 100 years")
        try:
            first = parse_time(start, self.runtime.clouds.clock())
        except ValueError as error:
            raise InputError(str(error)) from None
        return first, first + math.ceil(length)

    async def heal(self) -> list[str]:
        """Asks each cloud how its hypervisors are. Returns what changed, and what could not be asked."""
        store, clouds, said = self.runtime.store, self.runtime.clouds, []
        with self.reading() as ledger:
            sites = ledger.sites()
        for name, site in sites.items():
            try:
                said += await hypervisors.heal(store, clouds.at(site), name, clouds.clock())
            except EncampError as error:
                said.append(f"cannot check the hypervisors of {name}: {error}")
        return said
