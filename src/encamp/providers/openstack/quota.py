"""Whether new resources fit the project's quotas."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence

from encamp.provider import Lookups, NoCapacityError, Request
from encamp.providers.openstack.api import Api, Service

Usage = dict[str, tuple[int, int]]  # the limit and what is used, by the name that messages give it

_NOVA = {
    "instances": ("maxTotalInstances", "totalInstancesUsed"),
    "cores": ("maxTotalCores", "totalCoresUsed"),
    "MiB of RAM": ("maxTotalRAMSize", "totalRAMUsed"),
}
_CINDER = {
    "volumes": ("maxTotalVolumes", "totalVolumesUsed"),
    "GiB of volumes": ("maxTotalVolumeGigabytes", "totalGigabytesUsed"),
}
_NEUTRON = {
    "ports": "port",
    "floating IPs": "floatingip",
    "networks": "network",
    "subnets": "subnet",
    "routers": "router",
    "security groups": "security_group",
}


async def admit(api: Api, requests: Sequence[Request], lookups: Lookups) -> None:
    """Raises NoCapacityError, with `never` if it would not fit even with nothing else in the project."""
    needed, held = _total(requests), _total(lookups.held)
    replaced = {request.id for request in requests} - {None}
    freed = _total(request for request in lookups.held if request.id in replaced)
    sources: dict[str, tuple[Iterable[str], Callable[[], Awaitable[Usage]]]] = {
        "nova": (_NOVA, lambda: _limits(api.nova, _NOVA)),
        "cinder": (_CINDER, lambda: _limits(api.cinder, _CINDER)),
        "neutron": (_NEUTRON, lambda: _neutron(api)),
    }
    answers = await asyncio.gather(
        *(lookups.once(f"quota of {name}", ask) for name, (quotas, ask) in sources.items() if needed.keys() & quotas)
    )
    short: dict[str, str] = {}
    never: dict[str, str] = {}
    for name, (limit, used) in (each for usage in answers for each in usage.items()):
        more = needed[name] - freed[name]
        if limit >= 0 and more > 0:  # -1 is unlimited
            if held[name] + more > limit:
                never[name] = f"it takes {held[name] + more} {name}, and the quota is {limit}"
            elif used + more > limit:
                short[name] = f"it takes {more} more {name}, and {used} of the quota of {limit} are in use"
    lacking = never or short
    if lacking:
        keys = [request.key for request in requests if lacking.keys() & _total([request]).keys()]
        raise NoCapacityError("; ".join(lacking.values()), never=bool(never), keys=keys)


def _total(requests: Iterable[Request]) -> Counter[str]:
    return sum((Counter(request.resolved.get("needs", {})) for request in requests), Counter())


async def _limits(service: Service, fields: dict[str, tuple[str, str]]) -> Usage:
    limits = (await service.call("GET", "/limits"))["limits"]["absolute"]
    return {name: (limits.get(most, -1), limits.get(used, 0)) for name, (most, used) in fields.items()}


async def _neutron(api: Api) -> Usage:
    """Neutron's quotas. A cloud that does not tell them refuses the create instead."""
    answer = await api.neutron.try_call("GET", f"/quotas/{await api.project()}/details", ignore=(403, 404))
    quotas = answer["quota"] if answer else {}
    return {
        name: (quotas[key]["limit"], quotas[key]["used"] + quotas[key]["reserved"])
        for name, key in _NEUTRON.items()
        if quotas.get(key)
    }
