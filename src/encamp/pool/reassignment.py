"""Moves bookings off hosts: to make room, for maintenance, and when a host fails."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Collection, Sequence

from encamp.errors import NoCapacityError
from encamp.model import new_id
from encamp.pool import allocation, instances
from encamp.pool.allocation import Displaced
from encamp.pool.ledger import Ledger
from encamp.pool.model import MAINTENANCE, SCHEDULED, Ask, Booking, Holder
from encamp.times import local


def _alternatives(ledger: Ledger, booking: Booking) -> list[str]:
    taken = ledger.taken(max(booking.start, ledger.now), ledger.until(booking))
    return [host for host in ledger.matching(booking.ask) if host not in taken]


def vacate(ledger: Ledger, bookings: Sequence[Booking], hosts: Collection[str]) -> list[str]:
    """Moves all of `bookings` off `hosts`, or moves none and returns the hosts that could not be cleared."""
    with ledger.connection.begin_nested() as attempt:
        copies = [dataclasses.replace(each, hosts=dict(each.hosts)) for each in bookings]
        stuck = _vacate_whole(ledger, [each for each in copies if not each.ask.size], hosts)
        for each in (each for each in copies if each.ask.size and not stuck):
            held = [host for host in each.hosts.values() if host in hosts]
            if held and not (each.state == SCHEDULED and instances.refit(ledger, each, len(each.hosts), hosts)):
                stuck = held
        if stuck:
            attempt.rollback()
    return stuck


def _vacate_whole(ledger: Ledger, bookings: Sequence[Booking], hosts: Collection[str]) -> list[str]:
    places = [(each, slot, host) for each in bookings for slot, host in each.hosts.items() if host in hosts]
    free = {each.id: [host for host in _alternatives(ledger, each) if host not in hosts] for each, _, _ in places}
    stuck = [host for each, _, host in places if each.state != SCHEDULED or not free[each.id]]
    if stuck:
        return stuck
    found = allocation.rehouse([Displaced(each.start, ledger.until(each), free[each.id]) for each, _, _ in places])
    if found is None:
        return [host for _, _, host in places]
    for (booking, slot, _), host in zip(places, found, strict=True):
        ledger.move(booking, slot, host)
    return []


def plan_maintenance(ledger: Ledger, hosts: Sequence[str], start: int, end: int, reason: str, owner: str) -> Booking:
    """Blocks hosts for a window. Scheduled bookings make way; if one cannot, nothing changes."""
    names = list(dict.fromkeys(ledger.host(name).name for name in hosts))
    ledger.prune()
    others = ledger.bookings_on(names, max(start, ledger.now), end)
    stuck = vacate(ledger, others, names)
    if stuck:
        other = next(each for each in others if stuck[0] in each.hosts.values())
        raise NoCapacityError(
            f"{stuck[0]} is held by {other.holder.name} from {local(other.start)} to {local(other.end)}, "
            "which cannot move to another host; choose another window"
        )
    ask = Ask(MAINTENANCE, len(names), len(names), provider=None)
    holder = Holder(None, reason or MAINTENANCE, owner)
    booking = Booking(new_id(), holder, ask, start, end, MAINTENANCE, dict(enumerate(names, 1)))
    ledger.put(booking)
    return booking


def quarantine(ledger: Ledger, names: Collection[str], reason: str) -> None:
    """Takes hosts out of use. Their future bookings move to healthy matches, or are degraded."""
    for name in names:  # all of them first, so that no booking moves to one that is about to follow
        ledger.put_host(dataclasses.replace(ledger.host(name), quarantine=reason))
    for booking in ledger.bookings_on(names, ledger.now):
        lost = [name for name in booking.hosts.values() if name in names and booking.state == SCHEDULED]
        if not booking.ask.size:
            for name in lost:
                replace_host(ledger, booking, name)
        elif lost and not instances.refit(ledger, booking, len(booking.hosts)):
            instances.seat(booking, [name for name in booking.hosts.values() if name not in names])
            booking.degraded = f"{lost[0]} is quarantined, and no other host that matches has room"
            ledger.put(booking)
            if len(booking.hosts) < booking.ask.least:  # there may be room for fewer than it had
                instances.refit(ledger, booking, booking.ask.least)


def replace_host(ledger: Ledger, booking: Booking, name: str) -> str | None:
    """Swaps a quarantined host for a free match, and returns that. With none, the booking is degraded."""
    healthy = next(iter(_alternatives(ledger, booking)), None) if booking.end > ledger.now else None
    why = f"{name} is quarantined, and no other host that matches is free"
    ledger.move(booking, booking.slot_of(name), healthy, why)
    return healthy


def refill(ledger: Ledger) -> None:
    """Gives degraded bookings the hosts that they lack, the earliest booking first."""
    for booking in ledger.degraded():
        empty = (slot for slot in itertools.count(1) if slot not in booking.hosts)
        # At least one, for the host that it lost. No more than that beyond its least: its owner has limits.
        wanted = min(max(booking.ask.least - len(booking.hosts), 1), booking.ask.most - len(booking.hosts))
        if booking.ask.size:
            is_whole = instances.refit(ledger, booking, len(booking.hosts) + wanted)
        else:
            found = _alternatives(ledger, booking)[:wanted]
            for host in found:
                ledger.move(booking, next(empty), host)
            is_whole = len(found) == wanted
        if is_whole:
            ledger.set_degraded(booking, None)
