"""Whole hosts from the pool. Making one is handing it over, and deleting one is taking it back."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar

from encamp.pool import ledger as ledgers
from encamp.pool.ledger import Ledger
from encamp.provider import Kind, Provider, TransientError
from encamp.providers.pool.host import WholeHost
from encamp.store.database import UnavailableError
from encamp.store.store import Store
from encamp.text import counted


class PoolProvider(Provider):
    """Its cloud is the pool's own tables, in the same state folder."""

    kinds: ClassVar[dict[str, type[Kind[Any]]]] = {"machine": WholeHost}
    grace = 0.0
    pace = (0.02, 2.0)
    call_timeout = 3600.0  # a call may run a playbook
    patience = 3600.0  # and a host may still be in its last holder's
    concurrency = delete_concurrency = 32

    @cached_property
    def store(self) -> Store:
        return Store(self.home.parent)

    @contextmanager
    def ledger(self, *, writing: bool = False) -> Iterator[Ledger]:
        try:
            with (ledgers.writing if writing else ledgers.reading)(self.store.database, time.time()) as ledger:
                yield ledger
        except UnavailableError as error:
            raise TransientError(str(error)) from error

    async def diagnose(self) -> str:
        with self.ledger() as ledger:
            return f"{counted(len(ledger.hosts), 'host')}; `encamp pool add` adds one"

    async def close(self) -> None:
        if "store" in vars(self):
            self.store.close()
