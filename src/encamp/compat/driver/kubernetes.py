"""The Kubernetes driver: the objects of a `kegd.yaml`, or the earlier driver's TOSCA descriptions."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from encamp.compat.driver import cluster, documents, kegd, pods
from encamp.compat.driver.base import Driver, Job
from encamp.compat.driver.cluster import AnyObject, Cluster
from encamp.compat.driver.location import Location
from encamp.compat.driver.wire import Code, Request, StepError
from encamp.engine.pacing import UnhealthyError
from encamp.engine.removing import destroy
from encamp.engine.sighting import sight
from encamp.errors import InputError, ProviderError, TransientError
from encamp.records import Record
from encamp.store.driver_requests import DriverRequests
from encamp.text import digest

_NEW_KIND_SECONDS = 10.0  # a definition from the same step takes a moment to be served


class KubernetesDriver(Driver):
    provider = Cluster

    def subject(self, request: Request) -> str:
        return f"r{digest([request.location['name'], request.properties.system.get('resourceId')])[:24]}"

    async def plan(self, job: Job) -> Mapping[str, Any]:
        request = job.request
        for key in ("resourceId", "resourceName"):
            if not request.properties.system.get(key):
                raise InputError(f"systemProperties has no `{key}`")
        kegd_file, tosca_file = documents.named(request.files, "kegd"), documents.named(request.files, "tosca")
        if kegd_file:
            plan = await kegd.read(job, kegd_file)
            if plan["last"] and any(each["type"] == "Helm" for each in request.properties.topology.values()):
                raise InputError(f"this resource has a Helm release to remove, and {kegd.NO_HELM.partition(';')[0]}")
        elif tosca_file:
            plan = {"described": pods.read(request, tosca_file)}
        else:
            raise InputError("driverFiles has no kegd.yaml, nor a tosca.yaml")
        location = cluster.location_of(job)
        await location.ask(lambda: location.provider.api.call("GET", "/api"))
        return plan

    async def perform(self, job: Job, plan: Mapping[str, Any]) -> None:
        location = cluster.location_of(job)
        if "described" in plan:
            await pods.perform(job, location, plan["described"])
            return
        composition = _Composition(job, location)
        try:
            await composition.carry_out(plan)
        except (ProviderError, UnhealthyError) as error:
            composition.remember()
            raise StepError(Code.INTERNAL, error) from error
        composition.remember()


class _Composition:
    """The objects that one resource holds. Each is stored before it is made, and forgotten once it is seen gone."""

    def __init__(self, job: Job, location: Location[Cluster]) -> None:
        self._job, self._location, self._kind = job, location, AnyObject(location.provider)
        self._stored, self._owner = DriverRequests(job.context.journal.store), job.context.environment.id
        self._held = self._stored.held(self._owner)
        self._known = dict(self._held)

    def remember(self) -> None:
        """Stores the removals. It waits for the step's end, so that a run after a kill reports the same ones."""
        self._stored.hold(self._owner, self._held)

    async def carry_out(self, plan: Mapping[str, Any]) -> None:
        if plan["last"]:
            await self._take_on_topology()
        step, context = self._job.request.step.lower(), kegd.context_of(self._job)
        for name, held in reversed(list(self._held.items())):
            is_paired = all(kegd.fingerprint(key, context) == value for key, value in held["unique"].items())
            if plan["last"] or (held["undone_by"] == step and is_paired):
                await self._remove(name)
        made: dict[str, str] = {}
        try:
            for each in plan["objects"]:
                await self._deploy(each, made)
        except ProviderError:
            with suppress(ProviderError, UnhealthyError):  # the first failure is the one to report
                await self._clean_up(made, "failure")
            raise
        await self._clean_up(made, "success")

    async def _deploy(self, wanted: Mapping[str, Any], made: dict[str, str]) -> None:
        body, cloud = wanted["body"], self._location.cloud
        version, kind, metadata = body["apiVersion"], body["kind"], body["metadata"]

        async def locate() -> tuple[str, str | None]:
            namespace = str(metadata.get("namespace") or self._location.provider.api.namespace)
            found = await self._kind.collection(version, kind, namespace)
            if found:
                return found
            raise TransientError(f"the cluster has no kind {kind} in {version}")

        path, namespace = await cloud.call(locate, patience=_NEW_KIND_SECONDS)
        name = ":".join(filter(None, (version, kind, namespace, metadata["name"])))
        when = {key: wanted[key] for key in ("undone_by", "unique")}
        self._held[name], made[name] = {"path": path, "name": metadata["name"], **when}, wanted["at_once"]
        self._stored.hold(self._owner, {**self._known, **self._held})
        request = self._location.context.request(self._record(name, body=body))
        observed = await cloud.call(lambda: self._kind.create(request), changes=True)
        self._job.outcome.topology[name] = {"id": observed.id, "type": f"{version}:{kind}"}
        self._job.progress(f"{name} deployed")

    async def _clean_up(self, made: Mapping[str, str], ending: str) -> None:
        for name in reversed([name for name, when in made.items() if when in (ending, "always")]):
            await self._remove(name)

    async def _remove(self, name: str) -> None:
        record = self._record(name)
        found = (await sight(self._location.context, record)).found
        if found:  # else it is gone, or somebody else's
            record.id = found.id
            await destroy(self._location.context, record)
        self._job.outcome.topology[name] = None
        del self._held[name]

    async def _take_on_topology(self) -> None:
        """Takes on what another driver made for this resource, which only the orchestrator remembers."""
        for name, entry in self._job.request.properties.topology.items():
            version, _, kind = str(entry["type"]).partition(":")
            if name in self._held or not (kegd.API_VERSION.fullmatch(version) and name.startswith(f"{entry['type']}:")):
                continue
            rest = name.removeprefix(f"{entry['type']}:")
            namespace, _, own = rest.partition(":")
            found = await self._location.cloud.call(functools.partial(self._kind.collection, version, kind, namespace))
            if found:
                self._held[name] = {"path": found[0], "name": own if found[1] else rest, "undone_by": "", "unique": {}}
            else:
                self._job.outcome.topology[name] = None

    def _record(self, name: str, **more: Any) -> Record:
        held, known = self._held[name], self._job.request.properties.topology.get(name, {})
        spec = {"path": held["path"], "owner": self._owner, "uid": known.get("id"), **more}
        return self._location.record(name, "object", spec, held["name"])
