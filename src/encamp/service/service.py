"""Every operation on environments. The command line, the Python API and the pytest plugin all call these."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from encamp.clusters import records as clusters
from encamp.engine import lifecycle
from encamp.engine.context import Context
from encamp.engine.expiry import publish_expiry
from encamp.engine.pacing import together
from encamp.engine.plan import is_ours
from encamp.errors import EncampError, InputError, OperationError
from encamp.leases import lease as leases
from encamp.leases.lease import Lease
from encamp.model import Event, Host
from encamp.pool.api import Pool
from encamp.pool.model import SCHEDULED
from encamp.records import EnvironmentRecord
from encamp.service import doctor, naming, scaling, timekeeping
from encamp.service.access import Access
from encamp.service.collecting import GRACE_SECONDS, Collector
from encamp.service.desired import Desired
from encamp.service.hosts import KUBECONFIG, render_hosts, select_hosts
from encamp.service.naming import File
from encamp.service.options import TETHERED_TTL, UpOptions
from encamp.service.overrides import Overrides
from encamp.service.providers import Directory
from encamp.service.report import Collection, Finding, PlanReport, Status
from encamp.service.runtime import Runtime
from encamp.service.status import observed_status, recorded_status
from encamp.service.workspace import Workspace
from encamp.spec.manifest import Source
from encamp.store.locks import Lock
from encamp.text import Redactor, listed, suggest
from encamp.times import local

__all__ = ["Service", "UpOptions"]


class Service(Runtime):
    """Holds no state of its own but connections, so any number of them can share a state folder."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._tethers: dict[str, Lock] = {}

    def close(self) -> None:
        for tether in self._tethers.values():
            tether.release()
        super().close()

    @cached_property
    def pool(self) -> Pool:
        return Pool(self)

    def is_behind(self) -> bool:
        """Whether `catch_up` has anything to do."""
        return self.offer is None and timekeeping.anything_due(self)

    def name_of(self, file: File, name: str | None) -> str:
        return naming.name_of_existing(self, file, name)

    def tether(self, file: File, options: UpOptions) -> UpOptions:
        """Options for a fresh environment that belongs to this process: if that dies, `gc` takes it at once."""
        name = naming.name_to_tether(self, file, options.name, options.variables)
        tether = self.store.lock(self.owner, name, "tether")
        if not tether.acquire("encamp run"):
            raise InputError(f"{name} belongs to {tether.holder()}; choose another name")
        self._tethers[name] = tether
        return dataclasses.replace(options, name=name)

    async def untether(self, name: str) -> None:
        """Lets it outlive this process, until it expires."""
        async with self.turn(name, "run"), self.writing(self.stored(name)) as context:
            context.environment.tethered = False
            context.take_over()

    async def plan(self, file: File | Source, options: UpOptions) -> PlanReport:
        source = file if isinstance(file, Source) else Source(file)
        context = self.reading(self.stored_or_new(naming.name_for_file(self, source, options.name, options.variables)))
        wanted = Desired.from_file(context, source, options.variables, reset=options.reset)
        wanted.set_expiry(options.ttl, options.default_ttl)
        return await wanted.plan(options.replace)

    async def up(self, file: File | Source, options: UpOptions, *, undo_if_cancelled: bool = False) -> Status:
        source = file if isinstance(file, Source) else Source(file)
        name = naming.name_for_file(self, source, options.name, options.variables)
        await self.catch_up(but_start=name)
        context = await self._up(source, name, options, undo_if_cancelled)
        if context.environment.status == SCHEDULED and (options.wait or name in self._tethers):
            await timekeeping.wait_for_start(self, name)
            await timekeeping.end_expired(self)
            async with self.turn(name, "up"), self.writing(self.stored(name)) as context:
                await Desired.from_store(context).apply()
        self._see_to_time(context.environment, keep=options.wait)
        return recorded_status(context)

    def _see_to_time(self, environment: EnvironmentRecord, *, keep: bool) -> None:
        if environment.starts is None or environment.expires is None or environment.tethered or self.offer:
            return
        if keep:
            timekeeping.start_keeper(self, environment)
        elif not timekeeping.is_kept(self, environment):
            what, when = (
                ("starts", environment.starts) if environment.status == SCHEDULED else ("ends", environment.expires)
            )
            self.warn(
                f"nothing is keeping time, so {environment.name} {what} only with the first encamp command after "
                f"{local(when)}. `encamp up --wait` keeps it on time"
            )

    async def catch_up(self, but_start: str | None = None) -> None:
        """Starts, warns and ends the leases whose time has come."""
        if self.offer is None:
            await timekeeping.catch_up(self, but_start=but_start)

    async def _up(self, source: Source, name: str, options: UpOptions, undo_if_cancelled: bool) -> Context:
        async with self.turn(name, "up"), self.writing(self.stored_or_new(name)) as context:
            environment = context.environment
            if is_new := environment.status in ("new", "down"):
                environment.status, environment.created = "new", context.clock()
                environment.named, environment.tethered = options.is_named, name in self._tethers
            environment.source = str(source.path)
            if is_new and not environment.named:
                self._warn_of_others(environment.source, name)
            wanted = Desired.from_file(context, source, options.variables, reset=options.reset)
            wanted.set_expiry(options.ttl, TETHERED_TTL if environment.tethered else options.default_ttl)
            if options.keep_on_failure:
                wanted.blueprint.header = wanted.blueprint.header.model_copy(update={"on_failure": "keep"})
            try:
                await wanted.apply(options.replace)
            except asyncio.CancelledError:
                if undo_if_cancelled and is_new and context.journal.claimed:
                    await lifecycle.take_down(context)
                raise
        return context

    async def down(self, name: str, *, purge: bool = False) -> Status:
        async with self.turn(name, "down"):
            environment = self.store.environment(self.owner, name)
            if environment is None:
                others = [each.name for each in self.store.environments(owner=self.owner) if each.status != "down"]
                self.warn(f"no environment called {name!r} is up" + (f"; {suggest(name, others)}" if others else ""))
                return Status(name=name, id=None, status="down", owner=self.owner)
            async with self.writing(environment) as context:
                if environment.status != "down" or (purge and context.records):
                    context.take_over()
                    await leases.take_down(context, purge=purge)
                Workspace(self.store.home, environment).remove()
        if not environment.named:
            self._warn_of_others(environment.source, name)
        return recorded_status(context)

    def _warn_of_others(self, source: str, name: str) -> None:
        """A change of `name` in the file leaves the old environment up, which is easy to miss."""
        alike = (each for each in self.all_known() if each.source == source and each.status != "down")
        if others := [each.name for each in alike if not each.named and each.name != name]:
            self.warn(f"still up from this file: {listed(others)}. `encamp down -e {others[0]}` removes it")

    async def down_by_id(self, environment_id: str, provider: str | None, file: File, *, purge: bool = False) -> Status:
        known = self.store.environments(id=environment_id, owner=self.owner)
        if not known and provider is None:
            raise InputError(f"this state has no environment {environment_id}; say where to look with --provider")
        collector = Collector(self, Directory(self, file))
        status = Status(name="", id=environment_id, status="down")
        if known:
            status = await self.down(known[0].name, purge=purge)
        if provider and not await collector.erase(environment_id, provider, purge=purge) and not known:
            self.warn(f"nothing on {provider} carries the id {environment_id}")
        return status

    async def status(self, name: str) -> Status:
        await self.catch_up()
        environment = self.stored(name, ended=True)
        return await observed_status(self.reading(environment), has_writer=self.has_writer(environment))

    def recorded(self, name: str, *, ended: bool = False) -> Status:
        """As it was last recorded, without asking the cloud."""
        return recorded_status(self.reading(self.stored(name, ended=ended)))

    async def statuses(self) -> list[Status]:
        """Of every environment that is up, or that has retained something."""
        await self.catch_up()
        contexts = [self.reading(environment) for environment in self.store.environments(owner=self.owner)]
        alive = (context for context in contexts if context.environment.status != "down" or context.records)
        return await together(
            observed_status(context, has_writer=self.has_writer(context.environment)) for context in alive
        )

    def events(self, name: str, after: int = 0) -> list[tuple[int, Event]]:
        return self.store.events(self.stored(name, ended=True).id, after)

    def hosts(self, name: str, patterns: Iterable[str] = ("all",)) -> list[Host]:
        return _hosts(self.reading(self.stored(name)), patterns)

    def outputs(self, name: str) -> dict[str, Any]:
        """With their secrets."""
        return self.stored(name).outputs

    def hider(self, name: str) -> Redactor:
        return Redactor(self.stored(name).secrets)

    def render(self, name: str, output_format: str, *, secrets: bool = False) -> str:
        context = self.reading(self.stored(name))
        if output_format == KUBECONFIG:
            return clusters.kubeconfig(context)
        return render_hosts(_hosts(context, ["all"]), output_format, None if secrets else context.journal.hide)

    def sign(self, name: str, request: str, cluster: str | None = None, seconds: float | None = None) -> str:
        return clusters.sign(self.reading(self.stored(name)), request, cluster, seconds)

    async def do(
        self,
        name: str,
        step: str,
        package: str | None = None,
        hosts: Sequence[str] = (),
        variables: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        from encamp.service import stepping  # slow to import

        return await stepping.do(self, name, step, package, hosts, variables)

    async def scale(self, name: str, counts: Mapping[str, int], remove: Sequence[str] = ()) -> Status:
        return await scaling.scale(self, name, counts, remove)

    async def stop(self, name: str, patterns: Sequence[str] = ()) -> Status:
        async with self.turn(name, "stop"), self.writing(self.stored(name)) as context:
            if context.environment.status == SCHEDULED:
                raise InputError(f"{name} has not started, so nothing runs; `encamp move` makes it start later")
            records = [context.records[f"machines.{host.name}"] for host in _hosts(context, patterns or ["all"])]
            stoppable = [record for record in records if is_ours(record) and context.kind(record).stoppable]
            if not stoppable:
                raise InputError("none of those machines can be stopped: Encamp never changes external ones")
            overrides = Overrides(context.environment.overrides)
            for record in stoppable:
                overrides.set("stop", record.key, True)
            _remember(context, overrides)
            await lifecycle.stop(context, stoppable)
        return recorded_status(context)

    async def start(self, name: str, patterns: Sequence[str] = ()) -> Status:
        async with self.turn(name, "start"), self.writing(self.stored(name)) as context:
            wanted = Desired.from_store(context)
            for host in _hosts(context, patterns or ["all"]):
                wanted.overrides.drop("stop", f"machines.{host.name}")
            wanted.compile()
            await wanted.apply()
        return recorded_status(context)

    async def extend(self, name: str, seconds: float, *, since: float | None = None) -> Status:
        """With `since`, the end that it is counted from, a second call changes nothing more."""
        async with self.turn(name, "extend"), self.writing(self.stored(name)) as context:
            environment = context.environment
            if environment.expires is None:
                raise InputError(f"{name} has no end to move; give it one with `encamp up --ttl 4h`")
            environment.expires = (since or max(environment.expires, context.clock())) + seconds
            overrides = Overrides(environment.overrides)
            earlier = overrides.get("ttl", "", environment.ttl) or {"ttl": None if environment.ttl else seconds}
            overrides.set("ttl", "", {**earlier, "by": "extend", "expires": environment.expires}, environment.ttl)
            _remember(context, overrides, Lease(context))
            try:
                await publish_expiry(context)
            except EncampError as error:
                mend = f"The new end is stored here, but not in the cloud. Run `encamp up -e {name}` to finish."
                raise OperationError(context.journal.hide(f"{error}\n{mend}")) from error
            context.journal.say("", "extended", f"until {recorded_status(context).expires}", "info")
        return recorded_status(context)

    async def move(self, name: str, start: str) -> Status:
        async with self.turn(name, "move"), self.writing(self.stored(name)) as context:
            environment, lease = context.environment, Lease(context)
            if environment.status != SCHEDULED or environment.starts is None or environment.expires is None:
                raise InputError(f"{name} is not scheduled, so its start cannot move; `encamp extend` moves an end")
            lease.move(start, environment.expires - environment.starts)
            lease.book()
            overrides = Overrides(environment.overrides)
            overrides.set("ttl", "", {"by": "move", "ttl": None, "expires": environment.expires}, environment.ttl)
            _remember(context, overrides)
            context.journal.save_environment(SCHEDULED, f"from {local(environment.starts)}")
        await self.catch_up()
        return recorded_status(self.reading(self.stored(name, ended=True)))

    async def collect(
        self, file: File, provider: str | None, *, grace: float = GRACE_SECONDS, remove: bool
    ) -> Collection:
        collection = await Collector(self, Directory(self, file)).collect(provider, grace, remove=remove)
        if remove:
            for said in await self.pool.heal():
                self.warn(said)
            await self.catch_up()
        return collection

    async def doctor(self, file: File) -> list[Finding]:
        return await doctor.examine(self, Directory(self, file))


def _remember(context: Context, overrides: Overrides, lease: Lease | None = None) -> None:
    """Stores a choice that no later abort should undo."""
    environment = context.environment
    environment.overrides = overrides.stored()
    if environment.last_ready and environment.last_ready["manifest"] == environment.manifest:
        environment.last_ready["overrides"] = overrides.stored()
    if lease and environment.starts is not None:
        lease.book()
    context.take_over()


def _hosts(context: Context, patterns: Iterable[str]) -> list[Host]:
    return select_hosts(
        Access(context.records, Workspace(context.journal.store.home, context.environment)).hosts(), patterns
    )
