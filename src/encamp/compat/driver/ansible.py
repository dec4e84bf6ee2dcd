"""The Ansible driver: one step of a package, on the package's own inventory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from encamp.compat.driver.base import Driver, Job
from encamp.compat.driver.wire import Code, StepError
from encamp.errors import InputError
from encamp.playbooks import sandbox
from encamp.playbooks.package import run_step
from encamp.playbooks.transcript import PlayError, TaskError, UnreachableError
from encamp.spec.packages import Package

_UNREACHABLE_SECONDS = 300.0
_CODES = {UnreachableError: Code.NOT_FOUND, TaskError: Code.INFRASTRUCTURE}


class AnsibleDriver(Driver):
    most_at_once = 10

    async def plan(self, job: Job) -> Mapping[str, Any]:
        if not job.request.location.get("type"):
            raise InputError("deploymentLocation has no `type`, which chooses the inventory")
        sandbox.require()
        return {}

    async def perform(self, job: Job, plan: Mapping[str, Any]) -> None:
        request, runner = job.request, job.runner(_UNREACHABLE_SECONDS)
        package = Package(request.files.contents)
        if request.step not in package.steps:
            raise StepError(Code.INTERNAL, f"there is no playbook for {request.step}; add scripts/{request.step}.yaml")
        try:
            result = await run_step(runner, request.files, package, request.step, request.properties)
        except PlayError as error:
            job.outcome.outputs = error.outputs
            raise StepError(_CODES.get(type(error), Code.INTERNAL), error) from error
        job.outcome.outputs, job.outcome.topology = result.outputs, result.topology
