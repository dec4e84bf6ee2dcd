"""Whether this computer can reach a new server, as far as its networks and groups tell."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from encamp.provider import Lookups, Request, SettingError, listed
from encamp.providers.openstack import security_group
from encamp.providers.openstack.server_spec import ServerSpec, router_key

if TYPE_CHECKING:
    from encamp.providers.openstack import OpenStackProvider


def is_cut_off(request: Request[ServerSpec], lookups: Lookups) -> bool:
    """Whether it is only on networks of this environment's that have no router."""
    names = request.notes.get("networks")
    return bool(names) and _are_ours(names or (), lookups) and not _routers(names or (), lookups)


def _are_ours(networks: Iterable[str], lookups: Lookups) -> bool:
    return all(lookups.planned(f"networks.{name}") is not None for name in networks)


def _routers(networks: Iterable[str], lookups: Lookups) -> list[bool]:
    """Says of each router of these networks whether it leads out."""
    return [router["public"] for name in networks if (router := lookups.planned(router_key(name)))]


async def check(provider: OpenStackProvider, request: Request[ServerSpec], lookups: Lookups) -> None:
    """Refuses a server that cannot be reached, and warns of one that can be only from inside the cloud."""
    notes = request.notes
    if not notes.get("ports"):
        return
    ports = listed(map(str, notes["ports"]))
    if not notes["public"] and notes["networks"] and _are_ours(notes["networks"], lookups):
        where = f"{listed(notes['networks'])}, which this environment makes"
        fix = "give it `public_ip: true`" + ("" if notes["serves"] else ", or `ssh: {jump: MACHINE}`")
        if not any(_routers(notes["networks"], lookups)):
            raise SettingError("networks", f"nothing can reach its port {ports} on {where}; {fix}")
        lookups.warn(request, "networks", f"few clouds route from outside to {where}; if yours does not, {fix}")
    closed = await _closed_ports(provider, request, lookups)
    if not closed:
        return
    fix = f"name one under `security_groups` with `allow: [{listed(map(str, notes['ports']))}]`"
    message = f"none of its security groups opens port {listed(map(str, closed))} to an address outside them"
    if notes["public"]:
        raise SettingError("security_groups", f"{message}; {fix}")
    # This computer may be a server in one of those groups, or the network may take no groups.
    lookups.warn(request, "security_groups", f"{message}; unless this computer is in one, {fix}")


async def _closed_ports(provider: OpenStackProvider, request: Request[ServerSpec], lookups: Lookups) -> list[int]:
    own = [lookups.planned(key) for key in request.notes["groups"]]
    if None in own or any("port" in each for each in request.spec["networks"]):
        return []  # an external group or port has rules of its own
    if not (own or provider.options.default_groups):
        return []  # as for a network that takes no groups
    rules = [rule for group in own if group for rule in group["rules"]]
    closed = [port for port in request.notes["ports"] if not security_group.admits(rules, port)]
    if closed:
        for group in await security_group.named(provider.api, lookups, provider.options.default_groups):
            rules += security_group.rules_in(group)
    return [port for port in closed if not security_group.admits(rules, port)]
