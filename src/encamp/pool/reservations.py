"""Gives a holder all the hosts it asks for, or none, and explains a refusal."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from encamp.errors import InputError, NoCapacityError
from encamp.model import new_id
from encamp.pool import allocation, instances, packing, reassignment
from encamp.pool.allocation import Demand
from encamp.pool.ledger import Ledger
from encamp.pool.model import ACTIVE, APART, MAINTENANCE, SCHEDULED, TOGETHER, Ask, Booking, Holder
from encamp.pool.packing import Room, Wish
from encamp.text import counted, listed, span
from encamp.times import local


class OverAllowanceError(NoCapacityError):
    """The pool has room, but the owner's limits do not."""


@dataclass(frozen=True)
class Opening:
    """A window in which there is room, and the hosts for each ask."""

    start: int
    end: int
    hosts: list[list[str]]


def _demands(ledger: Ledger, asks: Sequence[Ask]) -> list[Demand]:
    return [Demand(ledger.matching(ask), ask.least, ask.most) for ask in asks if not ask.size]


def _wishes(ledger: Ledger, asks: Sequence[Ask]) -> list[Wish]:
    return [instances.wish_of(ledger, instances.measured(ledger, ask)) for ask in asks if ask.size]


def earliest_start(
    ledger: Ledger, asks: Sequence[Ask], length: int, after: int | None = None, ignoring: Collection[str] = ()
) -> int | None:
    """When all of `asks` first fit, or None if they never do."""
    return _earliest(ledger, _wishes(ledger, asks), _demands(ledger, asks), length, after, ignoring)


def _earliest(
    ledger: Ledger, wishes: list[Wish], demands: list[Demand], length: int, after: int | None, ignoring: Collection[str]
) -> int | None:
    after, length = max(after or 0, ledger.now), length + ledger.gap
    if wishes:
        uses = ledger.uses_from(after, ignoring=ignoring)
        return packing.earliest(wishes, demands, ledger.hosts, uses, after, length)
    return allocation.earliest(demands, ledger.held(after, ignoring=ignoring), after, length)


def find_opening(
    ledger: Ledger, asks: Sequence[Ask], length: int, after: int | None = None, ignoring: Collection[str] = ()
) -> Opening:
    """The earliest window in which all of `asks` fit. Raises NoCapacityError if the pool can never have one."""
    for ask in asks:
        ledger.check_properties(ask.where)
    wishes, demands = _wishes(ledger, asks), _demands(ledger, asks)
    start = _earliest(ledger, wishes, demands, length, after, ignoring)
    if start is None:
        empty = Room(ledger.hosts)
        shortfall = "; ".join(_needs(ledger, ask, empty) for ask in asks)
        is_each_met = all(_places(ledger, ask, empty) >= ask.least for ask in asks)
        advice = "they compete for the same hosts" if is_each_met else "too few match"
        fix = "ask for fewer, or see `encamp pool list`" if ledger.hosts else "add hosts with `encamp pool add`"
        raise NoCapacityError(f"{shortfall}. No window will ever fit, as {advice}; {fix}", never=True)
    until, shared = start + length + ledger.gap, list[list[str]]()
    if wishes:
        shared = packing.pack(wishes, demands, Room(ledger.hosts, ledger.uses(start, until, ignoring=ignoring))) or []
    taken = ledger.taken(start, until, ignoring=ignoring).union(*shared)
    whole = allocation.assign([Demand([h for h in d.hosts if h not in taken], d.least, d.most) for d in demands]) or []
    return Opening(start, start + length, [(shared if ask.size else whole).pop(0) for ask in asks])


