"""Gives a holder all the hosts it asks for, or none, and explains a refusal."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from encamp.errors import InputError, NoCapacityError
from encamp.model import new_id
from encamp.pool import allocation, reassignment
from encamp.pool.allocation import Demand
from encamp.pool.ledger import Ledger
from encamp.pool.model import ACTIVE, MAINTENANCE, SCHEDULED, Ask, Booking, Holder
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
    return [Demand(ledger.matching(ask), ask.least, ask.most) for ask in asks]


def earliest_start(
    ledger: Ledger, asks: Sequence[Ask], length: int, after: int | None = None, ignoring: Collection[str] = ()
) -> int | None:
    """When all of `asks` first fit, or None if they never do."""
    after = max(after or 0, ledger.now)
    held = ledger.held(after, ignoring=ignoring)
    return allocation.earliest(_demands(ledger, asks), held, after, length + ledger.gap)


def find_opening(
    ledger: Ledger, asks: Sequence[Ask], length: int, after: int | None = None, ignoring: Collection[str] = ()
) -> Opening:
    """The earliest window in which all of `asks` fit. Raises NoCapacityError if the pool can never have one."""
    for ask in asks:
        ledger.check_properties(ask.where)
    demands, start = _demands(ledger, asks), earliest_start(ledger, asks, length, after, ignoring)
    if start is None:
        shortfall = "; ".join(_needs(ask, demand.hosts) for ask, demand in zip(asks, demands, strict=True))
        advice = "they compete for the same hosts" if all(len(d.hosts) >= d.least for d in demands) else "too few match"
        fix = "ask for fewer, or see `encamp pool list`" if ledger.hosts else "add hosts with `encamp pool add`"
        raise NoCapacityError(f"{shortfall}. No window will ever fit, as {advice}; {fix}", never=True)
    taken = ledger.taken(start, start + length + ledger.gap, ignoring=ignoring)
    hosts = allocation.assign([Demand([h for h in d.hosts if h not in taken], d.least, d.most) for d in demands])
    return Opening(start, start + length, hosts or [])


def reserve(
    ledger: Ledger, holder: Holder, asks: Sequence[Ask], start: int, end: int, held: Sequence[Booking] = ()
) -> list[Booking]:
    """Makes the holder's bookings match `asks` and the window. `held` are those that it has so far.

    After an error the caller must roll back: other bookings may have been moved on the way.
    """
    before = {booking.ask.key: booking for booking in held}
    same_asks = {key: booking.ask for key, booking in before.items()} == {ask.key: ask for ask in asks}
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
        self._ledger, self._bookings, self._before, self._may_displace = ledger, bookings, before, may_displace
        self._kept = [host for booking in bookings for host in booking.hosts.values()]

    def place(self, *, is_limited: bool) -> None:
        if not self._bookings:
            return
        ledger, first = self._ledger, self._bookings[0]
        start, until = max(first.start, ledger.now), ledger.until(first)
        if is_limited:
            check_length(ledger, first.holder.owner, first.end - first.start)
        matching = [ledger.matching(booking.ask) for booking in self._bookings]
        taken = ledger.taken(start, until)
        found = None
        # A booking goes down towards its least only when neither a swap nor a move keeps as many hosts as it has.
        for least in dict.fromkeys([self._counts_so_far(), tuple(each.ask.least for each in self._bookings)]):
            if found is None and taken.isdisjoint(self._kept):
                found = self._assign(matching, least, taken)
            if found is None and self._may_displace:
                found = self._displace(matching, least, taken, start, until)
        if found is None:
            raise self._refusal(matching, taken, start)
        for booking, hosts in zip(self._bookings, found, strict=True):
            self._give_slots(booking, hosts)
        _fit_allowance(ledger, self._bookings, self._kept, may_refuse=is_limited)
        for booking in self._bookings:
            ledger.put(booking)

    def _counts_so_far(self) -> tuple[int, ...]:
        has = {key: len(booking.hosts) for key, booking in self._before.items()}
        return tuple(min(max(has.get(each.ask.key, 0), each.ask.least), each.ask.most) for each in self._bookings)

    def _assign(
        self,
        matching: Sequence[Sequence[str]],
        counts: Sequence[int],
        barred: Collection[str],
        last_resort: Collection[str] = (),
    ) -> list[list[str]] | None:
        demands = []
        for booking, hosts, count in zip(self._bookings, matching, counts, strict=True):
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

    def _refusal(self, matching: Sequence[Sequence[str]], taken: set[str], start: int) -> NoCapacityError:
        ledger, end = self._ledger, self._bookings[0].end
        clashing = [host for host in self._kept if host in taken]
        if clashing:
            other = ledger.bookings_on(clashing, start, end + ledger.gap)[0]
            latest = max(other.start - ledger.gap, start)
            whose = other.holder.name
            if other.state != MAINTENANCE and other.holder.owner != self._bookings[0].holder.owner:
                whose = f"{other.holder.owner} for {whose}" if ledger.rules.show_holders else "another owner"
            return NoCapacityError(
                f"{listed(host for host in clashing if host in other.hosts.values())} is booked by {whose} "
                f"from {local(other.start)}, and that cannot move to another host. The latest end is {local(latest)}"
            )
        asks = [booking.ask for booking in self._bookings]
        try:
            opening = find_opening(ledger, asks, end - self._bookings[0].start, start)
        except NoCapacityError as never:
            return never
        counts = "; ".join(
            f"{_needs(ask, hosts)}, and {sum(host not in taken for host in hosts)} of those are free"
            for ask, hosts in zip(asks, matching, strict=True)
        )
        return NoCapacityError(
            f"no room from {local(start)} to {local(end)}: {counts}. The earliest window that fits is "
            f"{local(opening.start)} to {local(opening.end)}; `start: earliest` books it"
        )


def _needs(ask: Ask, matching: Sequence[str]) -> str:
    return f"{ask.key} needs {counted(ask.least, 'host')}, {len(matching)} match"


def check_length(ledger: Ledger, owner: str, length: int) -> None:
    limit = ledger.limit(owner, "max_length")
    if limit and length > limit:
        raise OverAllowanceError(f"{span(length)} is over {owner}'s limit of {span(limit)} for one booking", never=True)


def _fit_allowance(ledger: Ledger, bookings: Sequence[Booking], kept: Collection[str], *, may_refuse: bool) -> None:
    """Gives back hosts beyond the least, as far as the owner's host-hours call for."""
    owner = bookings[0].holder.owner
    limit = ledger.limit(owner, "max_host_hours")
    if not limit:
        return
    length, used = bookings[0].end - max(bookings[0].start, ledger.now), ledger.host_seconds(owner)
    asked = length * sum(len(booking.hosts) for booking in bookings)
    while asked + used > limit * 3600:
        spare = [b for b in bookings if len(b.hosts) > b.ask.least and b.hosts[max(b.hosts)] not in kept]
        if not (spare or may_refuse):
            return
        if not spare:
            raise OverAllowanceError(
                f"this takes {asked / 3600:.4g} host-hours and {owner} has {used / 3600:.4g} booked already, "
                f"which is over the limit of {limit:g}; book fewer hosts or less time",
                never=asked > limit * 3600,
            )
        del spare[-1].hosts[max(spare[-1].hosts)]
        asked -= length
