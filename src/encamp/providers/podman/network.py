"""Bridge networks, on which machines find each other by name."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from pydantic import Field

from encamp.provider import Declared, Kind, Network, Observed, Phase, Query, Request, Resource, Settings, TransientError
from encamp.providers.podman.api import is_ours, label_filter, segment

if TYPE_CHECKING:
    from encamp.providers.podman import PodmanProvider  # noqa: F401 (named as text below)


class PodmanNetworkOptions(Settings):
    """What a Podman network alone understands."""

    internal: bool = Field(False, description="Its machines cannot reach anything outside it.")
    ipv6: bool = Field(False, description="Its machines get IPv6 addresses too.")


class NetworkSpec(TypedDict, total=False):  # the default network's is empty
    cidr: str | None
    internal: bool
    ipv6: bool


class PodmanNetwork(Kind["PodmanProvider"]):
    understands = frozenset({"cidr"})
    Options = PodmanNetworkOptions
    outputs = frozenset({"cidr", "gateway"})
    idempotent = deletes_at_once = True
    holds_data = False

    def expand(self, declared: Declared[Network]) -> Iterable[Resource]:
        spec = NetworkSpec(cidr=declared.settings.cidr, internal=declared.options.internal)
        return [Resource(declared.key, "network", spec | {"ipv6": True} if declared.options.ipv6 else spec)]

    async def find(self, request: Request) -> Observed | None:
        found = await self.provider.api.find(f"/libpod/networks/{segment(request.spec['name'])}/json")
        return _observed(found) if found else None

    async def observe(self, query: Query) -> Iterable[Observed]:
        listed = await self.provider.api.get("/libpod/networks/json", filters=label_filter(query.labels))
        return [_observed(network) for network in listed or () if is_ours(network["name"], network.get("labels"))]

    async def observe_by_id(self, request: Request) -> Observed | None:
        found = await self.provider.api.find(f"/libpod/networks/{request.id}/json")
        return _observed(found) if found else None

    async def create(self, request: Request[NetworkSpec]) -> Observed:
        cidr = request.spec.get("cidr")
        body = {
            "name": request.name,
            "labels": dict(request.labels),
            "dns_enabled": True,
            "internal": request.spec.get("internal", False),
            "subnets": [{"subnet": cidr}] if cidr else [],
            "ipv6_enabled": request.spec.get("ipv6") or bool(cidr and ipaddress.ip_network(cidr).version == 6),
        }
        return _observed(await self.provider.api.call("POST", "/libpod/networks/create", body))

    async def delete(self, observed: Observed) -> None:
        # Never forced: that would delete anybody's containers on it.
        reports = await self.provider.api.delete(f"/libpod/networks/{observed.id}")
        # A failure can come within a 200, and Go writes most errors as {}.
        has_failed = isinstance(reports, list) and any(report.get("Err") is not None for report in reports)
        if has_failed and await self.provider.api.find(f"/libpod/networks/{observed.id}/json"):
            raise TransientError(f"Podman cannot remove it; see what `podman network rm {observed.id}` says")


def _observed(network: Mapping[str, Any]) -> Observed:
    subnet = (network.get("subnets") or [{}])[0]
    outputs = {"name": network["name"], "cidr": subnet.get("subnet"), "gateway": subnet.get("gateway")}
    return Observed(network["id"], Phase.READY, network.get("labels") or {}, outputs)
