"""All that one caller may do. The API and the web page both go through here, which checks the owner and audits."""

from __future__ import annotations

import asyncio
import dataclasses
import hmac
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import cached_property

import sqlalchemy as sa

from encamp.engine.pacing import together
from encamp.errors import EncampError, NotFoundError, OverLimitError
from encamp.model import new_id
from encamp.records import EnvironmentRecord
from encamp.server import bodies, drift, logs, uploads, views
from encamp.server.scheduler import Scheduler
from encamp.server.server import Identity, Server, log
from encamp.service import wire
from encamp.service.command import Stage
from encamp.service.commands.down import Down
from encamp.service.report import PlanReport, Status
from encamp.service.service import Service
from encamp.service.status import observed_status, recorded_status
from encamp.store import audit, tracking
from encamp.store.queue import UNFINISHED, Request
from encamp.text import digest

_SECONDS_TO_WAKE = 2.0
_SECONDS_BETWEEN_READS = 0.25
_EVENTS_AT_ONCE = 1000


class Caller:
    """Acts on the environments of `owner`, who is the caller unless that is an administrator."""

    def __init__(self, server: Server, scheduler: Scheduler, identity: Identity, owner: str | None = None) -> None:
        self.server, self.identity, self._scheduler = server, identity, scheduler
        self.owner = owner or identity.owner
        if self.owner != identity.owner:
            self.require_admin("act for another owner")

    @cached_property
    def service(self) -> Service:
        return self.server.service(self.owner)

    def require_admin(self, what: str) -> None:
        if not self.identity.admin:
            self.note("refused", what, "forbidden")
            raise wire.ForbiddenError(f"only an administrator may {what}; that takes a token made with --admin")

    def note(self, action: str, subject: str, outcome: str = "done", owner: str | None = None) -> None:
        self.server.audit.note(**self._entry(action, subject, outcome, owner))

    def _entry(self, action: str, subject: str, outcome: str, owner: str | None = None) -> dict[str, object]:
        who = {"actor": self.identity.owner, "token": self.identity.token, "request_id": logs.REQUEST_ID.get()}
        whose = (owner or self.owner) if self.identity.admin else self.identity.owner
        return {
            **who,
            "time": self.server.clock(),
            "action": action,
            "owner": whose,
            "subject": subject,
            "outcome": outcome,
        }

    async def status(self, name: str, *, observe: bool = False) -> Status:
        """As recorded, with the drift last noticed. With `observe`, as the cloud has it now."""
        environment = self.service.known(name)
        if (environment is None or environment.status == "down") and self._is_awaited(name):
            return Status(name=name, id=None, status="queued", owner=self.owner)
        return await self._status(environment or self.service.stored(name), observe)

    def _is_awaited(self, name: str) -> bool:
        return (waiting := self.server.requests.next_for(self.owner, name)) is not None and waiting.action == "up"

    async def _status(self, environment: EnvironmentRecord, observe: bool) -> Status:
        run = self.service.reading(environment)
        at_rest = environment.status in ("ready", "stopped", "down", "scheduled")
        at_work = not at_rest and bool(
            self.server.requests.next_for(environment.owner, environment.name) or self.service.has_writer(environment)
        )
        if observe:
            return views.public(await observed_status(run, has_writer=at_work))
        drift.recall(run, self.server.drift.last_seen(environment), at_work=at_work)
        return views.public(recorded_status(run))

    async def statuses(
        self, cursor: str | None, limit: int, *, everybody: bool = False, observe: bool = False
    ) -> wire.Page[Status]:
        """Of those that are up, or have retained something."""
        if everybody:
            self.require_admin("list everybody's environments")
        found, following = self._page(None if everybody else self.owner, cursor, limit, ended=False)
        if observe:  # side by side, so that they share their listings
            return wire.Page(items=await together(self._status(each, True) for each in found), next=following)
        items = []
        for environment in found:
            items.append(await self._status(environment, False))
            await asyncio.sleep(0)
        return wire.Page(items=items, next=following)

    def origins(self, name: str | None, cursor: str | None, limit: int) -> wire.Page[wire.Origin]:
        if name:
            found, following = list(filter(None, [self.service.known(name)])), None
        else:
            found, following = self._page(self.owner, cursor, limit, ended=True)
        return wire.Page(
            items=[wire.Origin.model_validate(each, from_attributes=True) for each in found], next=following
        )

    def _page(
        self, owner: str | None, cursor: str | None, limit: int, *, ended: bool
    ) -> tuple[list[EnvironmentRecord], str | None]:
        after, _, name = (cursor or "").rpartition("/")
        keys = self.server.store.names(owner, (after, name), limit + 1, ended=ended)
        found = [each for key in keys[:limit] if (each := self.server.store.environment(*key))]
        return found, "/".join(keys[limit - 1]) if len(keys) > limit else None

    def resources(self, name: str) -> list[wire.Resource]:
        environment = self.service.stored(name, ended=True)
        run = self.service.reading(environment)
        drift.recall(run, self.server.drift.last_seen(environment), at_work=True)
        needs = {key: dict.fromkeys([*record.after, *record.holds]) for key, record in run.records.items()}
        return [
            wire.Resource(**dataclasses.asdict(each), after=list(needs[each.key]))
            for each in recorded_status(run).resources
        ]

    def outputs(self, name: str, *, secrets: bool) -> dict[str, object]:
        outputs = self.service.outputs(name)
        if secrets:
            self.note("secrets.read", name)
        return outputs if secrets else self.service.hider(name)(outputs)

    def logins(self, name: str) -> wire.Logins:
        run = self.service.reading(self.service.stored(name))
        self.note("secrets.read", name)
        return views.logins(run)

    def kubeconfig(self, name: str) -> str:
        text = self.service.render(name, "kubeconfig")
        self.note("secrets.read", name)
        return text

    def sign(self, name: str, request: str, cluster: str | None, seconds: float | None) -> str:
        certificate = self.service.sign(name, request, cluster, seconds)
        self.note("certificate.sign", name)
        return certificate

    def events(self, name: str, after: int, limit: int) -> list[wire.NumberedEvent]:
        found = self.server.store.events(self.service.stored(name, ended=True).id, after, limit)
        return [wire.NumberedEvent.of(*each) for each in found]

    async def follow(self, name: str, after: int) -> AsyncIterator[list[wire.NumberedEvent]]:
        """Batches of events, empty when there is no news, until it is down or the token stops being valid."""
        followed = None
        while True:
            self.server.check_running()
            if self.identity.token:
                self.server.caller_of(self.identity.token)
            awaited, environment = not followed and self._is_awaited(name), self.service.known(name)
            if awaited and (environment is None or environment.status == "down"):
                found = []
            elif environment is None or followed not in (None, environment.id):
                return
            else:
                followed, found = environment.id, self.server.store.events(environment.id, after, _EVENTS_AT_ONCE)
                if environment.status == "down" and not found:
                    return
            yield [wire.NumberedEvent.of(*each) for each in found]
            after = found[-1][0] if found else after
            await asyncio.sleep(0 if found else _SECONDS_BETWEEN_READS)

    async def needs(self, name: str, upload: bodies.Upload) -> list[wire.Need]:
        return await asyncio.to_thread(uploads.needs, self.server, self.owner, name, upload)

    async def plan(self, name: str, upload: bodies.Upload) -> PlanReport:
        project = await asyncio.to_thread(uploads.check, self.server, self.owner, name, upload)
        return await self.service.plan(project.source, project.options)

    async def submit(self, name: str, body: bodies.Body, key: str | None = None) -> wire.Operation:
        """Queues a command. Once this returns it is stored, and some process will see it through."""
        stored = body.model_dump_json().encode()
        # The body may hold secrets. The key is stored only as a digest, so the fingerprint cannot confirm a guess.
        fingerprint = hmac.new(key.encode(), name.encode() + b"\0" + stored, "sha256").hexdigest() if key else ""
        key = key and digest(key)
        request = self.server.requests.with_key(self.owner, key) if key else None
        if request is None:
            await self._check(name, body)
            request = self._queue(name, body, stored, key, fingerprint)
        if request.fingerprint != fingerprint:
            raise wire.ConflictError("this Idempotency-Key was used for another request; give each its own")
        await self.wake(name)
        return views.operation(request)

    async def submit_down(self, name: str, key: str | None = None, *, purge: bool = False) -> wire.Operation:
        return await self.submit(name, bodies.BODIES[Down.action](**Down(purge).to_json()), key)

    async def _check(self, name: str, body: bodies.Body) -> None:
        """Refuses at once what can be seen to be wrong without asking a cloud."""
        command = bodies.command_class(body)
        if isinstance(body, bodies.Upload):
            try:
                await asyncio.to_thread(uploads.check, self.server, self.owner, name, body)
            except EncampError as error:
                self.note(f"environment.{command.action}", name, wire.Error.of(error).code)
                raise
        if Stage.ABSENT not in command.touches and not self._is_awaited(name):
            self.service.stored(name, ended=Stage.DOWN in command.touches)
        if bodies.is_tethered(body) and (
            self._is_awaited(name) or self.service.stored_or_new(name).status not in ("new", "down")
        ):
            raise wire.ConflictError(f"{name} is up already, and this would take it down; choose another name")

    def _queue(self, name: str, body: bodies.Body, stored: bytes, key: str | None, fingerprint: str) -> Request:
        server, owner, now = self.server, self.owner, self.server.clock()
        action = bodies.command_class(body).action
        most = server.settings.limits_of(owner).operations

        def admit(connection: sa.Connection, unfinished: int) -> None:
            if unfinished >= most * (2 if action == Down.action else 1):  # there is always room to clean up
                raise OverLimitError(f"{owner} has {unfinished} unfinished operations; wait for some to end")
            audit.note(connection, **self._entry(f"environment.{action}", name, "accepted"))
            if bodies.is_tethered(body):
                tracking.set_tether(connection, owner, name, now + server.settings.tether_timeout)

        request = Request(
            id=new_id(16),
            owner=owner,
            name=name,
            action=action,
            actor=self.identity.owner,
            key=key,
            fingerprint=fingerprint,
            created=now,
        )
        return server.requests.add(request, stored, admit)

    async def wake(self, name: str, owner: str | None = None) -> None:
        try:
            async with asyncio.timeout(_SECONDS_TO_WAKE):
                await self._scheduler.wake(owner or self.owner, name)
        except Exception as error:  # the work is stored, and the next scan finds it
            log.warning("cannot wake %s: %r", name, error)

    def operations(self, name: str | None, before: int | None, limit: int) -> wire.Page[wire.Operation]:
        found = self.server.requests.page(limit + 1, before, owner=self.owner, name=name)
        following = str(found[limit - 1].number) if len(found) > limit else None
        return wire.Page(items=[views.operation(each) for each in found[:limit]], next=following)

    def _request(self, operation: str) -> Request:
        self.server.check_running()
        request = self.server.requests.get(operation)
        if request is None or not (self.identity.admin or request.owner == self.identity.owner):
            raise NotFoundError(f"there is no operation {operation!r}")
        return request

    async def operation(self, operation: str, wait: float = 0) -> wire.Operation:
        """Waits up to `wait` seconds for it to end."""
        with suppress(TimeoutError):
            async with asyncio.timeout(wait):
                while (request := self._request(operation)).status in UNFINISHED and wait:
                    await self.server.relay.news_of(request, progress=False)
        return views.operation(self._request(operation))

    async def progress(self, operation: str, after: int, wait: float = 0) -> wire.Progress:
        """Waits up to `wait` seconds for news."""
        deadline = asyncio.get_running_loop().time() + wait
        while True:
            request = self._request(operation)  # first, so that a finished one has all its events
            found = self.server.requests.progress(request, after, _EVENTS_AT_ONCE)
            if found or request.status not in UNFINISHED or asyncio.get_running_loop().time() >= deadline:
                break
            await self.server.relay.news_of(request, progress=True)
        events = [wire.NumberedEvent.of(*each) for each in found]
        return wire.Progress(operation=views.operation(request), events=events, more=len(found) == _EVENTS_AT_ONCE)

    async def cancel(self, operation: str) -> wire.Operation:
        request = self._request(operation)
        if request.status in UNFINISHED:
            self.server.requests.cancel(request, self.server.clock())
            self.note("operation.cancel", f"{request.name} {request.id}", owner=request.owner)
            await self.wake(request.name, request.owner)
        return views.operation(self._request(operation))

    def renew_tether(self, name: str) -> wire.Tether:
        seconds = self.server.settings.tether_timeout
        if not self.server.tethers.renew(self.owner, name, self.server.clock() + seconds):
            raise NotFoundError(f"no environment called {name!r} is tethered")
        return wire.Tether(timeout=seconds)

    def untether(self, name: str) -> None:
        self.service.stored(name)
        self.server.tethers.set(self.owner, name, None)
        self.note("environment.untether", name)
