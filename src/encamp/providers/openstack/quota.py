"""Whether new resources fit the project's quotas."""

from __future__ import annotations

import asyncio
import functools
from collections import Counter
from collections.abc import Iterable, Sequence

from encamp.provider import Lookups, NoCapacityError, Request
from encamp.providers.openstack.api import Api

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
    sources = ((_NOVA, _nova), (_CINDER, _cinder), (_NEUTRON, _neutron))
    answers = await asyncio.gather(
        *(
            lookups.once(f"quota of {ask.__name__}", functools.partial(ask, api))
            for names, ask in sources
            if needed.keys() & names.keys()
        )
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
    if lacking := never or short:
        keys = [request.key for request in requests if lacking.keys() & _total([request]).keys()]
        raise NoCapacityError("; ".join(lacking.values()), never=bool(never), keys=keys)


def _total(requests: Iterable[Request]) -> Counter[str]:
    return sum((Counter(request.resolved.get("needs", {})) for request in requests), Counter())


async def _nova(api: Api) -> Usage:
    limits = (await api.nova.call("GET", "/limits"))["limits"]["absolute"]
    return {name: (limits.get(most, -1), limits.get(used, 0)) for name, (most, used) in _NOVA.items()}


async def _cinder(api: Api) -> Usage:
    limits = (await api.cinder.call("GET", "/limits"))["limits"]["absolute"]
    return {name: (limits.get(most, -1), limits.get(used, 0)) for name, (most, used) in _CINDER.items()}


async def _neutron(api: Api) -> Usage:
    """A cloud that does not tell refuses the create instead."""
    answer = await api.neutron.attempt("GET", f"/quotas/{await api.project()}/details", harmless=(403, 404))
    quotas = answer["quota"] if answer else {}
    return {
        name: (quota["limit"], quota["used"] + quota["reserved"])
        for name, key in _NEUTRON.items()
        if (quota := quotas.get(key))
    }
