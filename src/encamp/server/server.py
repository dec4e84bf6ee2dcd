"""What every owner's work in one process shares: the store, the clouds and the operator's settings."""

from __future__ import annotations

import copy
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from encamp.engine.cloud import Clock, Clouds
from encamp.engine.journal import Listener
from encamp.errors import OperationError
from encamp.model import Event
from encamp.provider import Provider
from encamp.records import EnvironmentRecord
from encamp.server import settings
from encamp.server.limits import Quota
from encamp.server.lookout import Lookout
from encamp.server.policy import Policy
from encamp.server.relay import Relay
from encamp.server.room import Room
from encamp.server.threads import Threads
from encamp.service.service import Service
from encamp.service.wire import UnauthorizedError
from encamp.spec.catalog import Catalog
from encamp.spec.manifest import Header
from encamp.store.audit import Audit
from encamp.store.queue import Queue
from encamp.store.store import Store
from encamp.store.tokens import Token, Tokens
from encamp.store.tracking import Drift, Tethers, Usage

SERVER = "(server)"
"""The actor of what the server does by itself. No owner can have this name."""

log = logging.getLogger("encamp.server")


class StoppingError(OperationError):
    """This process is about to end."""


@dataclass(frozen=True)
class Identity:
    owner: str
    admin: bool
    token: str | None = None  # its id


class Server:
    """The store, the clouds and the settings. It keeps no truth in memory, so many can share a database."""

    def __init__(
        self,
        store: Store,
        config: Path | None = None,
        providers: Mapping[str, type[Provider]] | None = None,
        clock: Clock = time.time,
    ) -> None:
        self.store, self.clock = store, clock
        self.clouds = Clouds(Catalog(store.home, providers), clock)
        loaded = settings.load(config, self.clouds.catalog)
        self.settings, self.offer = loaded.file, loaded.offer
        self.queue = Queue(store)
        self.tokens = Tokens(store.database)
        self.audit = Audit(store.database)
        self.usage = Usage(store.database)
        self.tethers = Tethers(store.database)
        self.drift = Drift(store.database)
        capacity = self.settings.capacity
        self.relay = Relay(self.queue, clock, capacity.progress, self.check_running)
        self.followed = Lookout(self._marks_of_streams)
        self.threads = Threads(capacity.patience)
        self.planning = Room("another plan", capacity.plans, capacity.plans // 2)
        self.sessions = Room("another command on a machine", capacity.sessions, capacity.sessions // 2)
        self.gathering = Room("another machine's artifacts", 8, 4)
        self.receiving = Room("another large request", capacity.receiving, capacity.receiving * 2 // 3)
        self.unpacked = Room("another large bundle", capacity.unpacked, capacity.unpacked * 2 // 3)
        self.stopping = False

    async def aclose(self) -> None:
        await self.relay.aclose()
        await self.clouds.close()
        self.threads.close()
        self.store.close()

    def check_running(self) -> None:
        """Tells the caller of a request that waits to come back, once the server is stopping."""
        if self.stopping:
            raise StoppingError("the server is stopping; try again shortly")

    def authenticate(self, token: str) -> Identity:
        """Returns whose token this is, or raises UnauthorizedError."""
        return self._identity(self.tokens.find(token))

    def check_token(self, token_id: str) -> None:
        """Raises UnauthorizedError if a token has stopped being valid. A stream outlasts the request that showed it."""
        self._identity(self.tokens.get(token_id))

    def _marks_of_streams(self, keys: list[tuple[str, str, str | None]]) -> dict[tuple[str, str, str | None], object]:
        """Returns, for each owner, name and token, something that changes whenever that stream has to look again."""
        self.check_running()
        latest = self.store.latest_events({name for _, name, _ in keys})
        busy = {(owner, name) for owner, name, _ in self.queue.unfinished()}
        valid = self.tokens.valid({token for _, _, token in keys if token}, self.clock())
        return {key: (latest.get(key[:2]), key[:2] in busy, key[2] in valid) for key in keys}

    def mark_at_rest(self, environment: EnvironmentRecord, last_event: int) -> object:
        """Returns the mark that a stream has for as long as nothing happens after that event."""
        return (environment.id, environment.status, last_event), False, True

    def _identity(self, token: Token | None) -> Identity:
        status = token.status(self.clock()) if token else "unknown"
        if token is None or status != "valid":
            what = {"unknown": "is not this server's", "expired": "has expired", "revoked": "has been revoked"}[status]
            raise UnauthorizedError(f"the token {what}; an administrator makes one with `encamp token create`")
        return Identity(token.owner, token.admin, token.id)

    def service(
        self,
        owner: str,
        listener: Listener | None = None,
        admit: Callable[[Header, int], None] = lambda header, machines: None,
    ) -> Service:
        """Returns an owner's service, which needs no closing. All it compiles is held to rule 13 and to `admit`."""
        # Shallow copies: the same providers and watchers, under restrictions of its own.
        clouds = copy.copy(self.clouds)
        clouds.catalog = copy.copy(clouds.catalog)
        clouds.catalog.restrictions = policy = Policy(self.clouds.catalog, self.offer, self.settings.allow, admit)
        policy.most_characters, policy.sandbox = self.settings.capacity.expanded, self.settings.sandbox
        service = Service.serving(self.store, clouds, owner, self.offer, listener)
        service.longest_ttl = self.settings.limits_of(owner).ttl
        return service

    def open_types(self) -> list[str]:
        """Returns the provider types that `allow` lets callers use with no declaration."""
        return [name for name in self.settings.allow if name in self.clouds.catalog.types]

    def quota(self, owner: str, name: str, *, reserves: bool) -> Quota:
        return Quota(self.usage, self.settings.limits_of(owner), owner, name, reserves=reserves)

    def note(self, action: str, owner: str, subject: str, outcome: str = "done") -> None:
        """Puts something that the server did by itself on the audit trail."""
        self.audit.note(time=self.clock(), actor=SERVER, action=action, owner=owner, subject=subject, outcome=outcome)
        log.info(action, extra={"fields": {"owner": owner, "subject": subject, "outcome": outcome}})


def log_warning(event: Event) -> None:
    """Logs the warnings of work that no caller is following."""
    if event.status == "warning":
        log.warning(event.message)
