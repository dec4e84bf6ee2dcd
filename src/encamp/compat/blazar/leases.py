"""A lease is a booking in the ledger for each of its reservations, and a record that outlives them.

Its status follows from the clock, so nothing has to run at its start or end.
"""

from __future__ import annotations

import dataclasses
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from encamp.compat.blazar import protocol
from encamp.compat.blazar.protocol import HOSTS, LeaseChange, NewLease, RefusalError, Reservation, read_date
from encamp.errors import InputError, NotFoundError
from encamp.pool import reservations
from encamp.pool.ledger import Ledger
from encamp.pool.model import Ask, Booking, Holder
from encamp.store.pool_tables import blazar_leases, bookings

_WARNING_SECONDS = 3600


@dataclass
class Lease:
    """A lease as it is stored. That is JSON, so a new field needs a default."""

    id: str
    owner: str
    name: str
    start: int
    end: int
    before_end: int
    created: int
    updated: int | None = None
    reservations: dict[str, dict[str, Any]] = field(default_factory=dict)  # by id, which is its ask's key
    bookings: list[str] = field(default_factory=list)


def find(ledger: Ledger, **equal: str) -> list[Lease]:
    rows = ledger.connection.execute(blazar_leases.select().filter_by(**equal))
    return sorted((Lease(row.id, row.owner, **row.data) for row in rows), key=lambda each: (each.created, each.id))


def get(ledger: Ledger, lease_id: str, **equal: str) -> Lease:
    """One lease. Given an `owner`, another's is not found, just as if it did not exist."""
    found = find(ledger, id=lease_id, **equal) if lease_id.isprintable() else []
    if not found:
        raise NotFoundError(f"Object with {{'lease_id': {lease_id!r:.80}}} not found")
    return found[0]


def create(ledger: Ledger, owner: str, wanted: NewLease) -> Lease:
    start, end = (read_date(text, ledger.now) for text in (wanted.start_date, wanted.end_date))
    if start < read_date("now", ledger.now):
        raise InputError("Start date must be later than current date")
    if end <= start:
        raise InputError("End date must be later than start date.")
    lease = Lease(str(uuid.uuid4()), owner, wanted.name, start, end, max(end - _WARNING_SECONDS, start), ledger.now)
    lease.reservations = {str(uuid.uuid4()): each.model_dump() for each in wanted.reservations}
    _set_before_end(lease, wanted.before_end_date, ledger.now)
    ledger.prune()
    _book(ledger, lease)
    return _store(ledger, lease)


def update(ledger: Ledger, lease: Lease, change: LeaseChange) -> Lease:
    """Changes a lease, and books it again. After an error the caller must roll back."""
    lease.name, lease.updated = change.name or lease.name, ledger.now
    if change.start_date or change.end_date or change.before_end_date or change.reservations:
        if lease.end <= ledger.now:
            raise InputError("Terminated leases can only be renamed")
        _set_window(lease, change, ledger.now)
        _set_before_end(lease, change.before_end_date, ledger.now)
        for each in change.reservations:
            _change_reservation(lease, each)
        _book(ledger, lease)
    return _store(ledger, lease)


def delete(ledger: Ledger, lease: Lease) -> None:
    for booking_id in lease.bookings:
        ledger.drop(booking_id)
    ledger.connection.execute(blazar_leases.delete().filter_by(id=lease.id))


def _set_window(lease: Lease, change: LeaseChange, now: int) -> None:
    start = read_date(change.start_date, now) if change.start_date else lease.start
    end = read_date(change.end_date, now) if change.end_date else lease.end
    minute, is_running = read_date("now", now), lease.start <= now
    if is_running and start != lease.start:
        raise InputError("Cannot modify the start date of already started leases")
    if not is_running and start < minute:
        raise InputError("Start date must be later than current date")
    if end < minute or end < start or (end == start and not is_running):
        raise InputError("End date must be later than current and start date")
    lease.start, lease.end, lease.before_end = start, end, max(end - (lease.end - lease.before_end), start)


def _set_before_end(lease: Lease, text: str | None, now: int) -> None:
    if text:
        lease.before_end = read_date(text, now)
        if not lease.start < lease.before_end < lease.end:
            raise RefusalError(403, "Datetime is out of lease limits")


