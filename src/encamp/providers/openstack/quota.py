"""Whether new resources fit the project's quotas."""

from __future__ import annotations

import asyncio
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence

from encamp.provider import Lookups, NoCapacityError, Request
from encamp.providers.openstack.api import Api, Item, Service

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
_CLASS = "class:"  # how the names of Keystone's limits on Placement's resource classes start
_NOT_TOLD = (403, 404, 501)


def classes_in(flavor: Item) -> Counter[str]:
    """What a server takes of classes such as VGPU, by the names of their limits."""
    found: Counter[str] = Counter()
    for key, amount in flavor.get("extra_specs", {}).items():
        asked = re.fullmatch(r"resources[\w-]*:(\w+)", key)
        if asked and amount.isdecimal():
            found[_CLASS + asked[1]] += int(amount)
    return found


async def admit(api: Api, requests: Sequence[Request], lookups: Lookups) -> None:
    """Raises NoCapacityError, with `never` if it would not fit even with nothing else in the project."""
    needed, held = _total(requests), _total(lookups.held)
    replaced = {request.id for request in requests} - {None}
    freed = _total(request for request in lookups.held if request.id in replaced)
    sources: dict[str, tuple[Iterable[str], Callable[[], Awaitable[Usage]]]] = {
        "nova": (_NOVA, lambda: _limits(api.nova, _NOVA)),
        "cinder": (_CINDER, lambda: _limits(api.cinder, _CINDER)),
        "neutron": (_NEUTRON, lambda: _neutron(api)),
        "keystone": ([name for name in needed if name.startswith(_CLASS)], lambda: _unified(api)),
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


async def _unified(api: Api) -> Usage:
    """Unified limits on resource classes: the project's own, or else the cloud's. Nova tells only of cores and RAM."""
    login = await api.identity()
    limits: dict[str, int] = {}
    for key, field in (("registered_limits", "default_limit"), ("limits", "resource_limit")):
        answer = await api.keystone.try_call("GET", f"/{key}", ignore=_NOT_TOLD)
        if answer is None:
            return {}
        here = [each for each in answer[key] if each.get("region_id") in (None, login.region)]
        limits |= {each["resource_name"]: each[field] for each in here if each["resource_name"].startswith(_CLASS)}
    if not limits:
        return {}
    version, ours = {"OpenStack-API-Version": "placement 1.9"}, {"project_id": login.project}
    answer = await api.placement.try_call("GET", "/usages", ignore=_NOT_TOLD, query=ours, headers=version)
    used = answer["usages"] if answer else {}
    return {name: (limit, used.get(name.removeprefix(_CLASS), 0)) for name, limit in limits.items()}
