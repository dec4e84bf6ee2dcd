"""Who gets which host, and when there is room. Pure functions: the ledger supplies the facts."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

Held = tuple[str, int, int]
"""A host, and the times from and until which it is taken. Windows that only touch do not clash."""

_MOST_STEPS = 100_000


@dataclass(frozen=True)
class Demand:
    """A wish for `least` to `most` of `hosts`, which are in order of preference."""

    hosts: Sequence[str]
    least: int
    most: int


def assign(demands: Sequence[Demand]) -> list[list[str]] | None:
    """Hosts for each demand, or None if not all can have their least. As many in all as can be had.

    A matching by augmenting paths: a demand that finds nothing free takes from one that can go elsewhere.
    """
    holder: dict[str, int] = {}
    untried = [iter(demand.hosts) for demand in demands]

    def take_one(first: int) -> bool:
        asked = [first]
        gives: dict[int, tuple[str, int] | None] = {first: None}  # which host to whom, once it has found another
        for taker in asked:
            for host in untried[taker]:  # a taken host never comes free again, so each is tried once
                if host not in holder:
                    step: tuple[str, int] | None = (host, taker)
                    while step:
                        given, receiver = step
                        holder[given], step = receiver, gives[receiver]
                    return True
            for host in demands[taker].hosts:
                if holder[host] not in gives:
                    gives[holder[host]] = (host, taker)
                    asked.append(holder[host])
        return False

    for number, demand in enumerate(demands):
        if not all(take_one(number) for _ in range(demand.least)):
            return None
    # In turns, so that the first demand does not take all the spare hosts.
    spare = {number: demand.most - demand.least for number, demand in enumerate(demands)}
    while spare:
        spare = {number: left - 1 for number, left in spare.items() if left and take_one(number)}
    return [[host for host in demand.hosts if holder.get(host) == number] for number, demand in enumerate(demands)]


def earliest(demands: Sequence[Demand], held: Iterable[Held], start: int, length: int) -> int | None:
    """The first time from `start` on at which all can have their least for `length` seconds.

    `held` is in order of start, and is read only as far as needed. The answer is `start` or the end of one.
    """
    least = [Demand(demand.hosts, demand.least, demand.least) for demand in demands]
    if assign(least) is None:
        return None
    wanted_by = _demands_by_host(demands)
    surplus = [len(demand.hosts) - demand.least for demand in demands]
    # A host's entry is the end of its latest window met so far. Older entries in the heap are passed over.
    busy_until: dict[str, int] = {}
    ends: list[tuple[int, str]] = []
    upcoming = iter(held)
    following = next(upcoming, None)
    while True:
        while following and following[1] < start + length:
            host, _, end = following
            if end > busy_until.get(host, start) and host in wanted_by:
                if host not in busy_until:
                    for number in wanted_by[host]:
                        surplus[number] -= 1
                busy_until[host] = end
                heapq.heappush(ends, (end, host))
            following = next(upcoming, None)
        if min(surplus, default=0) >= 0 and (len(demands) == 1 or assign(_without(least, busy_until)) is not None):
            return start
        # Nothing can fit before enough hosts have come free for the demand that is furthest short.
        for _ in range(max(-min(surplus), 1)):
            while busy_until.get(ends[0][1]) != ends[0][0]:
                heapq.heappop(ends)
            start, host = heapq.heappop(ends)
            del busy_until[host]
            for number in wanted_by[host]:
                surplus[number] += 1


def _demands_by_host(demands: Sequence[Demand]) -> dict[str, list[int]]:
    numbers: dict[str, list[int]] = {}
    for number, demand in enumerate(demands):
        for host in demand.hosts:
            numbers.setdefault(host, []).append(number)
    return numbers


def _without(demands: Sequence[Demand], busy: Mapping[str, int]) -> list[Demand]:
    return [Demand([host for host in each.hosts if host not in busy], each.least, each.most) for each in demands]


@dataclass(frozen=True)
class Displaced:
    """A place in a booking that needs another host. Each of `hosts` is free for it, the others here aside."""

    start: int
    end: int
    hosts: Sequence[str]


def rehouse(displaced: Sequence[Displaced]) -> list[str] | None:
    """A host for each, so that none of them overlap on one. None if the search finds no way.

    In general this is as hard as colouring a graph, so the search is bounded. The most constrained go first.
    """
    order = sorted(range(len(displaced)), key=lambda number: len(displaced[number].hosts))
    chosen: dict[int, str] = {}
    choices: list[Iterator[str]] = []
    for _ in range(_MOST_STEPS):
        if len(chosen) == len(displaced):
            return [chosen[number] for number in range(len(displaced))]
        number = order[len(chosen)]
        one = displaced[number]
        if len(choices) == len(chosen):
            clashing = {
                host
                for other, host in chosen.items()
                if displaced[other].start < one.end and one.start < displaced[other].end
            }
            choices.append(iter([host for host in one.hosts if host not in clashing]))
        host = next(choices[-1], None)
        if host is not None:
            chosen[number] = host
        elif chosen:
            choices.pop()
            chosen.popitem()
        else:
            break
    return None