def reserve(
    ledger: Ledger, holder: Holder, asks: Sequence[Ask], start: int, end: int, held: Sequence[Booking] = ()
) -> list[Booking]:
    """Makes the holder's bookings match `asks` and the window. `held` are those that it has so far.

    After an error the caller must roll back: other bookings may have been moved on the way.
    """
    before = {booking.ask.key: booking for booking in held}
    asks = [instances.measured(ledger, ask, before.get(ask.key)) for ask in asks]
    same_asks = {(each.ask, each.ask.shape) for each in held} == {(ask, ask.shape) for ask in asks}
    same_window = all((booking.start, booking.end) == (start, end) for booking in before.values())
    if same_asks and same_window and not any(each.degraded and each.state == SCHEDULED for each in before.values()):
        return list(before.values())
    for ask in asks:
        if ask.key not in before or before[ask.key].ask != ask:
            ledger.check_properties(ask.where)
    state = ACTIVE if any(booking.state == ACTIVE for booking in held) else SCHEDULED
    after = []
    for ask in asks:
        earlier = before.get(ask.key)
        booking_id = earlier.id if earlier else new_id()
        after.append(Booking(booking_id, holder, ask, start, end, state, _kept(ledger, ask, earlier)))
    for booking in before.values():
        ledger.drop(booking.id)
    # Only a change of window may shift others: a newcomer waits its turn.
    placement = _Placement(ledger, after, before, may_displace=bool(before) and not same_window)
    # Limits may have been lowered since, and must not keep anybody from giving time back.
    only_shrinks = same_asks and all(each.start <= start and end <= each.end for each in held)
    placement.place(is_limited=not only_shrinks)
    return after


def _kept(ledger: Ledger, ask: Ask, earlier: Booking | None) -> dict[int, str]:
    """The hosts that must stay: an active booking never loses one, unless it asks for fewer."""
    if earlier is None or earlier.state != ACTIVE:
        return {}
    if (ask.shape, ask.affinity) != (earlier.ask.shape, earlier.ask.affinity):
        raise InputError(f"{ask.key} is running, so its size and affinity cannot change; go down first")
    kept = dict(sorted(earlier.hosts.items())[: ask.most])
    misfits = [host for host in kept.values() if not ask.accepts(ledger.hosts[host])]
    if misfits and earlier.ask != ask:
        raise InputError(f"{ask.key} is running on {listed(misfits)}, which would stop matching; go down first")
    return kept


