"""The backend that works through a server."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import re
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from encamp.client import sending
from encamp.client.folder import Folder, FolderError
from encamp.client.following import Follower
from encamp.client.link import Link
from encamp.client.pool import RemotePool
from encamp.errors import EncampError, InputError, NotFoundError, OperationError
from encamp.model import Event
from encamp.pool.model import SCHEDULED
from encamp.records import EnvironmentRecord
from encamp.service import naming, wire
from encamp.service.backend import Backend, View
from encamp.service.command import Command, ProjectCommand, R
from encamp.service.commands.spare import Claim
from encamp.service.commands.up import Up
from encamp.service.naming import File
from encamp.service.options import LOCK_SECONDS, Project, UpOptions, default_home
from encamp.service.report import Collection, Finding, LogReport, PlanReport, SparesReport, Status
from encamp.spec.manifest import Source
from encamp.ssh import connections
from encamp.text import digest
from encamp.threads import aside, detach

_SECONDS_BETWEEN_READS = 0.5


class Remote(Backend):
    is_remote = True

    def __init__(
        self, home: Path | None = None, listener: Callable[[Event], None] | None = None, owner: str | None = None
    ) -> None:
        self.home = (home or default_home()).absolute()
        self.owner = owner or ""
        self.listener = listener or (lambda event: None)
        self.lock_timeout = LOCK_SECONDS
        self._link = Link(lambda message: self.warn(message, "waiting"), owner)
        self._folder = Folder(self.home / "remote" / digest([self._link.url, self._link.token])[:12], self._link.url)
        self._views: dict[str, View] = {}
        self._tethers: dict[str, threading.Event] = {}  # set to let go

    async def disconnect(self) -> None:
        """Does nothing, because no connection outlasts its request."""

    def close(self) -> None:
        while self._tethers:
            name, released = self._tethers.popitem()
            released.set()
            with suppress(EncampError):  # the name is free anyway once its tether has lapsed
                self._link.call(type(None), "DELETE", f"/runs/{name}", patient=False)

    @property
    def pool(self) -> RemotePool:
        return RemotePool(self._link)

    async def execute(self, name: str, command: Command[R]) -> R:
        result: R = await self._result_of(await self._submit(name, command))
        return result

    async def _submit(self, name: str, command: Command[Any]) -> wire.Operation:
        """Sends a command, and follows its operation to the end."""
        path = self._path(name)
        if self.owner:
            await aside(self._check_owner)
        body = command.in_zone(sending.local_zone()).to_json()
        if isinstance(command, ProjectCommand):
            body |= await aside(lambda: sending.upload_of(self._link, name, command.project))
        self._views.pop(name, None)
        return await Follower(self._link, self.listener, self.lock_timeout).run(path, body)

    def _check_owner(self) -> None:
        """Refuses a misspelt owner, for whom a `down` would succeed and an `up` would make what nobody sees."""
        if not (next(self._link.items(wire.TokenReport, "/tokens"), None) or self.all_known()):
            raise InputError(f"nobody on this server is called {self.owner!r}; `encamp token list` names the owners")

    async def _result_of(self, operation: wire.Operation) -> Any:
        if operation.result is None:
            return operation.report
        connections.hang_up(operation.result.id or "")
        status = await self._with_local_paths(operation.result)
        view = self._views.get(status.name)
        if view and view.problem:  # whoever asked for a change goes on to use those files
            raise FolderError(view.problem)
        return status

    async def up(self, file: File | Source, options: UpOptions, *, undo_if_cancelled: bool = False) -> Status:
        name, project = await aside(lambda: naming.project_of(self, file, options))
        tethered = name in self._tethers
        if tethered:
            detach(functools.partial(self._renew_tether, name, self._tethers[name]))
        operation = await self._submit(name, Up.of(project, undo_if_cancelled=undo_if_cancelled, tethered=tethered))
        if operation.result and operation.result.starts and (options.wait or tethered):
            operation = await self._follow_start(operation, operation.result.starts)
        status: Status = await self._result_of(operation)
        return status

    async def _follow_start(self, up: wire.Operation, starts: str) -> wire.Operation:
        """Waits for the server to start the lease that `up` has booked, and returns the operation that did."""
        name, announced = up.environment, False
        while True:
            status = (await aside(lambda: self.stored(name, ended=True))).status
            page = await self._link.ask(wire.Page[wire.Operation], "GET", "/operations", environment=name)
            for later in page.items:
                if later.id == up.id:
                    break
                if later.action == "begin":
                    return await Follower(self._link, self.listener, float("inf")).see_out(later)
            if status == "down":
                raise OperationError(f"{name} was taken down before its lease started")
            if status != SCHEDULED:
                return up
            if not announced:
                self.warn(f"for its lease to start at {starts}", "waiting")
                announced = True
            await asyncio.sleep(_SECONDS_BETWEEN_READS)

    async def down(self, name: str, *, purge: bool = False) -> Status:
        if self.owner:
            return await super().down(name, purge=purge)
        own = await aside(lambda: self.known(name))
        status = await super().down(name, purge=purge)
        if own is None or own.status == "down":
            await aside(lambda: self._name_those_left_up(name, is_repeated=status.id is not None))
        return status

    def _name_those_left_up(self, name: str, *, is_repeated: bool) -> None:
        """Names others' environments of this name, after a `down` that found none of the caller's.

        Others' use of a name must not break a clean-up.
        """
        me = self._link.call(wire.Me, "GET", "/me")
        seen = self._link.items(Status, "/environments", shared=True, everybody=me.admin)
        for each in (each for each in seen if each.name == name and each.status != "down" and each.owner != me.owner):
            if not me.admin:
                self.warn(f"{each.owner}'s {name}, which is shared with you, stays up; only they can end it")
                continue
            said = f"{each.owner}'s {name} stays up; add --owner {each.owner} to take it down"
            if not is_repeated:
                raise NotFoundError(f"{said}, or --owner {me.owner} if you mean only your own")
            self.warn(said)

    async def erase(self, environment_id: str, provider: str, file: File, *, purge: bool) -> list[str]:
        body = {"id": environment_id, "provider": provider, "purge": purge}
        gone = await self._link.ask(list[str], "POST", "/gc/erase", body, repeatable=True)
        for key in gone:
            self.listener(Event(time.time(), key, "deleted"))
        return gone

    async def collect(self, file: File, provider: str | None, *, grace: float, remove: bool) -> Collection:
        body = {"provider": provider, "grace": grace, "remove": remove}
        return await self._link.ask(Collection, "POST", "/gc", body, repeatable=True)

    def tether(self, file: File, options: UpOptions) -> UpOptions:
        name = naming.name_to_tether(self, file, options.name, options.variables)
        if not options.name:
            run = {"name": name, "source": str(Source(file).path)}
            with suppress(NotFoundError):  # an older server has no such route
                name = self._link.call(wire.RunName, "POST", "/runs", run, repeatable=True).name
        self._tethers[name] = threading.Event()
        return dataclasses.replace(options, name=name)

    def _renew_tether(self, name: str, released: threading.Event) -> None:
        """Tells the server, again and again, that this process is alive."""
        pause = _SECONDS_BETWEEN_READS
        while not released.wait(pause):
            with suppress(EncampError):  # not accepted yet, or the server is away
                pause = self._link.call(wire.Tether, "PUT", f"{self._path(name)}/tether").timeout / 5

    async def claim(self, name: str, project: Project) -> Status:
        operation = await self._submit(name, Claim(project))
        self._tethers[name] = threading.Event()
        detach(functools.partial(self._renew_tether, name, self._tethers[name]))
        status: Status = await self._result_of(operation)
        return status

    async def untether(self, name: str) -> None:
        if name in self._tethers:
            self._tethers[name].set()
        await self._link.ask(type(None), "DELETE", f"{self._path(name)}/tether", repeatable=True)

    def is_behind(self) -> bool:
        return False

    async def catch_up(self, but_start: str | None = None) -> None:
        """Does nothing, because the server keeps the time."""

    async def whose(self) -> str:
        return self.owner or (await self._link.ask(wire.Me, "GET", "/me")).owner

    def known(self, name: str) -> EnvironmentRecord | None:
        return next(iter(self._origins(name)), None) if re.fullmatch(wire.NAME, name) else None

    def all_known(self) -> list[EnvironmentRecord]:
        return self._origins(None)

    def _origins(self, name: str | None) -> list[EnvironmentRecord]:
        origins = self._link.items(wire.Origin, "/origins", name=name)
        return [EnvironmentRecord(owner="", **dict(each)) for each in origins]

    def _path(self, name: str) -> str:
        if not re.fullmatch(wire.NAME, name):
            self.stored(name)  # which says that there is none, and names those that there are
        return f"/environments/{name}"

    async def plan(self, file: File | Source, options: UpOptions) -> PlanReport:
        name, project = await aside(lambda: naming.project_of(self, file, options))
        upload = await aside(lambda: sending.upload_of(self._link, name, project))
        return await self._link.ask(PlanReport, "POST", f"{self._path(name)}/plan", upload, repeatable=True)

    async def spares(self, project: Project) -> SparesReport:
        name = naming.fresh_name(project.source, project.options.variables)
        upload = await aside(lambda: sending.upload_of(self._link, name, project))
        return await self._link.ask(SparesReport, "POST", "/spares", upload, repeatable=True)

    async def status(self, name: str) -> Status:
        status = await self._link.ask(Status, "GET", self._path(name), observe=True)
        try:
            status = await self._with_local_paths(status)
        except FolderError as error:
            self.warn(str(error))
        view = self._views.get(name)
        if view and view.problem:
            self.warn(view.problem)
        return status

    async def statuses(self, *, everybody: bool = False) -> list[Status]:
        """Returns them without paths, because keys are fetched only for the environment that a command is about."""
        query = {"observe": True, "everybody": everybody, "shared": True}
        found = await aside(lambda: list(self._link.items(Status, "/environments", **query)))
        if not self.owner:
            self._folder.keep_only({each.id for each in found if each.status != "down"})
        return found

    async def _with_local_paths(self, status: Status) -> Status:
        """Brings this computer's keys and output files up to date, and puts their paths into a status."""
        self._views.pop(status.name, None)
        if status.status == "down":
            self._folder.drop(status)
        elif status.id:
            with suppress(NotFoundError):  # it has ended since
                here = await aside(lambda: self.view(status.name).status)
                keys = {each.name: each.ssh_key for each in here.machines}
                machines = [dataclasses.replace(each, ssh_key=keys.get(each.name)) for each in status.machines]
                return dataclasses.replace(status, machines=machines, files=here.files)
        return status

    def view(self, name: str) -> View:
        if name not in self._views:
            self._views[name] = self._folder.take(self._link.call(wire.Logins, "GET", f"{self._path(name)}/logins"))
        return self._views[name]

    def events(self, name: str, after: int = 0) -> list[tuple[int, Event]]:
        found = self._link.items(wire.NumberedEvent, f"{self._path(name)}/events", cursor=after)
        return [(each.number, each.event()) for each in found]

    def logs(self, name: str) -> list[LogReport]:
        return list(self._link.items(LogReport, f"{self._path(name)}/logs"))

    def log(self, name: str, step: str) -> str:
        return self._link.call(str, "GET", f"{self._path(name)}/logs/{quote(step, safe='')}")

    def machine_names(self, name: str) -> list[str]:
        return list(self._link.items(str, f"{self._path(name)}/machines"))

    async def console(self, name: str, machine: str) -> str:
        return await self._link.ask(str, "GET", f"{self._path(name)}/machines/{machine}/console")

    async def artifacts(self, name: str, machine: str, write: Callable[[bytes], object]) -> None:
        write(await self._link.ask(bytes, "GET", f"{self._path(name)}/machines/{machine}/artifacts"))

    def kubeconfig(self, name: str) -> str:
        return self._link.call(str, "GET", f"{self._path(name)}/kubeconfig")

    def sign(self, name: str, request: str, cluster: str | None = None, seconds: float | None = None) -> str:
        body = {"request": request, "cluster": cluster, "ttl": seconds}
        return self._link.call(wire.Certificate, "POST", f"{self._path(name)}/certificates", body).certificate

    async def doctor(self, file: File, *, everything: bool = False) -> list[Finding]:
        me = await self._link.ask(wire.Me, "GET", "/me")
        ssh = shutil.which("ssh")
        return [
            Finding(name="server", ok=True, required=True, message=f"{self._link.url}, as {me.owner}"),
            Finding(name="ssh", ok=bool(ssh), required=True, message=ssh or "install the OpenSSH client"),
            *await self._link.ask(list[Finding], "GET", "/providers"),
        ]
