"""Holds new resources against the namespace's quotas before any is made."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from encamp.provider import NoCapacityError, Request
from encamp.providers.kubernetes.api import Api, Object

_SYNONYMS = {"cpu": "requests.cpu", "memory": "requests.memory"}
_ROUNDING = 1e-6


def needs_of(pod: Object) -> dict[str, float]:
    """What a pod takes, under the names that quotas use."""
    needs: dict[str, float] = defaultdict(float, pods=1)
    for container in pod["spec"]["containers"]:
        for side in ("requests", "limits"):
            for name, amount in (container.get("resources", {}).get(side) or {}).items():
                needs[f"{side}.{name}"] += _number(amount)
    return dict(needs)


async def admit(api: Api, requests: Sequence[Request]) -> None:
    # What replaces something takes its room. If it needs more, the create is refused.
    needs = {request.key: request.resolved.get("needs", {}) for request in requests if request.id is None}
    for quota in await api.listing_if_allowed(api.path("resourcequotas")) or ():
        # One with a scope counts only some pods, which is left to the cluster.
        if not (quota["spec"].get("scopes") or quota["spec"].get("scopeSelector")):
            for name in quota["spec"].get("hard") or ():
                _hold_against(quota, name, needs)


def _hold_against(quota: Object, name: str, needs: Mapping[str, Mapping[str, float]]) -> None:
    counted = _SYNONYMS.get(name, name.removeprefix("count/"))
    takers = {key: each[counted] for key, each in needs.items() if each.get(counted)}
    hard, used = quota["spec"]["hard"][name], quota.get("status", {}).get("used", {}).get(name, "0")
    wanted = sum(takers.values())
    if takers and wanted - _ROUNDING > _number(hard) - _number(used):
        amount = f"{wanted / 2**20:.0f}Mi" if counted.endswith(("memory", "storage")) else f"{wanted:g}"
        raise NoCapacityError(
            f"{name}: {amount} needed, and the quota {quota['metadata']['name']} allows {hard}, with {used} in use",
            never=wanted - _ROUNDING > _number(hard),
            keys=takers,
        )


def _number(quantity: object) -> float:
    from lightkube.utils.quantity import parse_quantity  # it loads all of the API's models

    return float(parse_quantity(str(quantity)) or 0)
