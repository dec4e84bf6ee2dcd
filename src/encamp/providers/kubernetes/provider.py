"""One namespace of one cluster."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from encamp.provider import Change, Kind, Lookups, Phase, Provider, Request
from encamp.providers.kubernetes import quota
from encamp.providers.kubernetes.api import Api, ExpiredError, Object, selector
from encamp.providers.kubernetes.helm import Helm
from encamp.providers.kubernetes.network import MULTUS, MultusNetwork
from encamp.providers.kubernetes.objects import is_deleting
from encamp.providers.kubernetes.options import KubernetesOptions
from encamp.providers.kubernetes.pod import Pod
from encamp.providers.kubernetes.pod_status import state_of
from encamp.providers.kubernetes.release import HelmRelease
from encamp.providers.kubernetes.service import Service
from encamp.providers.kubernetes.volume import Claim


class KubernetesProvider(Provider):
    Options = KubernetesOptions
    options: KubernetesOptions
    kinds: ClassVar[dict[str, type[Kind[Any]]]] = {
        "network": MultusNetwork,
        "volume": Claim,
        "machine": Pod,
        "service": Service,
        "release": HelmRelease,
    }
    connections = frozenset({"ssh", "exec"})
    harmless_options = frozenset({"range", "storage_class", "access_mode", "service_type"})
    # Listings do not lag, but the API server may finish a create whose caller has died.
    grace = 3.0
    id_lag = 0.0
    pace = (0.1, 5.0)

    def __init__(self, options: KubernetesOptions, home: Path) -> None:
        super().__init__(options, home)
        self.api = Api(options)
        self.helm = Helm(self.api, home)

    @property
    def patience(self) -> float:  # type: ignore[override]
        """Time enough to restart, for a server that has answered. One that never has is more likely the wrong one."""
        return 120.0 if self.api.has_answered else 5.0

    @property
    def place(self) -> str:
        # Both are stored at `up` and win over the kubeconfig, so `cloud_identity` has nothing to add.
        return f"{self.options.server} {self.options.namespace}"

    async def diagnose(self) -> str:
        api = self.api
        await api.call("GET", api.path("pods"), limit="1")  # the version alone is open to anyone
        version = (await api.call("GET", "/version")).get("gitVersion")
        networks = "" if await api.find(MULTUS) else "; it has no Multus, so no `networks`"
        return f"Kubernetes {version} at {api.context.server}, namespace {api.namespace}{networks}"

    async def admit(self, requests: Sequence[Request], lookups: Lookups) -> Mapping[str, Mapping[str, Any]]:
        await quota.admit(self.api, requests)
        return {}

    async def changes(self, labels: Mapping[str, str], cursor: str | None) -> AsyncIterator[Change]:
        pods, chosen = self.api.path("pods"), selector(labels)
        if cursor is None:
            cursor = (await self.api.call("GET", pods, labelSelector=chosen, limit="1"))["metadata"]["resourceVersion"]
            yield Change("machine", cursor)
        try:
            async for event in self.api.watch(pods, labelSelector=chosen, resourceVersion=cursor):
                yield Change("machine" if self._is_news(event) else "", event["object"]["metadata"]["resourceVersion"])
        except ExpiredError:
            yield Change("machine", None)

    def _is_news(self, event: Object) -> bool:
        """Whether an event is worth a listing. A pod changes several times on its way, and only its arrival is."""
        if event["type"] in ("DELETED", "BOOKMARK") or is_deleting(event["object"]):
            return bool(event["type"] == "DELETED")
        return state_of(event["object"], autoscaling=self.options.autoscaling).phase != Phase.PENDING

    async def close(self) -> None:
        await self.helm.close()
        await self.api.close()
