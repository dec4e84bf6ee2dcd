"""Moves bookings off hosts: to make room, for maintenance, and when a host fails."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence

from encamp.booking import allocation
from encamp.booking.allocation import Displaced
from encamp.booking.ledger import Ledger
from encamp.booking.model import MAINTENANCE, SCHEDULED, Ask, Booking, Holder
from encamp.booking.times import local
from encamp.errors import NoCapacityError
from encamp.model import new_id


def _alternatives(ledger: Ledger, booking: Booking) -> list[str]:
    taken = ledger.taken(max(booking.start, ledger.now), ledger.until(booking))
    return [host for host in ledger.matching(booking.ask) if host not in taken]


def vacate(ledger: Ledger, bookings: Sequence[Booking], hosts: Collection[str]) -> list[str]:
    """Moves all of `bookings` off `hosts`, or moves none and returns the hosts that could not be cleared."""
    places = [(each, slot, host) for each in bookings for slot, host in each.hosts.items() if host in hosts]
    free = {each.id: [host for host in _alternatives(ledger, each) if host not in hosts] for each, _, _ in places}
    if stuck := [host for each, _, host in places if each.state != SCHEDULED or not free[each.id]]:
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
    others = ledger.bookings_on(names, max(start, ledger.now), end)
    if stuck := vacate(ledger, others, names):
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


def quarantine(ledger: Ledger, name: str, reason: str) -> list[Booking]:
    """Takes a host out of use. Its future bookings move to healthy matches or are degraded, and are returned."""
    ledger.put_host(dataclasses.replace(ledger.host(name), quarantine=reason))
    future = [booking for booking in ledger.bookings_on([name], ledger.now) if booking.state == SCHEDULED]
    for booking in future:
        replace_host(ledger, booking, name)
    return future


def replace_host(ledger: Ledger, booking: Booking, name: str) -> str | None:
    """Returns the host that took its place, if there was one."""
    slot = next(slot for slot, host in booking.hosts.items() if host == name)
    healthy = next(iter(_alternatives(ledger, booking)), None) if booking.end > ledger.now else None
    ledger.move(booking, slot, healthy, f"{name} is quarantined, and no other host that matches is free")
    return healthy
