"""`encamp sync`, which goes straight from this computer to the machines, also where a server has made them."""

from __future__ import annotations

import asyncio
import functools
import os
import time
from collections.abc import Callable

from encamp.engine.pacing import together
from encamp.errors import InputError, OperationError, PermanentError, SettingError
from encamp.model import Event, Host, Mirror
from encamp.service.backend import Backend
from encamp.service.shell import route_of
from encamp.spec.sources import Folder
from encamp.ssh import connections
from encamp.sync.mirroring import mirror
from encamp.text import counted, listed

_SECONDS_BETWEEN_LOOKS = 0.3
_LOGINS_AT_ONCE = 32

Readings = Callable[[Mirror], "asyncio.Future[Folder]"]


class Syncer:
    """Mirrors an environment's folders. They start beside `file`, or else beside the file that it came from."""

    def __init__(self, backend: Backend, name: str, file: str | None = None) -> None:
        self._listener = backend.listener
        view = backend.view(name)
        self._id = view.status.id or ""
        self._top = backend.file_of(name, file).resolve().parent
        synced = [host for host in view.hosts if host.sync]
        if not synced:
            raise InputError(f"no machine of {name} has a `sync`; add one to the file, and run `encamp up`")
        running = {machine.name for machine in view.status.machines if machine.status == "ready"}
        self._hosts = [host for host in synced if host.name in running]
        self._idle = [host.name for host in synced if host.name not in running]
        sources = {each.source for host in synced for each in host.sync}
        if backend.is_remote and any(os.path.normpath(each).startswith(("/", "..")) for each in sources):
            raise OperationError("the server has named a folder outside the file's own; check ENCAMP_URL")

    async def once(self) -> None:
        try:
            failures = await self._send(self._readings())
        except SettingError as error:
            raise InputError(str(error)) from None
        if self._idle:
            failures.append(f"{listed(self._idle)}: not running; `encamp start`, and then sync again")
        if failures:
            raise OperationError("\n".join(failures))

    async def watch(self) -> None:
        """Syncs after every change, until it is cancelled. A failure is a warning, and is tried again."""
        sent: object = None
        said: list[str] = []
        try:
            await self.once()
        except OperationError as error:  # an editor's file may have come and gone meanwhile
            if self._idle:
                raise
            said = str(error).splitlines()
            self._listener(Event(time.time(), "", "warning", str(error), "warning"))
        while True:
            readings = self._readings()
            try:
                now = [(await readings(each)).stamps for host in self._hosts for each in host.sync]
                failures = await self._send(readings, quiet=True) if now != sent else []
                sent = None if failures else now
            except SettingError as error:
                failures = [str(error)]
            for failure in set(failures).difference(said):
                self._listener(Event(time.time(), "", "warning", failure, "warning"))
            said = failures
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)

    def _readings(self) -> Readings:
        """Reads each folder once, for all its machines."""

        @functools.cache
        def read(source: str, exclude: tuple[str, ...]) -> asyncio.Future[Folder]:
            return asyncio.ensure_future(asyncio.to_thread(Folder, self._top, source, exclude))

        return lambda wanted: read(wanted.source, wanted.exclude)

    async def _send(self, readings: Readings, *, quiet: bool = False) -> list[str]:
        slots, failures = asyncio.Semaphore(_LOGINS_AT_ONCE), []

        async def send(host: Host) -> None:
            route = connections.shared(route_of(host), self._id)
            for wanted in host.sync:
                try:
                    async with slots:
                        outcome = await mirror(route, wanted, readings(wanted))
                except PermanentError as error:
                    failures.append(f"{host.name}: cannot sync {wanted.source} to {wanted.target}: {error}")
                    continue
                if outcome.sent or outcome.deleted or not quiet:
                    said = f"{wanted.target}: {counted(outcome.sent, 'file')} sent, {outcome.deleted} deleted"
                    self._listener(Event(time.time(), f"sync.{host.name}", "ready", said))

        await together(map(send, self._hosts))
        return sorted(failures)
