"""Where things go. A security group is bound to one VPC and a volume to one zone, so both follow their machine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from encamp.provider import Interface, Lookups, NoCapacityError, Request, SettingError, is_pending, reference
from encamp.providers.aws.network import Subnet

if TYPE_CHECKING:
    from encamp.providers.aws import AwsProvider

Place = Mapping[str, Any]


def locator(interfaces: Sequence[Interface], output: str) -> dict[str, str]:
    """Says, for a spec, how to learn the "vpc" or "zone" of the first interface. Empty for the default VPC."""
    if not interfaces:
        return {}
    first = interfaces[0]
    if first.network:
        return {output: reference(f"networks.{first.network}", output)}
    return {"port": first.port} if first.port else {"subnet": first.one_of[0]}


async def locate(provider: AwsProvider, lookups: Lookups, where: Place, output: str) -> str | None:
    """The "vpc" or "zone" that `locator` stood for."""
    if any(map(is_pending, where.values())):
        return None
    if "subnet" in where:
        where = await subnet(provider, lookups, where["subnet"])
    elif "port" in where:
        where = await port(provider, lookups, where["port"])
    elif "machine" in where:
        where = await _machine(provider, lookups, where["machine"])
    elif not where and output == "vpc":
        return await default_vpc(provider, lookups)
    return where.get(output)


async def default_vpc(provider: AwsProvider, lookups: Lookups) -> str:
    found = await lookups.once(
        "default vpc", lambda: provider.api.describe("describe_vpcs", "Vpcs", {"is-default": "true"})
    )
    if not found:
        raise SettingError("networks", "this region has no default VPC; give the machine a network")
    return str(found[0]["VpcId"])


async def subnet(provider: AwsProvider, lookups: Lookups, name: str) -> Place:
    found = await lookups.once(f"subnet {name}", lambda: Subnet(provider).by_name(name, "networks"))
    if found is None:
        raise SettingError("networks", f"there is no subnet with the id or Name tag {name!r}; check it and the region")
    return {"id": found.id, "name": name, "free": found.raw, **(found.outputs or {})}


async def port(provider: AwsProvider, lookups: Lookups, port_id: str) -> Place:
    listing, wanted = ("describe_network_interfaces", "NetworkInterfaces"), {"network-interface-id": port_id}
    found = await lookups.once(f"port {port_id}", lambda: provider.api.describe(*listing, wanted))
    if not found:
        raise SettingError("networks", f"there is no network interface {port_id!r}; give an id such as eni-0abc")
    return {"vpc": found[0]["VpcId"], "zone": found[0]["AvailabilityZone"]}


async def _machine(provider: AwsProvider, lookups: Lookups, name: str) -> Place:
    request = Request("", "machine", "", "", {}, {"name": name})
    found = await lookups.once(f"machine {name}", lambda: provider.kinds["machine"](provider).find(request))
    return (found and found.outputs) or {}  # a missing one is reported where it is declared


async def choices(provider: AwsProvider, lookups: Lookups, names: Sequence[str], zone: str | None) -> list[Place]:
    """The subnets of a `one_of` that will do, the emptiest first."""
    if any(map(is_pending, [*names, zone])):
        return []
    found = [await subnet(provider, lookups, name) for name in names]
    if len({each["vpc"] for each in found}) > 1:
        raise SettingError("networks", "the subnets of `one_of` are in several VPCs; put the others under `fallback`")
    fitting = [each for each in found if zone in (None, each["zone"])]
    if not fitting:
        raise SettingError("networks", f"no subnet of `one_of` is in {zone}, where the machine or its volume must be")
    return sorted(fitting, key=lambda each: -each["free"])


def spread(requests: Sequence[Request], when: str) -> dict[str, dict[str, Any]]:
    """Gives each machine with a `one_of` the subnet that then has most addresses left, or one for all its like."""
    choosing = [each for each in requests if any(each.resolved.get("subnets", ()))]
    free = {each["id"]: each["free"] for one in choosing for offered in one.resolved["subnets"] for each in offered}
    needed = Counter(_ids(offered) for one in choosing if one.id is None for offered in one.resolved["subnets"])
    shared: dict[frozenset[str], list[Place]] = {}
    placed, short = {}, {}
    for request in choosing:
        chosen: list[list[Place]] = []
        for offered in request.resolved["subnets"]:
            # All of a machine's interfaces are in one zone.
            near = [each for each in offered if all(each["zone"] == other[0]["zone"] for other in chosen if other)]
            best = sorted(near or offered, key=lambda each: -free[each["id"]])[:1]
            if best and when != "always":
                together = when == "never" or free[best[0]["id"]] >= needed[_ids(offered)]
                best = shared.setdefault(_ids(offered), best if together else []) or best
            chosen.append(best)
            if best and request.id is None:  # one that replaces another takes its address
                free[best[0]["id"]] -= 1
                if free[best[0]["id"]] < 0:
                    short[request.key] = ", ".join(each["name"] for each in offered)
        placed[request.key] = {"subnets": chosen}
    if short:
        alone = " for all to share one, as `spread: never` asks" if when == "never" else ""
        raise NoCapacityError(f"too few free addresses in {next(iter(short.values()))}{alone}", keys=short)
    return placed


def _ids(subnets: Sequence[Place]) -> frozenset[str]:
    return frozenset(each["id"] for each in subnets)
