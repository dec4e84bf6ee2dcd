"""Adds, changes and removes the pool's hosts, without breaking a promise made to a booking."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Mapping

from encamp.errors import InputError
from encamp.pool import packing, reassignment
from encamp.pool.ledger import Ledger
from encamp.pool.model import MAINTENANCE, Booking, PoolHost
from encamp.pool.parsing import property_name
from encamp.text import is_one_line
from encamp.times import local

_HOST_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,251}[A-Za-z0-9])?")
_LOGIN_WORD = re.compile(r"[\w:][\w.:@%\\-]*")
_LONGEST_NAME, _LONGEST_VALUE = 64, 4096
_KEPT = {
    "name": "is the host's own name",
    "provider": "names the cloud of a hypervisor, and `encamp pool import --provider` sets it",
}


class InUseError(InputError):
    """A booking or a server stands in the way."""


def check_host_name(name: str) -> str:
    if not _HOST_NAME.fullmatch(name):
        raise ValueError(f"{name[:80]!r} is not a usable host name; use letters, digits, '-', '_' and '.'")
    return name


def check_property(written: str, value: str | None) -> str:
    """Checks one property, and returns its name as it is stored. Raises ValueError, with the fix."""
    name = property_name(written)
    if name is None or len(name) > _LONGEST_NAME:
        raise ValueError(
            f"{written[:80]!r} cannot name a property; use up to {_LONGEST_NAME} letters, digits, '_', '.' and '-', "
            "starting with a letter"
        )
    if name in _KEPT:
        raise ValueError(f"the property {name!r} {_KEPT[name]}; call yours something else")
    if not value:
        return name
    if len(value) > _LONGEST_VALUE or not is_one_line(value):
        raise ValueError(f"{name} must be one line of at most {_LONGEST_VALUE} characters, with no control codes")
    if name == "port" and not (re.fullmatch("[0-9]{1,5}", value) and 0 < int(value) < 2**16):
        raise ValueError(f"port is where its SSH server listens, so it must be from 1 to 65535, not {value!r}")
    if name in ("address", "user") and not _LOGIN_WORD.fullmatch(value):
        raise ValueError(f"{name} is for logging in, so it must be one word, not {value!r}")
    return name


def changed(ledger: Ledger, name: str, changes: Mapping[str, str | None]) -> PoolHost:
    """The host, new or known, with these properties. An empty one is taken away. Nothing is stored."""
    try:
        host = ledger.hosts.get(name) or PoolHost(check_host_name(name), {"name": name})
    except ValueError as error:
        raise InputError(str(error)) from None
    try:
        properties = {**host.properties, **{check_property(key, value): value for key, value in changes.items()}}
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None
    return dataclasses.replace(host, properties={key: value for key, value in properties.items() if value})


def put(ledger: Ledger, host: PoolHost) -> None:
    """Stores a host, unless one of its bookings would stop matching or fitting."""
    if host.name in ledger.hosts:
        for booking in _promises(ledger, host.name):
            if not booking.ask.accepts(host):
                raise InUseError(
                    f"{host.name} would stop matching `{booking.ask.where or booking.ask.provider}`, "
                    f"which {_described(booking)}. Nothing was changed"
                )
        if min(host.capacity.less(ledger.hosts[host.name].capacity)) < 0:
            booked = packing.peak(ledger.uses_of(host.name))
            if min(host.capacity.less(booked)) < 0:
                raise InUseError(f"{host.name} would be too small for its bookings: {booked}. Nothing was changed")
    ledger.put_host(host)


def release(ledger: Ledger, names: Iterable[str]) -> None:
    """Ends a quarantine. Bookings that have gone short get the first pick."""
    for name in names:
        ledger.put_host(dataclasses.replace(ledger.host(name), quarantine=None))
    reassignment.refill(ledger)


def check_removable(ledger: Ledger, name: str) -> None:
    ledger.host(name)
    bookings, tenant = _promises(ledger, name), ledger.tenant(name)
    if bookings:
        more = f", among {len(bookings)} bookings" if len(bookings) > 1 else ""
        raise InUseError(
            f"{name} cannot be removed: it is what {_described(bookings[0])}{more}. "
            f"`encamp pool set {name} --quarantine WHY` moves its future bookings away"
        )
    if tenant:
        raise InUseError(f"{name} cannot be removed: it has not been taken back from {tenant} yet")


def remove(ledger: Ledger, name: str) -> None:
    check_removable(ledger, name)
    for booking in ledger.bookings_on([name]):  # maintenance, and what has ended
        if len(booking.hosts) == 1 or booking.ask.size:
            ledger.drop(booking.id)
        else:
            ledger.move(booking, booking.slot_of(name), None)
    ledger.drop_host(name)


def _promises(ledger: Ledger, name: str) -> list[Booking]:
    """The bookings that still count on a host. An environment's does until it is down, however late that is."""
    return [
        booking
        for booking in ledger.bookings_on([name])
        if booking.state != MAINTENANCE and (booking.holder.id or booking.end > ledger.now)
    ]


def _described(booking: Booking) -> str:
    holder = booking.holder
    return f"{holder.name} ({holder.owner}) has booked from {local(booking.start)} to {local(booking.end)}"