def _change_reservation(lease: Lease, change: Mapping[str, Any]) -> None:
    key = change.get("id")
    if not isinstance(key, str) or key not in lease.reservations:
        raise InputError(f"Please enter valid reservation IDs. Invalid reservation IDs are: {key!r:.80}")
    if change.get("resource_type", HOSTS) != HOSTS:
        raise RefusalError(409, "Can't update resource_type parameter in reservation")
    changed = {**lease.reservations[key], **change, "resource_type": HOSTS}
    lease.reservations[key] = protocol.read(Reservation, changed).model_dump()


def _book(ledger: Ledger, lease: Lease) -> None:
    held = ledger.bookings(bookings.c.id.in_(lease.bookings))
    wanted = {key: Reservation.model_construct(**each) for key, each in lease.reservations.items()}
    asks = [Ask(key, each.min, each.max, each.where, None) for key, each in wanted.items() if lease.end > ledger.now]
    booked = reservations.reserve(ledger, Holder(None, lease.name, lease.owner), asks, lease.start, lease.end, held)
    lease.bookings = [booking.id for booking in booked]


def _store(ledger: Ledger, lease: Lease) -> Lease:
    ledger.connection.execute(bookings.update().where(bookings.c.id.in_(lease.bookings)), {"name": lease.name})
    data = dataclasses.asdict(lease)
    ledger.connection.execute(blazar_leases.delete().filter_by(id=lease.id))
    ledger.connection.execute(blazar_leases.insert(), {"id": data.pop("id"), "owner": data.pop("owner"), "data": data})
    return lease


def degraded(ledger: Ledger) -> set[str]:
    """The ids of the reservations that lack a host."""
    return {each.ask.key for each in ledger.bookings(bookings.c.degraded.is_not(None), environment=None)}


def lease_ids(ledger: Ledger) -> dict[str, str]:
    """The id of each lease, by the ids of its bookings."""
    rows = ledger.connection.execute(sa.select(blazar_leases.c.id, blazar_leases.c.data))
    return {booking: row.id for row in rows for booking in row.data["bookings"]}


def allocation(booking: Booking, lease_id: str | None) -> dict[str, Any]:
    """A booking as a host's allocation. An environment's, or a maintenance window, shows under its own ids."""
    return {
        "id": booking.ask.key if lease_id else booking.id,
        "lease_id": lease_id or booking.holder.id or booking.id,
        "start_date": protocol.date(booking.start),
        "end_date": protocol.date(booking.end),
    }


def shown(lease: Lease, now: int, short: set[str]) -> dict[str, Any]:
    """A lease as Blazar shows it. `short` is what `degraded` returned."""
    stage = (lease.start <= now) + (lease.end <= now)
    stamps = protocol.stamps(lease.created, lease.updated)
    times = {"start_lease": lease.start, "end_lease": lease.end, "before_end_lease": lease.before_end}

    def id_for(name: str) -> str:
        return str(uuid.uuid5(uuid.UUID(lease.id), name))

    reservations = [
        {
            **each,
            **stamps,
            "id": key,
            "lease_id": lease.id,
            "resource_id": id_for(key),
            "resource_type": HOSTS,
            "status": ("pending", "active", "deleted")[stage],
            "missing_resources": key in short,
            "resources_changed": False,
        }
        for key, each in lease.reservations.items()
    ]
    events = [
        {
            **stamps,
            "id": id_for(kind),
            "lease_id": lease.id,
            "event_type": kind,
            "time": protocol.date(time),
            "status": "DONE" if time <= now else "UNDONE",
        }
        for kind, time in times.items()
    ]
    return {
        **stamps,
        "id": lease.id,
        "name": lease.name,
        "start_date": protocol.date(lease.start),
        "end_date": protocol.date(lease.end),
        "status": ("PENDING", "ACTIVE", "TERMINATED")[stage],
        "degraded": not short.isdisjoint(lease.reservations),
        "user_id": lease.owner,
        "project_id": lease.owner,
        "trust_id": "",
        "reservations": reservations,
        "events": events,
    }