class _Placement:
    """Finds hosts for bookings that are not in the ledger, and enters them."""

    def __init__(
        self, ledger: Ledger, bookings: Sequence[Booking], before: Mapping[str, Booking], *, may_displace: bool
    ) -> None:
        self._ledger, self._all, self._before, self._may_displace = ledger, bookings, before, may_displace
        self._whole = [booking for booking in bookings if not booking.ask.size]
        self._counted = [booking for booking in bookings if booking.ask.size]
        self._kept = [host for booking in self._whole for host in booking.hosts.values()]

    def place(self, *, is_limited: bool) -> None:
        if not self._all:
            return
        ledger, first = self._ledger, self._all[0]
        if is_limited:
            check_length(ledger, first.holder.owner, first.end - first.start)
        kept = {(booking.id, slot) for booking in self._all for slot in booking.hosts}
        if self._counted:
            self._place_instances()
        if self._whole:
            self._place_whole(max(first.start, ledger.now), ledger.until(first))
        _fit_allowance(ledger, self._all, kept, may_refuse=is_limited)
        for booking in self._all:
            ledger.put(booking)

    def _place_instances(self) -> None:
        """Packs them so that the whole hosts can be had too, or else leaves those to make room for themselves."""
        ledger, first = self._ledger, self._counted[0]
        wishes = [self._wish(booking) for booking in self._counted]
        staying = [dataclasses.replace(wish, least=0, most=0) for wish in wishes]
        if self._may_displace:
            self._clear_for(staying)
        room = instances.room_for(ledger, first)
        demands = _demands(ledger, [booking.ask for booking in self._whole if not booking.hosts])
        found = packing.pack(wishes, demands, room) or packing.pack(wishes, [], room)
        if found is None:
            crowded = [host for wish in wishes for host in wish.kept if room.is_used(host)]
            raise self._refusal([] if packing.pack(staying, [], room) else crowded)
        for booking, hosts in zip(self._counted, found, strict=True):
            instances.seat(booking, hosts)
            ledger.put(booking)  # so that nobody is moved into its room

    def _wish(self, booking: Booking) -> Wish:
        earlier, kept = self._before.get(booking.ask.key), list(booking.hosts.values())
        wish = instances.wish_of(self._ledger, booking.ask, self._kept)
        if earlier and earlier.state == ACTIVE and earlier.ask == booking.ask:  # only its window changes
            booking.degraded, wish = earlier.degraded, dataclasses.replace(wish, least=len(kept), most=len(kept))
        return dataclasses.replace(wish, kept=kept, had=set(earlier.hosts.values()) if earlier else ())

    def _clear_for(self, staying: Sequence[Wish]) -> None:
        """Moves scheduled bookings away, one at a time, until the instances that must stay have room."""
        ledger, first = self._ledger, self._counted[0]
        hosts = {host for wish in staying for host in wish.kept}
        for other in ledger.bookings_on(hosts, max(first.start, ledger.now), ledger.until(first)):
            if not packing.pack(staying, [], instances.room_for(ledger, first)):
                reassignment.vacate(ledger, [other], {*hosts, *self._kept})

    def _place_whole(self, start: int, until: int) -> None:
        ledger, shared = self._ledger, {host for booking in self._counted for host in booking.hosts.values()}
        matching = [[host for host in ledger.matching(each.ask) if host not in shared] for each in self._whole]
        taken = ledger.taken(start, until)
        found = None
        # A booking goes down towards its least only when neither a swap nor a move keeps as many hosts as it has.
        for least in dict.fromkeys([self._counts_so_far(), tuple(each.ask.least for each in self._whole)]):
            if found is None and taken.isdisjoint(self._kept):
                found = self._assign(matching, least, taken)
            if found is None and self._may_displace:
                found = self._displace(matching, least, taken, start, until)
        if found is None:
            raise self._refusal([host for host in self._kept if host in taken])
        for booking, hosts in zip(self._whole, found, strict=True):
            self._give_slots(booking, hosts)

    def _counts_so_far(self) -> tuple[int, ...]:
        has = {key: len(booking.hosts) for key, booking in self._before.items()}
        return tuple(min(max(has.get(each.ask.key, 0), each.ask.least), each.ask.most) for each in self._whole)

    def _assign(
        self,
        matching: Sequence[Sequence[str]],
        counts: Sequence[int],
        barred: Collection[str],
        last_resort: Collection[str] = (),
    ) -> list[list[str]] | None:
        demands = []
        for booking, hosts, count in zip(self._whole, matching, counts, strict=True):
            ask, has, earlier = booking.ask, len(booking.hosts), self._before.get(booking.ask.key)
            had = set(earlier.hosts.values()) if earlier else set()
            usable = [host for host in hosts if host not in barred and host not in self._kept]
            if had or last_resort:
                usable.sort(key=lambda host: (host in last_resort, host not in had))
            if earlier and earlier.state == ACTIVE and earlier.ask == ask:  # only its window changes
                booking.degraded = earlier.degraded
                demands.append(Demand((), 0, 0))
            else:
                least = max(count - has, 0)
                demands.append(Demand(usable, least, least if last_resort else ask.most - has))
        return allocation.assign(demands)

    def _displace(
        self, matching: Sequence[Sequence[str]], counts: Sequence[int], taken: set[str], start: int, until: int
    ) -> list[list[str]] | None:
        """Makes room by moving scheduled bookings to other hosts that suit them as well."""
        ledger = self._ledger
        others = ledger.bookings_on(taken.intersection(itertools.chain(self._kept, *matching)), start, until)
        barred = {host for other in others if other.state != SCHEDULED for host in other.hosts.values()}
        while barred.isdisjoint(self._kept):
            found = self._assign(matching, counts, barred, taken)
            if found is None:
                break
            stuck = reassignment.vacate(ledger, others, {*self._kept, *itertools.chain(*found)})
            if not stuck:
                return found
            barred.add(next((host for host in stuck if host not in self._kept), stuck[0]))
        return None

    def _give_slots(self, booking: Booking, hosts: list[str]) -> None:
        """Gives each host a slot: the one that it had, or else the lowest free one."""
        earlier = self._before.get(booking.ask.key)
        if earlier:
            booking.hosts.update((slot, host) for slot, host in earlier.hosts.items() if host in hosts)
        free_slots = (slot for slot in itertools.count(1) if slot not in booking.hosts)
        seated = set(booking.hosts.values())
        for host in hosts:
            if host not in seated:
                booking.hosts[next(free_slots)] = host
        booking.hosts = dict(sorted(booking.hosts.items()))

    def _refusal(self, clashing: Sequence[str]) -> NoCapacityError:
        """Explains why there is no room. `clashing` are hosts that it must keep, and that others have booked."""
        ledger, first = self._ledger, self._all[0]
        start, end = max(first.start, ledger.now), first.end
        for booking in self._counted:
            ledger.drop(booking.id)
        if clashing:
            others = ledger.bookings_on(clashing, start, end + ledger.gap)
            # Instances that are beside it already are not what is in the way.
            so_far = max(ledger.until(each) for each in self._before.values())
            other = next((each for each in others if each.start >= so_far), others[0])
            latest = max(other.start - ledger.gap, start)
            whose = other.holder.name
            if other.state != MAINTENANCE and other.holder.owner != first.holder.owner:
                whose = f"{other.holder.owner} for {whose}" if ledger.rules.show_holders else "another owner"
            hosts = listed(host for host in dict.fromkeys(clashing) if host in other.hosts.values())
            return NoCapacityError(
                f"{hosts} is booked by {whose} from {local(other.start)}, and that cannot move to another host. "
                f"The latest end is {local(latest)}"
            )
        asks, room, empty = [each.ask for each in self._all], instances.room_for(ledger, first), Room(ledger.hosts)
        try:
            opening = find_opening(ledger, asks, end - first.start, start)
        except NoCapacityError as never:
            return never
        counts = "; ".join(
            f"{_needs(ledger, ask, empty)}, and {_places(ledger, ask, room)} of those are free" for ask in asks
        )
        if opening.start == start:  # there is room, but not with the hosts that it runs on
            return NoCapacityError(f"no room beside what is running until {local(end)}: {counts}")
        return NoCapacityError(
            f"no room from {local(start)} to {local(end)}: {counts}. The earliest window that fits is "
            f"{local(opening.start)} to {local(opening.end)}; `start: earliest` books it"
        )


