"""Whether a new instance's networks and groups go together, and let this computer reach it."""

from __future__ import annotations

import ipaddress
from collections.abc import Mapping, Sequence
from typing import Any

from encamp.provider import Lookups, Request, SettingError, listed, reference
from encamp.providers.aws.instance_spec import InstanceSpec


def check(request: Request[InstanceSpec], lookups: Lookups, login_from: str) -> None:
    """Judges by what this environment makes. What is external may have any routes and rules."""
    notes = request.notes
    if not notes:
        return
    networks = {name: lookups.planned(f"networks.{name}") for name in notes["networks"]}
    groups = {key: lookups.planned(key) for keys in notes["groups"] for key in keys}
    _check_one_vpc(request, lookups, networks, groups)
    is_enclosed = networks and all(networks.values()) and len(notes["networks"]) == len(request.spec["networks"])
    if is_enclosed and notes["ports"] and not notes["public"]:
        fix = "`public_ip: true` or `aws: {auto_public_ip: true}`"
        raise SettingError(
            "networks",
            f"nothing can reach its port {listed(map(str, notes['ports']))} in a VPC that this environment makes; "
            f"give it {fix}" + ("" if notes["serves"] else ", or `ssh: {jump: MACHINE}`"),
        )
    if not (all(notes["groups"]) and all(groups.values())):
        return
    rules = [rule for group in groups.values() if group for rule in group["rules"]]
    needed = [*notes["ports"], *notes["ports_by_jump"]]
    closed = [port for port in needed if not any(_opens(rule, port) for rule in rules)]
    if closed:
        fix = f"name one under `security_groups` with `allow: [{listed(map(str, needed))}]`"
        raise SettingError("security_groups", f"none of its security groups opens port {closed[0]}; {fix}")
    _warn_of_a_locked_out_jump(request, lookups, list(groups), login_from)


def _opens(rule: Sequence[Any], port: int) -> bool:
    protocol, first, last, _ = rule
    return bool(protocol == "tcp" and first <= port <= last)


def _check_one_vpc(
    request: Request[InstanceSpec],
    lookups: Lookups,
    networks: Mapping[str, Any],
    groups: Mapping[str, Mapping[str, Any] | None],
) -> None:
    vpcs = {network["vpc"] for network in networks.values() if network}
    if len(vpcs) > 1:
        raise SettingError("networks", "they are in several VPCs, as each /16 is one; take their `cidr` from one /16")
    if request.spec["networks"] and not vpcs:
        return
    for key, group in groups.items():
        if group is None or (group["where"] and "vpc" not in group["where"]):
            continue
        # Its VPC is the default one, or a reference to that of its first machine's network.
        home = lookups.planned(group["where"]["vpc"][2:].removesuffix(".vpc}")) if group["where"] else {}
        if home is not None and home.get("vpc") != next(iter(vpcs), None):
            name = key.partition(".")[2]
            message = f"{name} is made in the VPC of the first machine that names it; declare another for this one"
            raise SettingError("security_groups", message)


def _warn_of_a_locked_out_jump(
    request: Request[InstanceSpec], lookups: Lookups, groups: list[str], login_from: str
) -> None:
    """The default group admits its own members and `login_from`, and a jump host may be neither."""
    notes = request.notes
    jump = lookups.planned(f"machines.{notes['jump']}") if notes["ports_by_jump"] and notes["default_groups"] else None
    if jump is None or "aws" not in jump:
        return
    shares_one = any(reference(key) in theirs for key in groups for theirs in jump["security_groups"])
    allowed = ipaddress.ip_network(login_from)
    if not (shares_one or allowed.is_private or allowed.prefixlen == 0):
        fix = "name one under `security_groups` that allows the login port from the network's `cidr`"
        message = f"`login_from` shuts out {notes['jump']}, which is in other security groups; {fix}"
        lookups.warn(request, "ssh.jump", message)
