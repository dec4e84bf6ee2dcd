"""Refuses a new cluster whose pods or Services would take addresses that are in use."""

from __future__ import annotations

import ipaddress
import itertools
from collections.abc import Iterator

from encamp.clusters.records import ClusterRecords
from encamp.engine.context import Context
from encamp.errors import InputError, Problem
from encamp.spec.blueprint import Blueprint
from encamp.spec.clusters import Layout


def refuse_clashes(context: Context, blueprint: Blueprint) -> None:
    problems: list[Problem] = []
    for name, layout in blueprint.clusters.items():
        itself = ClusterRecords(context, name).itself
        if not (itself and itself.proven):  # one that stands cannot change them
            problems += _clashes(layout, _networks(layout, blueprint))
    if problems:
        raise InputError(problems)


def _networks(layout: Layout, blueprint: Blueprint) -> dict[str, str]:
    """The ranges of its machines' networks, where the file or their provider's default tells them."""
    graph = blueprint.graph({})
    machines = [graph.get(f"machines.{name}") for name in (*layout.masters, *layout.nodes)]
    links = {link for machine in machines if machine and machine.profile for link in machine.profile["links"]}
    return {key: graph[key].spec["cidr"] for key in sorted(links) if graph[key].spec.get("cidr")}


def _clashes(layout: Layout, networks: dict[str, str]) -> Iterator[Problem]:
    own = layout.ranges()
    pairs = [*itertools.combinations(own.items(), 2), *itertools.product(own.items(), networks.items())]
    for (name, cidr), (other, other_cidr) in pairs:
        if _overlap(cidr, other_cidr):
            message = f"its {name} {cidr} overlaps {other}, {other_cidr}; change one"
            yield layout.entry.origin().problem(message, "parameters")


def _overlap(first: str, second: str) -> bool:
    try:
        return ipaddress.ip_network(first, strict=False).overlaps(ipaddress.ip_network(second, strict=False))
    except ValueError:  # a reference, or a pair for dual stack
        return False
