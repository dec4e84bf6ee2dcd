"""The Kubernetes driver: the objects and releases of a `kegd.yaml`, or the earlier driver's TOSCA descriptions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from encamp.compat.driver import cluster, documents, kegd, pods, releases
from encamp.compat.driver.base import Driver, Job
from encamp.compat.driver.cluster import Cluster
from encamp.compat.driver.composition import Composition
from encamp.compat.driver.wire import Code, Request, StepError
from encamp.engine.pacing import UnhealthyError
from encamp.errors import InputError, ProviderError
from encamp.playbooks import sandbox
from encamp.text import digest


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
            removes_one = plan["last"] and releases.TYPE in [
                each["type"] for each in request.properties.topology.values()
            ]
            if removes_one or any("helm" in each for each in plan["objects"]):
                releases.require(request.location["properties"])
            if plan.keys() & {"checkReady", "getOutputs"}:
                sandbox.require()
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
        composition = Composition(job, location)
        try:
            await composition.carry_out(plan)
        except (ProviderError, UnhealthyError, StepError) as error:
            composition.remember()
            raise StepError(Code.INTERNAL, error) from error
        composition.remember()
