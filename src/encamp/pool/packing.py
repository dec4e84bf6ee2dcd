"""Which hosts take which instances, and when there is room. Pure functions: the ledger supplies the facts."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from encamp.pool.allocation import Demand, assign
from encamp.pool.model import APART, TOGETHER, PoolHost, Shape

Use = tuple[str, int, int, int | None, int | None, int | None]
"""A host, from and until when, and the three numbers of an instance's shape. They are None for the whole host."""

_MOST_ORDERS = 6


def peak(uses: Collection[Use]) -> Shape:
    """The most that these instances take of each thing at any one time. Windows that only touch do not add up."""
    changes = [(use[1], 1, use) for use in uses] + [(use[2], -1, use) for use in uses]
    now = most = [0, 0, 0]
    for _, sign, use in sorted(changes, key=lambda change: change[:2]):
        now = [total + sign * (amount or 0) for total, amount in zip(now, use[3:], strict=True)]
        most = list(map(max, most, now))
    return Shape(*most)


class Room:
    """What is booked on each host within one window."""

    def __init__(self, hosts: Mapping[str, PoolHost], uses: Iterable[Use] = ()) -> None:
        self._hosts = hosts
        self.uses: defaultdict[str, list[Use]] = defaultdict(list)
        for use in uses:
            self.uses[use[0]].append(use)

    def is_used(self, host: str) -> bool:
        return bool(self.uses.get(host))

    def left_on(self, host: str) -> Shape:
        """What is free all through the window."""
        uses, capacity = self.uses.get(host), self._hosts[host].capacity
        if not uses:
            return capacity
        return Shape(0, 0, 0) if any(use[3] is None for use in uses) else capacity.less(peak(uses))


@dataclass(frozen=True)
class Wish:
    """A wish for `least` to `most` instances on any of `hosts`."""

    hosts: Sequence[str]
    least: int
    most: int
    shape: Shape
    affinity: str | None = None
    kept: Sequence[str] = ()  # the host of each instance that must stay where it is
    had: Collection[str] = ()  # hosts to try first

    def places(self, left: Shape) -> int:
        """How many of its instances a host could take on which this much is left."""
        fits = left.holds(self.shape)
        if self.affinity == TOGETHER:
            return fits if fits >= self.least else 0
        return min(fits, 1) if self.affinity == APART else fits


def pack(wishes: Sequence[Wish], demands: Sequence[Demand], room: Room) -> list[list[str]] | None:
    """The host of each instance of each wish, such that the demands for whole hosts can be met beside them.

    This is bin packing, so None means that a few orders were tried, and not that there is no way.
    """

    def whole_hosts(but: Collection[str]) -> list[list[str]] | None:
        free = ([host for host in each.hosts if host not in but and not room.is_used(host)] for each in demands)
        return assign([Demand(hosts, each.least, each.least) for hosts, each in zip(free, demands, strict=True)])

    spared = whole_hosts({host for wish in wishes for host in wish.kept})
    if spared is None:
        return None
    hardest_first = sorted(range(len(wishes)), key=lambda at: (wishes[at].affinity is None, -wishes[at].shape.vcpus))
    bare = [replace(wish, most=wish.least, had=()) for wish in wishes]
    for order in itertools.islice(itertools.permutations(hardest_first), _MOST_ORDERS):
        for attempt, barred in ((wishes, set(itertools.chain(*spared))), (bare, set[str]())):
            found = _Packer(attempt, room, barred).pack(order)
            if found and whole_hosts(set(itertools.chain(*found))) is not None:
                return found
    return None


class _Packer:
    """Fills partly booked hosts first, so that as many as can be stay free for whole bookings."""

    def __init__(self, wishes: Sequence[Wish], room: Room, barred: Collection[str]) -> None:
        self._wishes, self._room, self._barred = wishes, room, barred
        self._found: list[list[str]] = [[] for _ in wishes]
        self._left: dict[str, Shape] = {}  # on the hosts that have been given something

    def pack(self, order: Sequence[int]) -> list[list[str]] | None:
        for at, wish in enumerate(self._wishes):
            for host, count in Counter(wish.kept).items():
                if self._left_on(host).holds(wish.shape) < count:
                    return None
                self._give(at, host, count)
        for at in order:
            if not self._fill(at, self._wishes[at].least):
                return None
        for at in order:
            self._fill(at, self._wishes[at].most)
        return self._found

    def _left_on(self, host: str) -> Shape:
        return self._left[host] if host in self._left else self._room.left_on(host)

    def _give(self, at: int, host: str, count: int) -> None:
        self._left[host] = self._left_on(host).less(self._wishes[at].shape, count)
        self._found[at] += [host] * count

    def _fill(self, at: int, wanted: int) -> bool:
        wish, found = self._wishes[at], self._found[at]
        if len(found) >= wanted:
            return True
        hosts = [host for host in wish.hosts if host not in self._barred]
        hosts.sort(key=lambda host: (host not in wish.had, not (host in self._left or self._room.is_used(host))))
        if wish.affinity == TOGETHER:
            hosts = found[:1] or heapq.nlargest(1, hosts, lambda h: min(self._left_on(h).holds(wish.shape), wish.most))
        for host in hosts:
            count = min(self._left_on(host).holds(wish.shape), wanted - len(found))
            if wish.affinity == APART:
                count = min(count, int(host not in found))
            if count:
                self._give(at, host, count)
            if len(found) == wanted:
                return True
        return False


def earliest(
    wishes: Sequence[Wish],
    demands: Sequence[Demand],
    hosts: Mapping[str, PoolHost],
    uses: Iterable[Use],
    start: int,
    length: int,
) -> int | None:
    """The first time from `start` on at which `pack` finds a way for `length` seconds. `uses` are in order of start."""
    room = Room(hosts)
    if pack(wishes, demands, room) is None:
        return None
    # Running totals for each wish and demand, so that most windows are passed over without packing them.
    wanted: list[Wish | Demand] = [*wishes, *demands]
    places = [dict.fromkeys(each.hosts, 0) for each in wanted]
    surplus = [-each.least for each in wanted]
    changed, ends = set(hosts), list[tuple[int, int, Use]]()
    upcoming = enumerate(uses)
    following = next(upcoming, None)
    while True:
        while following and following[1][1] < start + length:
            number, use = following
            room.uses[use[0]].append(use)
            changed.add(use[0])
            heapq.heappush(ends, (use[2], number, use))
            following = next(upcoming, None)
        for (at, each), host in itertools.product(enumerate(wanted), changed):
            if host in places[at]:
                count = each.places(room.left_on(host)) if isinstance(each, Wish) else int(not room.is_used(host))
                surplus[at] += count - places[at][host]
                places[at][host] = count
        if min(surplus) >= 0 and pack(wishes, demands, room) is not None:
            return start
        start, changed = ends[0][0], set()
        while ends and ends[0][0] == start:
            use = heapq.heappop(ends)[2]
            room.uses[use[0]].remove(use)
            changed.add(use[0])
