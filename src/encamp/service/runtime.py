"""The store and the clouds that all commands in a process share, and the right to write."""

from __future__ import annotations

import asyncio
import functools
import getpass
import os
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from encamp.engine.cloud import Clock, Clouds
from encamp.engine.context import Context
from encamp.engine.journal import Journal, Listener
from encamp.engine.pacing import Deadline
from encamp.errors import BusyError, OverLimitError
from encamp.model import Event, new_id
from encamp.provider import Provider
from encamp.records import EnvironmentRecord
from encamp.service.actors import actor_for
from encamp.service.naming import Names
from encamp.service.options import LOCK_SECONDS, default_home
from encamp.spec.catalog import Catalog
from encamp.spec.shelves import UPLOADED
from encamp.store.store import Store
from encamp.text import span

if TYPE_CHECKING:
    from encamp.spec.upload import Offer

T = TypeVar("T")


def default_owner() -> str:
    try:
        return os.environ.get("ENCAMP_OWNER") or getpass.getuser()
    except (KeyError, OSError):  # a user id with no name, as in many containers
        return str(os.getuid())


class Runtime(Names):
    """The store and the clouds, as one owner uses them."""

    def __init__(
        self,
        home: Path | None = None,
        listener: Listener | None = None,
        providers: Mapping[str, type[Provider]] | None = None,
        clock: Clock = time.time,
        *,
        store: Store | None = None,
        clouds: Clouds | None = None,
    ) -> None:
        self.store = store or Store((home or default_home()).absolute())
        self.home = self.store.home
        self.owner = default_owner()
        self.clouds = clouds or Clouds(Catalog(self.home, providers), clock)
        self.listener: Listener = listener or (lambda event: None)
        self.lock_timeout = LOCK_SECONDS
        self.sandboxed = False
        self.offer: Offer | None = None  # a server's providers, which are the only ones there
        self.longest_ttl: float | None = None  # a server's limit for this owner

    @classmethod
    def serving(cls, store: Store, clouds: Clouds, owner: str, offer: Offer, listener: Listener | None) -> Self:
        """Makes one for an owner on a server. The store and the clouds are the server's to close."""
        runtime = cls(listener=listener, store=store, clouds=clouds)
        runtime.owner, runtime.offer, runtime.sandboxed = owner, offer, True
        return runtime

    @property
    def on_server(self) -> bool:
        return self.offer is not None

    async def compute(self, work: Callable[[], T]) -> T:
        """Does long work that needs no cloud. A server does it in a thread, so that other environments go on."""
        if not self.on_server:
            return work()
        running = asyncio.ensure_future(asyncio.to_thread(work))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            await asyncio.gather(running, return_exceptions=True)  # or it would run on without its caller's lock
            raise

    def check_lifetime(self, seconds: float | None) -> None:
        """Refuses to give an environment more time than its owner may have."""
        if self.longest_ttl and seconds and seconds > self.longest_ttl:
            raise OverLimitError(
                f"an environment of {self.owner} may have {span(self.longest_ttl)} left, and this would give it "
                f"{span(seconds)}; ask for less, and `encamp extend` it later",
                never=True,
            )

    async def disconnect(self) -> None:
        await self.clouds.close()

    def close(self) -> None:
        self.store.close()

    async def aclose(self) -> None:
        await self.disconnect()
        self.close()

    def known(self, name: str) -> EnvironmentRecord | None:
        return self.store.environment(self.owner, name)

    def all_known(self) -> list[EnvironmentRecord]:
        return self.store.environments(owner=self.owner)

    def warn(self, message: str, status: str = "warning") -> None:
        """Shows a message without storing it."""
        self.listener(Event(self.clouds.clock(), "", status, message, "warning"))

    def stored_or_new(self, name: str) -> EnvironmentRecord:
        """Returns the record for an `up`. An ended environment lives on only if it has retained something."""
        environment = self.store.environment(self.owner, name)
        if environment and (environment.status != "down" or self.store.records(environment.id)):
            return environment
        return EnvironmentRecord(new_id(), name, self.owner, created=self.clouds.clock())

    def reading(self, environment: EnvironmentRecord) -> Context:
        """Loads an environment for the engine. Nothing is stored unless the context takes over."""
        journal = Journal(self.store, environment, self.clouds.clock, self.listener)
        # What a caller sent to a server stays confined, even when the operator's own command comes upon it.
        sandboxed = self.sandboxed or environment.manifest.get("directory") == UPLOADED
        if self.on_server:
            journal.longest_log = 2**20
        return Context(journal, self.clouds, functools.partial(actor_for, self), sandboxed=sandboxed)

    def has_writer(self, environment: EnvironmentRecord) -> bool:
        return self.store.lock(environment.owner, environment.name).holder() is not None

    @asynccontextmanager
    async def turn(
        self, name: str, purpose: str, *, owner: str | None = None, timeout: float | None = None
    ) -> AsyncIterator[None]:
        """Waits to be the one writer (rule 11)."""
        lock = self.store.lock(owner or self.owner, name)
        least, most = pace = (0.02, 0.5)
        deadline = Deadline(self.lock_timeout if timeout is None else timeout, pace)
        said = None
        while not lock.acquire(f"encamp {purpose}"):
            holder = lock.holder() or "another process"
            left = deadline.left
            if left <= 0:
                raise BusyError(f"{name} is held by {holder}. Nothing was changed; run this again once that has ended.")
            if holder != said:
                self.warn(f"{name} is held by {holder}", "waiting")
                said = holder
            await asyncio.sleep(min(max(deadline.waited / 4, least), most, left))
        try:
            yield
        finally:
            lock.release()
