"""A pod as a machine."""

from __future__ import annotations

import dataclasses
import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from encamp.provider import (
    Declared,
    Lookups,
    Machine,
    NoCapacityError,
    Observed,
    Phase,
    Request,
    Resource,
    SettingError,
    digest,
    is_pending,
)
from encamp.providers.kubernetes import pod_spec, pod_status, quota
from encamp.providers.kubernetes.api import ForbiddenError, InvalidError, MissingError, Object, item
from encamp.providers.kubernetes.objects import ObjectKind, report
from encamp.providers.kubernetes.pod_spec import Mount, PodSpec

_TRIAL_NAME = "encamp-check"
_CONSOLE_LINES = "10000"
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


class Pod(ObjectKind):
    plural = "pods"
    holds_data = True
    understands = frozenset(
        {"image", "command", "environment", "ports", "public_ip", "cpus", "memory", "networks", "volumes"}
    )
    Options = pod_spec.KubernetesMachineOptions
    outputs = frozenset({"name", "namespace", "node", "node_address", "ports", "service"})
    timeout = 600.0  # the first pull of an image is in it

    def expand(self, declared: Declared[Machine]) -> Iterable[Resource]:
        return pod_spec.resources(declared)

    async def check(self, request: Request[PodSpec], lookups: Lookups) -> Mapping[str, Any]:
        # Without what tells a group's members apart, so that one trial speaks for them all.
        volumes = [Mount(claim=_TRIAL_NAME, mount=volume["mount"]) for volume in request.spec["volumes"]]
        spec: PodSpec = {**request.spec, "hostname": _TRIAL_NAME, "networks": [], "volumes": volumes}
        body = self.body(dataclasses.replace(request, name=_TRIAL_NAME, spec=spec))
        networks = filter(None, (lookups.planned(f"networks.{each['as']}") for each in request.spec["networks"]))
        is_bridged = any(not (each["bridge"] or each["config"].keys() & {"type", "ipam"}) for each in networks)
        if is_pending(json.dumps(spec)):
            return {"needs": {"pods": 1}, "is_bridged": is_bridged}
        return {
            "needs": await lookups.once(f"pod {digest(spec)}", lambda: self._try_out(body)),
            "is_bridged": is_bridged,
        }

    async def _try_out(self, body: Object) -> Mapping[str, float]:
        """What a pod takes of the quotas, by a dry run, which also meets the cluster's validation and policies."""
        try:
            return quota.needs_of(await self.api.call("POST", self.path, body, dryRun="All", fieldValidation="Strict"))
        except NoCapacityError:  # `admit` judges that, knowing what is being replaced
            return quota.needs_of(body)
        except (InvalidError, ForbiddenError) as error:
            said = str(error).replace(f' "{_TRIAL_NAME}"', "")
            raise SettingError("", f"the cluster refuses it: {said}") from None

    def body(self, request: Request[PodSpec]) -> Object:
        return pod_spec.pod_body(request)

    def observed(self, found: Object) -> Observed:
        phase, message, error = pod_status.state_of(found, autoscaling=self.provider.options.autoscaling)
        outputs = self._outputs(found) if phase == Phase.READY else None
        return report(found, phase, outputs, message=message, error=error)

    async def console(self, request: Request[PodSpec]) -> str:
        path = f"{item(self.path, str(request.id))}/log"
        try:
            return await self.api.text(path, container=pod_spec.CONTAINER, tailLines=_CONSOLE_LINES)
        except (InvalidError, MissingError):  # its container has not started, or it has gone
            return ""

    def _outputs(self, pod: Object) -> dict[str, Any]:
        name, status = pod["metadata"]["name"], pod["status"]
        return {
            "name": name,
            "namespace": self.api.namespace,
            "node": pod["spec"].get("nodeName"),
            "node_address": status.get("hostIP"),
            "address": status.get("podIP"),
            "addresses": pod_status.addresses(pod),
            "user": "root",
            "exec": self._exec(name, _main_container(pod)),
            "disposable": True,
        }

    def _exec(self, pod: str, container: str) -> list[str]:
        context = self.api.context
        target = [context.server, context.name, self.api.namespace, pod, container, *self.provider.options.kubeconfig]
        return [sys.executable, "-P", "-m", "encamp.providers.kubernetes.exec", *target]


def _main_container(pod: Object) -> str:
    names: list[str] = [each["name"] for each in pod["spec"]["containers"]]
    preferred = (pod_spec.CONTAINER, (pod["metadata"].get("annotations") or {}).get(_DEFAULT_CONTAINER, ""))
    return next((name for name in preferred if name in names), names[0])