def _places(ledger: Ledger, ask: Ask, room: Room) -> int:
    """How many hosts or instances the ask could have, if it were alone."""
    if not ask.size:
        return sum(not room.is_used(host) for host in ledger.matching(ask))
    [wish] = _wishes(ledger, [dataclasses.replace(ask, least=0)])
    counts = [wish.places(room.left_on(host)) for host in wish.hosts]
    return max(counts, default=0) if ask.affinity == TOGETHER else sum(counts)


def _needs(ledger: Ledger, ask: Ask, empty: Room) -> str:
    needs, places = f"{ask.key} needs {counted(ask.least, ask.noun)}", _places(ledger, ask, empty)
    if not ask.size:
        return f"{needs}, {places} match"
    affinity = {TOGETHER: " on one host", APART: " on a host each"}.get(ask.affinity or "", "")
    return f"{needs} of {ask.size}{affinity}, the hosts that match have {counted(places, 'place')} for that"


def check_length(ledger: Ledger, owner: str, length: int) -> None:
    limit = ledger.limit(owner, "max_length")
    if limit and length > limit:
        raise OverAllowanceError(f"{span(length)} is over {owner}'s limit of {span(limit)} for one booking", never=True)


def _fit_allowance(
    ledger: Ledger, bookings: Sequence[Booking], kept: Collection[tuple[str, int]], *, may_refuse: bool
) -> None:
    """Gives back hosts beyond the least, as far as the owner's host-hours call for. `kept` are ids and slots."""
    owner, ids = bookings[0].holder.owner, {booking.id for booking in bookings}
    limit = ledger.limit(owner, "max_host_hours")
    if not limit:
        return

    def hours(chosen: Iterable[Booking]) -> float:
        return round(sum(map(ledger.host_seconds, chosen)) / 3600, 6)

    used = hours(each for each in ledger.owned_by(owner) if each.id not in ids)
    while (asked := hours(bookings)) and round(asked + used, 6) > limit:
        spare = [b for b in bookings if len(b.hosts) > b.ask.least and (b.id, max(b.hosts)) not in kept]
        spare = [b for b in spare if not b.ask.network]
        if not (spare or may_refuse):
            return
        if not spare:
            raise OverAllowanceError(
                f"this takes {asked:.4g} host-hours and {owner} has {used:.4g} booked already, "
                f"which is over the limit of {limit:g}; book fewer hosts or less time",
                never=asked > limit,
            )
        del spare[-1].hosts[max(spare[-1].hosts)]
