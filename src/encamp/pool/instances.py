"""Counted bookings: so many instances of one size, on hosts that they share with others."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence

from encamp.errors import InputError
from encamp.pool import packing
from encamp.pool.ledger import Ledger
from encamp.pool.model import ACTIVE, TOGETHER, Ask, Booking
from encamp.pool.packing import Room, Wish
from encamp.text import suggest


def measured(ledger: Ledger, ask: Ask, earlier: Booking | None = None) -> Ask:
    """The ask with its shape, which for a size that is given by name is what its cloud last said."""
    if ask.shape or not ask.size:
        return ask
    sizes = ledger.sizes(ask.provider)
    shape = sizes.get(ask.size)
    if earlier and earlier.ask.size == ask.size and (earlier.state == ACTIVE or shape is None):
        shape = earlier.ask.shape
    if shape is None:
        raise InputError(
            f"the pool knows no size {ask.size!r} on {ask.provider}; {suggest(ask.size, sizes)}\n"
            f"`encamp pool import --provider {ask.provider}` finds new ones. It leaves out any that asks for traits, "
            "devices or dedicated CPUs"
        )
    return dataclasses.replace(ask, shape=shape)


def wish_of(ledger: Ledger, ask: Ask, barred: Collection[str] = ()) -> Wish:
    assert ask.shape, "it has been measured"
    hosts = [host for host in ledger.matching(ask) if host not in barred]
    return Wish(hosts, ask.least, ask.most, ask.shape, ask.affinity)


def room_for(ledger: Ledger, booking: Booking, ignoring: Collection[str] = ()) -> Room:
    return Room(ledger.hosts, ledger.uses(max(booking.start, ledger.now), ledger.until(booking), ignoring=ignoring))


def seat(booking: Booking, hosts: Sequence[str]) -> None:
    booking.hosts = dict(enumerate(hosts, 1))


def refit(ledger: Ledger, booking: Booking, count: int, barred: Collection[str] = ()) -> bool:
    """Gives a scheduled booking `count` instances on healthy hosts that are not barred, or changes nothing."""
    wish = wish_of(ledger, booking.ask, barred)
    kept = [] if wish.affinity == TOGETHER else [host for host in booking.hosts.values() if host in wish.hosts]
    wish = dataclasses.replace(wish, least=count, most=count, kept=kept, had=set(booking.hosts.values()))
    found = packing.pack([wish], [], room_for(ledger, booking, [booking.id]))
    if found:
        seat(booking, found[0])
        ledger.put(booking)
    return found is not None
