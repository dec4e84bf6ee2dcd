"""Whoever made a request: whose environments they reach, their audit entries, and the operations that they queue."""

from __future__ import annotations

import asyncio
import hmac
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import sqlalchemy as sa

from encamp.errors import EncampError, NotFoundError, OperationError, OverLimitError
from encamp.model import new_id
from encamp.records import EnvironmentRecord
from encamp.server import bodies, logs, uploads, views
from encamp.server.room import CrowdedError
from encamp.server.scheduler import Scheduler
from encamp.server.server import Identity, Server, log
from encamp.service import wire
from encamp.service.command import Stage
from encamp.service.commands.down import Down
from encamp.service.commands.up import Up
from encamp.service.service import Service
from encamp.store import audit, queue, shares, tracking
from encamp.store.database import UnavailableError
from encamp.store.queue import UNFINISHED, QueuedOperation
from encamp.text import digest

T = TypeVar("T")

_SECONDS_TO_WAKE = 2.0


class Caller:
    """Acts on the environments of `owner`, who is the caller unless that is an administrator or a colleague.

    Its plain methods call the database, so a route reaches them through `read` or `write`.
    """

    def __init__(self, server: Server, scheduler: Scheduler, identity: Identity, owner: str | None = None) -> None:
        self.server, self.identity, self._scheduler = server, identity, scheduler
        self.owner = owner or identity.owner

    @cached_property
    def service(self) -> Service:
        return self.server.service(self.owner)

    async def read(self, work: Callable[..., T], *arguments: Any) -> T:
        """Calls `work`, which only reads the database, in a thread."""
        return await self.server.threads.reads.run(self.identity.owner, work, *arguments)

    async def write(self, work: Callable[..., T], *arguments: Any) -> T:
        """Calls `work`, which may write to the database, in a thread. One caller's calls take turns."""
        return await self.server.threads.writes.run(self.identity.owner, work, *arguments)

    def require_admin(self, what: str) -> None:
        if not self.identity.admin:
            self.note("refused", what, "forbidden")
            raise wire.ForbiddenError(f"only an administrator may {what}; that takes a token made with --admin")

    async def admin_only(self, what: str) -> None:
        """Refuses anybody but an administrator, for a route that is not in a thread."""
        if not self.identity.admin:
            await self.write(self.require_admin, what)

    @property
    def is_colleague(self) -> bool:
        """True if all that lets the caller in is a share."""
        return self.owner != self.identity.owner and not self.identity.admin

    def shared(self, name: str | None = None) -> list[EnvironmentRecord]:
        """Returns the owner's environments that are shared with the caller: all, or the one of this name."""
        found = [self.service.known(name)] if name else shares.shared_with(self.server.store, self.identity.owner)
        return [each for each in found if each and each.owner == self.owner and self.identity.owner in each.shares]

    def whose(self, everybody: bool, what: str) -> str | None:
        """Returns the owner that a listing is for, or None for an administrator who asks for everybody's."""
        if everybody:
            self.require_admin(what)
        return None if everybody else self.owner

    def note(self, action: str, subject: str, outcome: str = "done", owner: str | None = None) -> None:
        """Adds to the audit trail."""
        self.server.audit.note(**self._entry(action, subject, outcome, owner))

    def _entry(self, action: str, subject: str, outcome: str, owner: str | None = None) -> dict[str, object]:
        return {
            "time": self.server.clock(),
            "actor": self.identity.owner,
            "token": self.identity.token,
            "request_id": logs.REQUEST_ID.get(),
            "action": action,
            "owner": (owner or self.owner) if self.identity.admin or outcome != "forbidden" else self.identity.owner,
            "subject": subject,
            "outcome": outcome,
        }

    def is_awaited(self, name: str) -> bool:
        """Says whether the next operation for this name is an `up`."""
        waiting = self.server.queue.next_for(self.owner, name)
        return waiting is not None and waiting.action == Up.action

    async def submit(self, name: str, body: bodies.Body, key: str | None = None) -> QueuedOperation:
        """Queues a command. Once this returns it is stored, and some process will see it through."""
        earlier = await self.read(self.server.queue.with_key, self.owner, digest(key)) if key else None
        if isinstance(body, bodies.Upload) and not earlier:
            await self._check_upload(name, body)
        operation = await self.write(self._store, name, body, key)
        await self.wake(operation)
        return operation

    def _store(self, name: str, body: bodies.Body, key: str | None) -> QueuedOperation:
        stored = body.model_dump_json().encode()
        given_key, key = key or "", key and digest(key)

        def fingerprint_of(form: bytes) -> str:
            # The body may hold secrets. The key is stored only as a digest, so this cannot confirm a guess.
            return hmac.new(given_key.encode(), name.encode() + b"\0" + form, "sha256").hexdigest() if key else ""

        fingerprint = fingerprint_of(stored)
        operation = self.server.queue.with_key(self.owner, key) if key else None
        if operation is None:
            self._check_stage(name, body)
            action, now = bodies.command_class(body).action, self.server.clock()
            new = QueuedOperation(new_id(16), self.owner, name, action, self.identity.owner, now, key, fingerprint)
            operation = self._add(new, stored, tethered=bodies.is_tethered(body))
        if operation.fingerprint not in map(fingerprint_of, bodies.forms_of(body)):
            raise wire.ConflictError("this Idempotency-Key was used for another request; give each its own")
        return operation

    async def submit_down(self, name: str, key: str | None = None, *, purge: bool = False) -> QueuedOperation:
        return await self.submit(name, bodies.BODIES[Down.action](**Down(purge).to_json()), key)

    async def _check_upload(self, name: str, body: bodies.Upload) -> None:
        """Refuses at once what can be seen to be wrong with a file without asking a cloud."""
        try:
            async with uploads.unpacked(self.server, self.owner, body) as source:
                await self.server.threads.files.run(
                    self.owner, uploads.check, self.server, self.owner, name, body, source
                )
        except (CrowdedError, UnavailableError):
            raise
        except EncampError as error:
            action = f"environment.{bodies.command_class(body).action}"
            await self.write(self.note, action, name, wire.Error.of(error).code)
            raise

    def _check_stage(self, name: str, body: bodies.Body) -> None:
        command = bodies.command_class(body)
        if Stage.ABSENT not in command.touches and not self.is_awaited(name):
            self.service.stored(name, ended=Stage.DOWN in command.touches)
        if bodies.is_tethered(body) and (
            self.is_awaited(name) or self.service.stored_or_new(name).status not in ("new", "down")
        ):
            raise wire.ConflictError(f"{name} is up already, and this would take it down; choose another name")

    def _add(self, operation: QueuedOperation, body: bytes, *, tethered: bool) -> QueuedOperation:
        settings, owner, name = self.server.settings, self.owner, operation.name
        most = settings.limits_of(owner).operations
        if operation.action == Down.action:  # there is always room to clean up
            most = max(2 * most, 1)

        def admit(connection: sa.Connection, unfinished: int) -> None:
            if unfinished >= most:
                raise OverLimitError(f"{owner} has {unfinished} unfinished operations; wait for some to end")
            audit.note(connection, **self._entry(f"environment.{operation.action}", name, "accepted"))
            if operation.action == Down.action:
                overtaken = OperationError(f"a `down` of {name} went ahead of this, so it was not run")
                queue.drop_queued(
                    connection, owner, name, views.failure(overtaken), operation.created, but=[Down.action]
                )
            if tethered:
                tracking.set_tether(connection, owner, name, operation.created + settings.tether_timeout)

        return self.server.queue.add(operation, body, admit)

    async def wake(self, operation: QueuedOperation) -> None:
        """Tells the scheduler that an operation's environment has work."""
        try:
            async with asyncio.timeout(_SECONDS_TO_WAKE):
                await self.server.threads.at_work(self._scheduler.wake(operation.owner, operation.name))
        except Exception as error:  # the work is stored, and the next scan finds it
            log.warning("cannot wake %s: %r", operation.name, error)

    def operation(self, operation_id: str) -> QueuedOperation:
        """Returns an operation that this caller may see."""
        self.server.check_running()
        operation = self.server.queue.get(operation_id)
        if operation is None or not (self.identity.admin or operation.owner == self.identity.owner):
            raise NotFoundError(f"there is no operation {operation_id!r}")
        return operation

    async def wait_for(self, operation_id: str, seconds: float | None) -> QueuedOperation:
        """Returns an operation once it has ended, or after `seconds`."""
        deadline = None if seconds is None else time.monotonic() + seconds
        while True:
            operation = await self.read(self.operation, operation_id)
            left = None if deadline is None else deadline - time.monotonic()
            if operation.status not in UNFINISHED or (left is not None and left <= 0):
                return operation
            await self.server.relay.news_of(operation, left)
