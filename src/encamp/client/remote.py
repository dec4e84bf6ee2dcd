"""`Service`, call for call, through a server."""

from __future__ import annotations

import asyncio
import dataclasses
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from encamp.client import sending
from encamp.client.folder import Arrival, Folder
from encamp.client.following import Follower
from encamp.client.link import Link
from encamp.client.pool import RemotePool
from encamp.errors import EncampError, InputError, NotFoundError, OperationError
from encamp.model import Event, Host
from encamp.pool.model import SCHEDULED
from encamp.records import EnvironmentRecord
from encamp.service import naming, wire
from encamp.service.hosts import KUBECONFIG, render_hosts, select_hosts
from encamp.service.naming import File
from encamp.service.options import LOCK_SECONDS, UpOptions, default_home
from encamp.service.report import Collection, Finding, PlanReport, Status
from encamp.spec.manifest import Source
from encamp.spec.upload import in_zone
from encamp.text import Redactor, digest, suggest
from encamp.threads import aside, detach

_SECONDS_BETWEEN_READS = 0.5


class Remote:
    def __init__(self, home: Path | None = None, listener: Callable[[Event], None] | None = None) -> None:
        self.home = (home or default_home()).absolute()
        self.listener = listener or (lambda event: None)
        self.lock_timeout = LOCK_SECONDS
        self._link = Link(lambda message: self.warn(message, "waiting"))
        self.pool = RemotePool(self._link)
        self._folder = Folder(self.home / "remote" / digest([self._link.url, self._link.token])[:12])
        self._arrivals: dict[str, Arrival] = {}
        self._tethers: dict[str, threading.Event] = {}  # set to let go

    async def disconnect(self) -> None:
        """No connection outlasts its request."""

    def close(self) -> None:
        for released in self._tethers.values():
            released.set()

    async def aclose(self) -> None:
        self.close()

    def warn(self, message: str, status: str = "warning") -> None:
        self.listener(Event(time.time(), "", status, message, "warning"))

    def is_behind(self) -> bool:
        return False

    async def catch_up(self, but_start: str | None = None) -> None:
        """The server keeps the time."""

    def known(self, name: str) -> EnvironmentRecord | None:
        return next(iter(self._origins(name)), None) if re.fullmatch(wire.NAME, name) else None

    def all_known(self) -> list[EnvironmentRecord]:
        return self._origins(None)

    def _origins(self, name: str | None) -> list[EnvironmentRecord]:
        return [
            EnvironmentRecord(owner="", **dict(each)) for each in self._link.items(wire.Origin, "/origins", name=name)
        ]

    def stored(self, name: str, *, ended: bool = False) -> EnvironmentRecord:
        return naming.existing(self, name, ended=ended)

    def name_of(self, file: File, name: str | None) -> str:
        return naming.name_of_existing(self, file, name)

    def _path(self, name: str) -> str:
        return f"/environments/{self._sound(name)}"

    def _sound(self, name: str) -> str:
        return name if re.fullmatch(wire.NAME, name) else self.stored(name).name

    def tether(self, file: File, options: UpOptions) -> UpOptions:
        """If this process dies, the server notices its silence and takes the environment down."""
        name = naming.name_to_tether(self, file, options.name, options.variables)
        self._tethers[name] = threading.Event()
        return dataclasses.replace(options, name=name)

    def _hold(self, name: str) -> None:
        pause = _SECONDS_BETWEEN_READS
        while not self._tethers[name].wait(pause):
            with suppress(EncampError):  # not accepted yet, or the server is away
                pause = self._link.call(wire.Tether, "PUT", f"{self._path(name)}/tether").timeout / 5

    async def untether(self, name: str) -> None:
        self._tethers.get(name, threading.Event()).set()
        await self._link.ask(type(None), "DELETE", f"{self._path(name)}/tether", repeatable=True)

    async def _upload(self, file: File | Source, options: UpOptions) -> tuple[str, dict[str, Any]]:
        source = file if isinstance(file, Source) else Source(file)
        name = await aside(lambda: naming.name_for_file(self, source, options.name, options.variables))
        return name, await aside(lambda: sending.upload_of(self._link, source, name, options))

    async def plan(self, file: File | Source, options: UpOptions) -> PlanReport:
        name, upload = await self._upload(file, options)
        return await self._link.ask(PlanReport, "POST", f"{self._path(name)}/plan", upload, repeatable=True)

    async def up(self, file: File | Source, options: UpOptions, *, undo_if_cancelled: bool = False) -> Status:
        name, upload = await self._upload(file, options)
        if tethered := name in self._tethers:
            detach(lambda: self._hold(name))
        flags = {"keep_on_failure": options.keep_on_failure, "undo_if_cancelled": undo_if_cancelled}
        operation = await self._operate(name, action="up", tethered=tethered, **flags, **upload)
        if operation.result and operation.result.starts and (options.wait or tethered):
            operation = await self._await_start(operation, operation.result.starts)
        return await self._left_by(operation)

    async def _await_start(self, up: wire.Operation, starts: str) -> wire.Operation:
        name, said = up.environment, False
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
            if not said:
                self.warn(f"for its lease to start at {starts}", "waiting")
            said = await asyncio.sleep(_SECONDS_BETWEEN_READS, True)

    async def _operate(self, name: str, **change: Any) -> wire.Operation:
        self._arrivals.pop(name, None)
        return await Follower(self._link, self.listener, self.lock_timeout).run(self._sound(name), change)

    async def _change(self, name: str, **change: Any) -> Status:
        return await self._left_by(await self._operate(name, **change))

    async def _left_by(self, operation: wire.Operation) -> Status:
        assert operation.result
        return await self._here(operation.result)

    async def _here(self, status: Status) -> Status:
        """With this computer's paths, whose files are brought up to date."""
        self._arrivals.pop(status.name, None)
        if status.status == "down":
            self._folder.drop(status)
        elif status.id:
            with suppress(NotFoundError):  # it has ended since
                here = (await aside(lambda: self._arrival(status.name))).status
                keys = {each.name: each.ssh_key for each in here.machines}
                machines = [dataclasses.replace(each, ssh_key=keys.get(each.name)) for each in status.machines]
                return dataclasses.replace(status, machines=machines, files=here.files)
        return status

    def _arrival(self, name: str) -> Arrival:
        if name not in self._arrivals:
            self._arrivals[name] = self._folder.take(self._link.call(wire.Logins, "GET", f"{self._path(name)}/logins"))
        return self._arrivals[name]

    async def down(self, name: str, *, purge: bool = False) -> Status:
        try:
            return await self._change(name, action="down", purge=purge)
        except NotFoundError:
            others = [each.name for each in await aside(self.all_known) if each.status != "down"]
            self.warn(f"no environment called {name!r} is up" + (f"; {suggest(name, others)}" if others else ""))
            return Status(name=name, id=None, status="down")

    async def down_by_id(self, environment_id: str, provider: str | None, file: File, *, purge: bool = False) -> Status:
        known = next((each for each in await aside(self.all_known) if each.id == environment_id), None)
        if not known and provider is None:
            raise InputError(f"you have no environment {environment_id} there; say where to look with --provider")
        status = (
            await self.down(known.name, purge=purge) if known else Status(name="", id=environment_id, status="down")
        )
        if provider:
            body = {"id": environment_id, "provider": provider, "purge": purge}
            gone = await self._link.ask(list[str], "POST", "/gc/erase", body, repeatable=True)
            for key in gone:
                self.listener(Event(time.time(), key, "deleted"))
            if not gone and not known:
                self.warn(f"nothing on {provider} carries the id {environment_id}")
        return status

    async def status(self, name: str) -> Status:
        return await self._here(await self._link.ask(Status, "GET", self._path(name), observe=True))

    def recorded(self, name: str, *, ended: bool = False) -> Status:
        if ended and self.stored(name, ended=True).status == "down":
            return self._link.call(Status, "GET", self._path(name))
        return self._arrival(name).status

    async def statuses(self) -> list[Status]:
        """Without paths: their keys are fetched only for the one that a command is about."""
        found = await aside(lambda: list(self._link.items(Status, "/environments", observe=True)))
        self._folder.keep_only({each.id for each in found if each.status != "down"})
        return found

    def events(self, name: str, after: int = 0) -> list[tuple[int, Event]]:
        found = self._link.items(wire.NumberedEvent, f"{self._path(name)}/events", cursor=after)
        return [(each.number, each.event()) for each in found]

    def hosts(self, name: str, patterns: Iterable[str] = ("all",)) -> list[Host]:
        return select_hosts(self._arrival(name).hosts, patterns)

    def outputs(self, name: str) -> dict[str, Any]:
        return self._arrival(name).outputs

    def hider(self, name: str) -> Redactor:
        return self._arrival(name).hide

    def render(self, name: str, output_format: str, *, secrets: bool = False) -> str:
        if output_format == KUBECONFIG:
            return self._link.call(str, "GET", f"{self._path(name)}/kubeconfig")
        return render_hosts(self.hosts(name), output_format, None if secrets else self.hider(name))

    def sign(self, name: str, request: str, cluster: str | None = None, seconds: float | None = None) -> str:
        body = {"request": request, "cluster": cluster, "ttl": seconds}
        return self._link.call(wire.Certificate, "POST", f"{self._path(name)}/certificates", body).certificate

    async def do(
        self,
        name: str,
        step: str,
        package: str | None = None,
        hosts: Sequence[str] = (),
        variables: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        change = {"step": step, "package": package, "hosts": list(hosts), "vars": dict(variables or {})}
        return (await self._operate(name, action="do", **change)).report or {}

    async def scale(self, name: str, counts: Mapping[str, int], remove: Sequence[str] = ()) -> Status:
        return await self._change(name, action="scale", counts=dict(counts), remove=list(remove))

    async def stop(self, name: str, patterns: Sequence[str] = ()) -> Status:
        return await self._change(name, action="stop", patterns=list(patterns))

    async def start(self, name: str, patterns: Sequence[str] = ()) -> Status:
        return await self._change(name, action="start", patterns=list(patterns))

    async def extend(self, name: str, seconds: float) -> Status:
        return await self._change(name, action="extend", by=seconds)

    async def move(self, name: str, start: str) -> Status:
        return await self._change(name, action="move", start=in_zone(start, sending.local_zone()))

    async def collect(self, file: File, provider: str | None, *, grace: float, remove: bool) -> Collection:
        body = {"provider": provider, "grace": grace, "remove": remove}
        return await self._link.ask(Collection, "POST", "/gc", body, repeatable=True)

    async def doctor(self, file: File) -> list[Finding]:
        me, ssh = await self._link.ask(wire.Me, "GET", "/me"), shutil.which("ssh")
        return [
            Finding(name="server", ok=True, required=True, message=f"{self._link.url}, as {me.owner}"),
            Finding(name="ssh", ok=bool(ssh), required=True, message=ssh or "install the OpenSSH client"),
            *await self._link.ask(list[Finding], "GET", "/providers"),
        ]
