"""Claims a file's spares and keeps them filled, through either backend."""

from __future__ import annotations

import asyncio
import dataclasses
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from encamp.errors import BusyError, EncampError, InputError, NotFoundError, OperationError
from encamp.model import Event
from encamp.service import naming
from encamp.service.backend import Backend
from encamp.service.commands.spare import Discard
from encamp.service.options import Project, UpOptions
from encamp.service.report import SparesReport, Status
from encamp.spec.manifest import Source
from encamp.store.locks import FileLock
from encamp.text import listed

_SECONDS_AFTER_A_FAILURE = 300.0
_SECONDS_BETWEEN_LOOKS = 0.5


class Spares:
    def __init__(self, backend: Backend, file: naming.File, options: UpOptions) -> None:
        self._backend, self._project = backend, Project(Source(file), options)
        self._file_and_variables = naming.family_of(self._project)
        self._file = self._file_and_variables.partition("-")[0]

    @property
    def are_wanted(self) -> bool:
        return self._project.source.tree.get("spares") not in (None, 0, "0") and self._project.options.name is None

    async def claim(self) -> Status | None:
        """Returns a spare that now belongs to this process, or None if there is none."""
        backend = self._backend
        known = [each for each in backend.all_known() if each.spare == self._file_and_variables]
        for spare in sorted((each for each in known if each.status == "ready"), key=lambda each: each.updated):
            try:
                return await backend.claim(spare.name, self._project)
            except (NotFoundError, BusyError):  # it is stale, or another job was quicker
                continue
            except InputError:
                raise
            except EncampError as error:
                backend.warn(f"the spare {spare.name} is passed over: {error}")
        return None

    def refill_in_background(self) -> None:
        """Leaves a process behind that does so. It has this one's variables, for the file's ${env.X}."""
        words = [sys.executable, "-P", "-m", "encamp", "spares", "--refill", "-f", str(self._project.source.path)]
        words += [f"--var={name}={value}" for name, value in self._project.options.variables.items()]
        words += ["--owner", self._backend.owner] if self._backend.owner else []
        quiet = subprocess.DEVNULL
        with suppress(OSError):
            # The shell ends at once, so the process is nobody's child, and outlives the end of this one's tree.
            shell = ["/bin/sh", "-c", 'nice "$@" &', "encamp-refill", *words]
            subprocess.run(shell, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True, check=False)

    async def look(self) -> SparesReport:
        return await self._backend.spares(self._project)

    async def fill(self, *, at_once: bool = True) -> SparesReport:
        """Replaces what is stale or dead, and returns once enough are ready.

        Unless `at_once`, a failure is not tried again for a while.
        """
        made: list[str] = []
        async with self._turn():
            while True:
                report = await self.look()
                ready = report.names("ready")
                if set(made).intersection(report.names("stale")):
                    raise OperationError("a new spare is out of date at once; `encamp plan -e NAME` says why")
                last_failure = max((each.updated for each in report.spares if each.status == "failed"), default=0.0)
                is_paused = not at_once and time.time() < last_failure + _SECONDS_AFTER_A_FAILURE
                doomed = [*report.names("stale"), *ready[report.wanted :]]
                if not is_paused:  # what `on_failure: keep` has left is the only record of that failure
                    kept = {each.name for each in self._backend.all_known() if each.status == "failed"}
                    doomed += kept.intersection(report.names("failed"))
                await self._discard(doomed)
                missing = report.wanted - len(ready) - len(report.names("filling"))
                if len(ready) >= report.wanted or is_paused:
                    return await self.look() if doomed else report
                if missing > 0:
                    made += await self._make(missing)
                else:
                    await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)

    async def _make(self, count: int) -> list[str]:
        """Each goes on to its end, whatever becomes of the others."""
        source, options = self._project.source, self._project.options
        names = [naming.fresh_name(source, options.variables) for _ in range(count)]
        wishes = [dataclasses.replace(options, name=name, spare=True) for name in names]
        making = [self._backend.up(source, each, undo_if_cancelled=True) for each in wishes]
        for outcome in await asyncio.gather(*making, return_exceptions=True):
            if isinstance(outcome, EncampError):
                raise outcome.without_advice()
            if isinstance(outcome, BaseException):
                raise outcome
        return names

    async def drain(self) -> None:
        """Takes down the file's spares, whatever their variables."""
        async with self._turn():
            known = (each for each in self._backend.all_known() if each.status != "down")
            await self._discard([each.name for each in known if each.spare.startswith(f"{self._file}-")])

    async def _discard(self, names: list[str]) -> None:
        if names:
            self._backend.listener(Event(time.time(), "", "discarding", listed(names), "progress"))
        await asyncio.gather(*(self._backend.execute(name, Discard()) for name in names))

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Holds the lock on a file's spares. Without it, two jobs that have each claimed one would each make two."""
        self._backend.home.mkdir(0o700, parents=True, exist_ok=True)
        lock, has_said = FileLock(self._backend.home / "locks" / f"spares-{self._file}"), False
        while not lock.acquire("encamp spares"):
            if not has_said:
                self._backend.warn("for a refill that is under way", "waiting")
                has_said = True
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        try:
            yield
        finally:
            lock.release()
