"""Takes a `package` step through its life on an environment's machines."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from encamp.engine.acting import Resumable
from encamp.engine.context import Context
from encamp.engine.sighting import survey
from encamp.errors import PermanentError, ProviderError
from encamp.model import Phase, new_id
from encamp.playbooks.package import Targets, run_step
from encamp.playbooks.progress import Progress
from encamp.playbooks.properties import Properties, merged
from encamp.playbooks.runner import Files
from encamp.playbooks.step_actor import inventory_hosts, keep_secret, runner_for
from encamp.playbooks.transcript import UnreachableError
from encamp.records import Record, RecordState
from encamp.spec.packages import DOWN, UP, Package
from encamp.text import digest, listed, span

_STEP_SECONDS = 3600.0
_PARTING_SECONDS = 600.0  # for each step of the way down, which a machine's deletion waits for
_PARTING_PATIENCE = 10.0  # with a machine that does not answer
_LOOKING_SECONDS = 30.0


class PackageActor(Resumable):
    """Runs a package's steps. `record.resolved` holds each machine's progress, the outputs and the topology."""

    sees_addresses = True

    def __init__(self, context: Context, record: Record) -> None:
        super().__init__(context, record)
        self._name = record.key.partition(".")[2]
        self._progress = Progress(record.resolved)

    @functools.cached_property
    def _files(self) -> Files:
        return Files.stored(self.record.spec["files"], self.context.journal.store.files(self.context.environment.id))

    @functools.cached_property
    def package(self) -> Package:
        return Package(self._files.contents)

    @property
    def values(self) -> dict[str, Any]:
        return {name: dict(self.record.resolved.get(name, {})) for name in ("outputs", "topology")}

    async def perform(self) -> Mapping[str, Any]:
        names = self.record.spec["hosts"]
        self._progress.enrol({name: self.context.records[f"machines.{name}"].lasting_id for name in names})
        self._note_variables()
        for step in UP:
            await self._advance(step, names)
        # Last, so that Configure has taken them out of service, and an abort finds them as they were.
        leaving = [name for name in self._progress.ids if name not in names]
        if leaving and not (names and self._has_own_hosts):
            await self._undo(DOWN, leaving)
        self._progress.forget(leaving)
        return self.values

    def start_again(self) -> None:
        self._make_due("Configure", self._progress.ids)

    def lose_power(self, machines: Collection[str]) -> bool:
        self._make_due("Start", machines)
        return "Start" in self.package.steps

    def _make_due(self, step: str, names: Collection[str]) -> None:
        self._progress.begin(step, [name for name in names if self._progress.has_finished(step, name)])

    async def pause(self, machines: Collection[str]) -> bool:
        if not self.package.steps.keys() & {"Start", "Stop"}:
            return False
        self.context.journal.save(self.record, RecordState.PENDING, "stopping")
        await self._undo(["Stop"], list(self._progress.ids if self._has_own_hosts else machines))
        return True

    async def resume(self, machines: Collection[str]) -> None:
        if not self._has_own_hosts:
            installed = [name for name in self._same(machines) if self._progress.has_finished("Configure", name)]
            await self._advance("Start", installed)

    async def retire(self) -> None:
        self.context.journal.save(self.record, RecordState.DELETING)
        await self._undo(DOWN, list(self._progress.ids))

    async def do(self, step: str, names: Sequence[str], variables: Mapping[str, Any]) -> dict[str, Any]:
        """Runs a step that was asked for, and returns its outputs."""
        return await self._run(step, names, self.record.spec["timeout"] or _STEP_SECONDS, request=variables)

    async def _advance(self, step: str, names: Sequence[str]) -> None:
        mark = self._mark(step)
        if due := self._progress.due(step, mark, names):
            if step in self.package.steps:
                self._progress.begin(step, due)
                await self._commit()
                await self._run(step, due, None)
            self._progress.finish(step, mark, due)
            await self._commit()

    def _mark(self, step: str) -> str:
        """Configure answers every change. Another step runs again only when its own playbook has changed."""
        spec = self.record.spec
        if step != "Configure":
            return digest(spec["files"].get(self.package.steps.get(step)))[:16]
        machines = [self.context.records[f"machines.{name}"] for name in spec["hosts"]]
        described = [[each.key, each.lasting_id, *each.vars_and_groups] for each in machines]
        return digest([spec["files"], spec["vars"], spec["location"], described])[:16]

    def _note_variables(self) -> None:
        """An output stands in for the variable of its name, until the file changes that variable."""
        resolved = self.record.resolved
        now = {name: digest(value)[:16] for name, value in self.record.spec["vars"].items()}
        before, resolved["vars"] = resolved.get("vars", {}), now
        changed = {name for name in now if before.get(name) != now[name]}
        resolved["overruled"] = sorted({*resolved.get("overruled", ()), *changed} & now.keys())

    async def _undo(self, steps: Sequence[str], names: Sequence[str]) -> None:
        """Failures are reported, and neither hold up the later steps nor keep a machine alive (rule 10)."""
        wanted = [step for step in steps if step in self.package.steps and self._progress.to_undo(step, names)]
        alive = await self._alive(names) if wanted else []
        for step in steps:
            due = self._progress.to_undo(step, names)
            self._progress.begin_undoing(step, due)
            if step in wanted:
                await self._commit()
                try:
                    await self._part(step, due, alive)
                except PermanentError as error:
                    self._warn(str(error))
                    if isinstance(error.__cause__, UnreachableError):
                        alive = [name for name in alive if name not in error.__cause__.hosts]
            self._progress.finish_undoing(step, due)
            await self._commit()

    async def _part(self, step: str, due: Sequence[str], alive: Collection[str]) -> None:
        if out := [name for name in due if name not in alive]:
            self._warn(f"{step} is not run on {listed(out)}: stopped, gone or unreachable")
        chosen = [name for name in due if name in alive]
        # A play on localhost may have something elsewhere to remove, with or without the machines.
        if chosen or self._has_own_hosts or b"localhost" in self._files.contents[self.package.steps[step]]:
            await self._run(step, chosen, self.record.spec["timeout"] or _PARTING_SECONDS, parting=True)

    def _same(self, names: Collection[str]) -> dict[str, Record]:
        """Returns those of these machines that are still the ones that the steps ran on."""
        ids, records = self._progress.ids, self.context.records
        found = {name: records.get(f"machines.{name}") for name in names if name in ids}
        return {name: record for name, record in found.items() if record and record.lasting_id == ids[name]}

    async def _alive(self, names: Collection[str]) -> list[str]:
        """The cloud is asked, since the address of a machine that is gone may be somebody else's by now."""
        machines = {name: each for name, each in self._same(names).items() if each.state != RecordState.DELETING}
        down = {each.token for each in machines.values() if each.state == RecordState.STOPPED}
        with suppress(ProviderError, TimeoutError):
            async with asyncio.timeout(_LOOKING_SECONDS):
                seen = await survey(self.context, machines.values())
            down = {
                token
                for token, sighting in seen.items()
                if not (sighting.found and sighting.found.phase == Phase.READY)
            }
        return [name for name, each in machines.items() if each.token not in down]

    async def _run(
        self,
        step: str,
        names: Sequence[str],
        timeout: float | None,
        *,
        request: Mapping[str, Any] | None = None,
        parting: bool = False,
    ) -> dict[str, Any]:
        context, spec, resolved = self.context, self.record.spec, self.record.resolved
        retry = {
            **spec["retry"],
            **({"deadline": min(spec["retry"]["deadline"], _PARTING_PATIENCE)} if parting else {}),
        }
        runner = runner_for(context, self.record, lambda message: self.progress(f"{step}: {message}"), retry)
        targets = Targets(
            inventory_hosts(context, leaving=names),
            list(self._same(spec["hosts"])) if self._has_own_hosts else names,
            partial=set(names) != set(spec["hosts"]),
            empty=spec["empty"],
            variables=request or {},
            defaults={"DEFAULT_TIMEOUT": ("ANSIBLE_TIMEOUT", str(int(_PARTING_PATIENCE)))} if parting else {},
        )
        started = context.clock()
        try:
            async with asyncio.timeout(timeout):
                result = await run_step(runner, self._files, self.package, step, self._properties(request), targets)
        except TimeoutError:
            raise PermanentError(f"{step} timed out after {span(timeout or 0)}; give it a longer `timeout`") from None
        except PermanentError as error:
            # What it made before it failed is for Uninstall and Delete to find.
            self._keep(getattr(error, "outputs", {}))
            raise PermanentError(f"{step}: {error}") from error
        self._keep(result.outputs)
        resolved["topology"] = merged(resolved.get("topology", {}), result.topology)
        where = f" on {listed(names)}" if names and not self._has_own_hosts else ""
        context.journal.say(
            self.record.key, "running", f"{step} ran{where} in {span(context.clock() - started)}", "info"
        )
        return result.outputs

    def _keep(self, outputs: Mapping[str, Any]) -> None:
        resolved = self.record.resolved
        resolved["outputs"] = {**resolved.get("outputs", {}), **outputs}
        resolved["overruled"] = [name for name in resolved.get("overruled", ()) if name not in outputs]
        self.context.journal.save(self.record)

    def _properties(self, request: Mapping[str, Any] | None) -> Properties:
        environment, variables, resolved = self.context.environment, self.record.spec["vars"], self.record.resolved
        overruled = {name: variables[name] for name in resolved.get("overruled", ()) if name in variables}
        system = {
            "resourceId": self.record.token,
            "resourceName": f"{environment.name}__{self._name}",
            "resourceType": (self.package.descriptor() or {}).get("name") or f"resource::{self._name}::1.0",
            "requestId": new_id(),
            "resourceManagerId": "encamp",
            "deploymentLocation": self._location["name"],
            "metricKey": self.record.token,
        }
        resource = {**self.package.defaults(), **variables, **resolved.get("outputs", {}), **overruled}
        properties = Properties(resource, system, request or {}, self._location, resolved.get("topology", {}))
        keep_secret(self.context, properties.private_keys())
        return properties

    @property
    def _location(self) -> dict[str, Any]:
        resolved, sites = self.record.resolved, self.context.environment.sites
        for machine in self._same(self.record.spec["hosts"][:1]).values():
            resolved["type"] = sites[machine.site or ""]["type"]  # kept for when the machines are gone
        default = {"name": self.context.environment.name, "type": resolved.get("type", ""), "properties": {}}
        return {**default, **self.record.spec["location"]}

    @property
    def _has_own_hosts(self) -> bool:
        return self.package.names_own_hosts(self._location["type"])

    async def _commit(self) -> None:
        self.context.journal.save(self.record)
        await self.context.journal.commit()

    def _warn(self, message: str) -> None:
        self.context.journal.say(self.record.key, "warning", message, "warning")
