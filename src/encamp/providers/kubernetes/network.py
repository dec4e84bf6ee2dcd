"""A Multus attachment definition as a network."""

from __future__ import annotations

import ipaddress
import json
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from pydantic import Field

from encamp.provider import (
    Declared,
    IpAddress,
    Line,
    Lookups,
    Network,
    Observed,
    Phase,
    Query,
    Request,
    Resource,
    SettingError,
    Settings,
    is_pending,
)
from encamp.providers.kubernetes.api import ForbiddenError, MissingError, Object
from encamp.providers.kubernetes.objects import ObjectKind, merged, metadata, report

MULTUS = "/apis/k8s.cni.cncf.io/v1"
_LONGEST_INTERFACE_NAME = 15


class Range(Settings):
    """The addresses to hand out."""

    start: IpAddress
    end: IpAddress


class KubernetesNetworkOptions(Settings):
    """What a Multus network alone understands."""

    bridge: Line | None = Field(None, description="The bridge on the nodes. Default: a new one.")
    range: Range | None = Field(None, description="Default: all of `cidr`.")
    config: dict[str, Any] = Field(default_factory=dict, description="Laid over the CNI configuration.")


class NetworkSpec(TypedDict):
    cidr: str | None
    bridge: str | None
    range: dict[str, str] | None  # a Range
    config: Object


class MultusNetwork(ObjectKind):
    plural, group = "network-attachment-definitions", MULTUS
    understands = frozenset({"cidr"})
    Options = KubernetesNetworkOptions
    outputs = frozenset({"name", "cidr"})

    def expand(self, declared: Declared[Network]) -> Iterable[Resource]:
        cidr, own = declared.settings.cidr, declared.options
        if not cidr and "ipam" not in own.config:
            raise SettingError("cidr", "a Kubernetes network needs one, such as 10.10.0.0/24")
        if own.bridge and not is_pending(own.bridge) and len(own.bridge) > _LONGEST_INTERFACE_NAME:
            raise SettingError("kubernetes.bridge", f"Linux takes {_LONGEST_INTERFACE_NAME} characters; shorten it")
        if own.range and not _lies_in(own.range, cidr):
            raise SettingError("kubernetes.range", "must run upward, inside the network's `cidr`")
        dumped = own.model_dump(mode="json")
        spec = NetworkSpec(cidr=cidr, bridge=own.bridge, range=dumped["range"], config=dumped["config"])
        return [Resource(declared.key, "network", spec)]

    async def check(self, request: Request[NetworkSpec], lookups: Lookups) -> Mapping[str, Any]:
        await lookups.once("multus", self._require_multus)
        return {}

    async def find(self, request: Request) -> Observed | None:
        found = await super().find(request)
        if found is None:
            await self._require_multus()
        return found

    async def _require_multus(self) -> None:
        if await self.api.find(MULTUS) is None:
            raise SettingError("", "this cluster has no Multus, which networks need; install it, or remove `networks`")

    async def observe(self, query: Query) -> Iterable[Observed]:
        try:
            return await super().observe(query)
        except MissingError:  # no Multus, and so no networks
            return []
        except ForbiddenError:
            if query.expected:
                raise
            return []  # `gc` asks for every kind, also for a user who has no right to this one

    def body(self, request: Request[NetworkSpec]) -> Object:
        spec = request.spec
        ipam = {"type": "host-local", "subnet": spec["cidr"]} if spec["cidr"] else {}
        if spec["range"]:
            ipam.update(rangeStart=spec["range"]["start"], rangeEnd=spec["range"]["end"])
        config = {
            "cniVersion": "0.3.1",
            "name": request.name,
            "type": "bridge",
            "bridge": spec["bridge"] or f"enc-{request.token}"[:_LONGEST_INTERFACE_NAME],
            "capabilities": {"ips": True},  # lets a pod ask for a fixed address
            "ipam": ipam,
        }
        return {
            "apiVersion": "k8s.cni.cncf.io/v1",
            "kind": "NetworkAttachmentDefinition",
            "metadata": metadata(request),
            "spec": {"config": json.dumps(merged(config, spec["config"]))},
        }

    def observed(self, found: Object) -> Observed:
        try:
            cidr = json.loads(found["spec"]["config"])["ipam"]["subnet"]
        except (KeyError, TypeError, ValueError):  # an external one may be of any shape
            cidr = None
        return report(found, Phase.READY, {"name": found["metadata"]["name"], "cidr": cidr})


def _lies_in(span: Range, cidr: str | None) -> bool:
    if not cidr or any(map(is_pending, (span.start, span.end, cidr))):
        return bool(cidr)
    start, end, network = ipaddress.ip_address(span.start), ipaddress.ip_address(span.end), ipaddress.ip_network(cidr)
    return start in network and end in network and int(start) <= int(end)
