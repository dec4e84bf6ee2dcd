"""The backend that works in this process, on the store and the clouds.

What changes anything is imported where it is used, so that a command that only looks starts sooner.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from encamp.clusters import records as clusters
from encamp.engine.pacing import together
from encamp.errors import BusyError, InputError, NotFoundError
from encamp.model import Event, Label
from encamp.pool.model import SCHEDULED
from encamp.records import EnvironmentRecord
from encamp.service import naming
from encamp.service.backend import Backend, View
from encamp.service.command import Command, R, Stage
from encamp.service.naming import File
from encamp.service.options import GRACE_SECONDS, UNFINISHED, Project, UpOptions
from encamp.service.report import Collection, Finding, LogReport, PlanReport, SparesReport, Status
from encamp.service.runtime import Runtime
from encamp.service.status import hosts_of, observed_status, recorded_status
from encamp.spec.manifest import Source
from encamp.store import shares
from encamp.store.locks import Lock
from encamp.text import label_value, listed, suggest

if TYPE_CHECKING:
    from encamp.pool.local import LocalPool
    from encamp.service.collecting import Collector
    from encamp.service.executor import Change

__all__ = ["Service", "UpOptions"]


class Service(Runtime, Backend):
    """Holds no state of its own but connections, so any number of them can share a state folder."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._tethers: dict[str, Lock] = {}

    def close(self) -> None:
        for tether in self._tethers.values():
            tether.release()
        super().close()

    @cached_property
    def pool(self) -> LocalPool:
        from encamp.pool.local import LocalPool

        return LocalPool(self)

    def stored(self, name: str, *, ended: bool = False) -> EnvironmentRecord:
        try:
            return super().stored(name, ended=ended)
        except NotFoundError:
            if not self.on_server:
                raise
            for shared in shares.shared_with(self.store, self.owner):
                if shared.name == name:
                    raise NotFoundError(f"{name} is {shared.owner}'s, so add --owner {shared.owner}") from None
            raise

    async def execute(self, name: str, command: Command[R]) -> R:
        from encamp.service import executor

        return await executor.execute(self, name, command)

    async def up(self, file: File | Source, options: UpOptions, *, undo_if_cancelled: bool = False) -> Status:
        from encamp.service.commands.up import Up

        name, project = naming.project_of(self, file, options)
        tethered = name in self._tethers
        await self.catch_up(but_start=name)
        status = await self.execute(name, Up.of(project, undo_if_cancelled=undo_if_cancelled, tethered=tethered))
        if status.starts is None:
            return status
        from encamp.service import timekeeping
        from encamp.service.due import BeginLease

        while (options.wait or tethered) and SCHEDULED in (status.status, self.stored(name).status):
            await timekeeping.wait_for_start(self, name)
            await timekeeping.end_expired(self)
            status = await self.execute(name, BeginLease())
        timekeeping.see_to_lease(self, self.stored(name, ended=True), keep=options.wait)
        return status

    def _collector(self, file: File) -> Collector:
        from encamp.service.collecting import Collector
        from encamp.service.providers import Directory

        return Collector(self, Directory(self, file))

    async def confirm_down(self, name: str, file: File) -> None:
        known = self.known(name)
        if known and known.status != "down":
            return
        try:
            collector = self._collector(file)
        except InputError as error:  # `down` works with a file that is broken or gone
            self.warn(f"cannot tell where else {name} might run: {error}")
            return
        asked = await collector.confirm_down(name)
        if known is None:
            self.warn(f"nothing of {name} is on {listed(asked)}; no other provider was asked")

    async def erase(self, environment_id: str, provider: str, file: File, *, purge: bool) -> list[str]:
        return await self._collector(file).erase(environment_id, provider, purge=purge)

    async def collect(
        self, file: File, provider: str | None, *, grace: float = GRACE_SECONDS, remove: bool
    ) -> Collection:
        collection = await self._collector(file).collect(provider, grace, remove=remove)
        if remove:
            for said in await self.pool.heal():
                self.warn(said)
            await self.catch_up()
        return collection

    def tether(self, file: File, options: UpOptions) -> UpOptions:
        fresh = naming.name_to_tether(self, file, options.name, options.variables)
        # Under the name of an earlier run, this one finds what that has retained.
        earlier = [] if options.name else self.earlier_runs(str(Source(file).path), fresh)
        for name in [*earlier, fresh]:
            tether = self.store.lock(self.owner, name, "tether")
            if not tether.acquire("encamp run"):
                continue
            known = self.known(name)
            if name == fresh or (known and known.status == "down"):  # still, now that no other run can take it
                self._tethers[name] = tether
                return dataclasses.replace(options, name=name)
            tether.release()
        raise InputError(f"{fresh} belongs to {tether.holder()}; choose another name")

    def earlier_runs(self, source: str, fresh: str) -> list[str]:
        """Returns a file's ended runs that were named as `fresh` is and have retained something, the latest first."""
        stem = fresh.rpartition("-")[0]
        names = [name for _, name in self.store.names(self.owner, ("", ""), None, ended=False)]
        alike = filter(None, (self.known(name) for name in names if name.rpartition("-")[0] == stem))
        runs = [each for each in alike if each.status == "down" and each.was_tethered and each.source == source]
        return [each.name for each in sorted(runs, key=lambda each: each.updated, reverse=True)]

    async def claim(self, name: str, project: Project) -> Status:
        from encamp.service import executor
        from encamp.service.commands.spare import Claim

        tether = self.store.lock(self.owner, name, "tether")
        if not tether.acquire("encamp run"):
            raise BusyError(f"{name} belongs to {tether.holder()}")
        try:
            status = await executor.execute_if_unchanged(self, self.stored(name), Claim(project))
        except BaseException:
            tether.release()
            raise
        self._tethers[name] = tether
        return status

    async def untether(self, name: str) -> None:
        await self.execute(name, _Untether())

    def is_behind(self) -> bool:
        if self.on_server or not self.store.leases(or_with_status=UNFINISHED):
            return False
        from encamp.service import timekeeping

        return timekeeping.is_behind(self)

    async def catch_up(self, but_start: str | None = None) -> None:
        if self.is_behind():
            from encamp.service import timekeeping

            await timekeeping.catch_up(self, but_start=but_start)

    async def plan(self, file: File | Source, options: UpOptions) -> PlanReport:
        from encamp.service.commands.up import Up
        from encamp.service.desired import Desired

        name, project = naming.project_of(self, file, options)
        context = self.reading(self.stored_or_new(name))
        context.consent = Up(project).destroys
        desired = await self.compute(
            lambda: Desired.from_file(context, project.source, options.variables, reset=options.reset)
        )
        desired.set_expiry(options.ttl, options.default_ttl)
        return await desired.plan(options.replace)

    async def status(self, name: str) -> Status:
        return await self._observe(self.stored(name, ended=True))

    async def statuses(self, *, everybody: bool = False) -> list[Status]:
        known = sorted(self.store.environments(), key=lambda each: each.owner) if everybody else self.all_known()
        alive = [each for each in known if each.status != "down" or self.store.records(each.id)]
        return await together(map(self._observe, alive))

    async def statuses_at(self, provider: str, file: File, *, everybody: bool = False) -> list[Status]:
        labels: dict[str, str] = {} if everybody else {Label.OWNER: label_value(self.owner)}
        return await self._collector(file).environments_at(provider, labels)

    async def spares(self, project: Project) -> SparesReport:
        from encamp.service import spares

        return await self.compute(lambda: spares.look(self, project))

    async def _observe(self, environment: EnvironmentRecord) -> Status:
        return await observed_status(self.reading(environment), has_writer=self.has_writer(environment))

    def view(self, name: str) -> View:
        context = self.reading(self.stored(name))
        return View(recorded_status(context), hosts_of(context), context.environment.outputs, context.journal.hide)

    def events(self, name: str, after: int = 0) -> list[tuple[int, Event]]:
        return self.store.events(self.stored(name, ended=True).id, after)

    def logs(self, name: str) -> list[LogReport]:
        environment = self.stored(name, ended=True)
        stored = [(step, updated) for step, updated in self.store.logs(environment.id) if "/" not in step]
        return [LogReport(step=step, updated=at, machines=environment.logged.get(step, [])) for step, at in stored]

    def log(self, name: str, step: str) -> str:
        steps = [each.step for each in self.logs(name)]
        if step not in steps:
            raise NotFoundError(f"{name} has no output of a step called {step!r}; {suggest(step, steps)}")
        return self.store.log(self.stored(name, ended=True).id, step).decode()

    def machine_names(self, name: str) -> list[str]:
        from encamp.evidence import gathering

        return gathering.machine_names(self.reading(self.stored(name, ended=True)))

    async def console(self, name: str, machine: str) -> str:
        from encamp.evidence import gathering

        return await gathering.console(self.reading(self.stored(name, ended=True)), machine)

    async def artifacts(self, name: str, machine: str, write: Callable[[bytes], object]) -> None:
        from encamp.evidence import gathering

        await gathering.artifacts(self.reading(self.stored(name, ended=True)), machine, write)

    def kubeconfig(self, name: str) -> str:
        return clusters.kubeconfig(self.reading(self.stored(name)))

    def sign(self, name: str, request: str, cluster: str | None = None, seconds: float | None = None) -> str:
        return clusters.sign(self.reading(self.stored(name)), request, cluster, seconds)

    async def doctor(self, file: File, *, everything: bool = False) -> list[Finding]:
        from encamp.service import doctor
        from encamp.service.providers import Directory

        return await doctor.examine(self, Directory(self, file), everything=everything)

    async def scale(self, name: str, counts: Mapping[str, int], remove: Sequence[str] = ()) -> Status:
        from encamp.service.commands.scale import Scale

        return await self.execute(name, Scale(dict(counts), list(remove)))

    async def stop(self, name: str, patterns: Sequence[str] = ()) -> Status:
        from encamp.service.commands.power import Stop

        return await self.execute(name, Stop(list(patterns)))

    async def start(self, name: str, patterns: Sequence[str] = ()) -> Status:
        from encamp.service.commands.power import Start

        return await self.execute(name, Start(list(patterns)))

    async def extend(self, name: str, seconds: float) -> Status:
        from encamp.service.commands.schedule import Extend

        return await self.execute(name, Extend(seconds))


class _Untether(Command[Status]):
    action = "run"
    waits_for_snapshots = False
    touches = Stage.LIVE | Stage.OVERDUE

    async def perform(self, change: Change) -> Status:
        change.environment.tethered = False
        change.context.take_over()
        return change.status()
