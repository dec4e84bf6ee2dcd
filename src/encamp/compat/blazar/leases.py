"""A lease is a booking in the ledger for each of its reservations, and a record that outlives them.

One that hands something over is an environment too, which has the last word on its times and status. The status of
any other follows from the clock, so nothing has to run at its start or end.
"""

from __future__ import annotations

import dataclasses
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from encamp.compat.blazar import protocol, reservations
from encamp.compat.blazar.protocol import LeaseChange, NewLease, RefusalError, read_date
from encamp.compat.blazar.reservations import Counted, Reservation
from encamp.errors import InputError, NoCapacityError, NotFoundError
from encamp.pool.ledger import Ledger
from encamp.pool.model import ACTIVE, WHOLE_HOSTS, Ask, Booking, Holder
from encamp.pool.reservations import OverAllowanceError, earliest_start, reserve
from encamp.store.pool_tables import blazar_leases, bookings

_WARNING_SECONDS = 3600
_STAGES = {"PENDING": "pending", "STARTING": "pending", "TERMINATED": "deleted", "ERROR": "error"}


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
    reservations: dict[str, dict[str, Any]] = field(default_factory=dict)  # by id
    bookings: list[str] = field(default_factory=list)
    # For one that hands something over: on which cloud, to which project, and by which environment.
    provider: str | None = None
    project: str | None = None
    environment: str = ""
    environment_id: str | None = None

    @property
    def wanted(self) -> dict[str, Reservation]:
        return {key: reservations.restored(each) for key, each in self.reservations.items()}

    @property
    def asks(self) -> list[Ask]:
        return [ask for key, each in self.wanted.items() for ask in each.asks(key, self.provider)]

    def move(self, start: int, end: int) -> None:
        self.start, self.end, self.before_end = start, end, max(end - (self.end - self.before_end), start)


@dataclass(frozen=True)
class Progress:
    """How far a lease has come."""

    status: str
    reason: str = ""  # for an ERROR
    aggregates: Mapping[str, int] = field(default_factory=dict)  # by reservation, while they exist


def find(ledger: Ledger, **equal: str) -> list[Lease]:
    rows = ledger.connection.execute(blazar_leases.select().filter_by(**equal))
    return sorted((Lease(row.id, row.owner, **row.data) for row in rows), key=lambda each: (each.created, each.id))


def get(ledger: Ledger, lease_id: str, **equal: str) -> Lease:
    """One lease. Given an `owner`, another's is not found, just as if it did not exist."""
    found = find(ledger, id=lease_id, **equal) if lease_id.isprintable() else []
    if not found:
        raise NotFoundError(f"Object with {{'lease_id': {lease_id!r:.80}}} not found")
    return found[0]


def new(ledger: Ledger, owner: str, wanted: NewLease) -> Lease:
    """A lease that is neither booked nor stored."""
    asked = [reservations.read(each, f"reservations.{number}") for number, each in enumerate(wanted.reservations)]
    start, end = (read_date(text, ledger.now) for text in (wanted.start_date, wanted.end_date))
    if start < read_date("now", ledger.now):
        raise InputError("Start date must be later than current date")
    if end <= start:
        raise InputError("End date must be later than start date.")
    lease = Lease(str(uuid.uuid4()), owner, wanted.name, start, end, max(end - _WARNING_SECONDS, start), ledger.now)
    lease.reservations = {str(uuid.uuid4()): each.model_dump(mode="json") for each in asked}
    _set_before_end(lease, wanted.before_end_date, ledger.now)
    limits = ledger.owner_limits().get(owner)
    if asked and limits and limits.project:
        lease.provider, _, lease.project = limits.project.partition("/")
    elif any(isinstance(each, reservations.OfFlavor) for each in asked):
        raise RefusalError(403, f"a flavor is on a cloud, and {_without_project(owner)}")
    return lease


def change(lease: Lease, wanted: LeaseChange, now: int) -> None:
    """Changes a lease in memory."""
    lease.name, lease.updated = wanted.name or lease.name, now
    if wanted.is_more_than_a_name:
        if lease.end <= now:
            raise InputError("Terminated leases can only be renamed")
        for each in wanted.reservations:
            _change_reservation(lease, each, now)
        _set_window(lease, wanted, now)
        _set_before_end(lease, wanted.before_end_date, now)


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
    lease.move(start, end)


def _set_before_end(lease: Lease, text: str | None, now: int) -> None:
    if text:
        lease.before_end = read_date(text, now)
        if not lease.start < lease.before_end < lease.end:
            raise RefusalError(403, "Datetime is out of lease limits")


def _change_reservation(lease: Lease, change: Mapping[str, Any], now: int) -> None:
    key = change.get("id")
    if not isinstance(key, str) or key not in lease.reservations:
        raise InputError(f"Please enter valid reservation IDs. Invalid reservation IDs are: {key!r:.80}")
    before = lease.wanted[key]
    if change.get("resource_type", before.resource_type) != before.resource_type:
        raise RefusalError(409, "Can't update resource_type parameter in reservation")
    lease.reservations[key] = before.changed(change, is_running=lease.start <= now).model_dump(mode="json")


def book(ledger: Ledger, lease: Lease, asks: Sequence[Ask]) -> None:
    """Makes the lease's bookings match `asks`. After an error the caller must roll back."""
    ledger.prune()
    held = ledger.bookings(bookings.c.id.in_(lease.bookings))
    holder = Holder(lease.environment_id, lease.environment or lease.name, lease.owner)
    try:
        booked = reserve(ledger, holder, asks, lease.start, lease.end, held)
    except NoCapacityError as error:
        raise _no_room(ledger, lease, asks, error) from None
    after = {each.id: Counter(each.hosts.values()) for each in booked}
    for each in held:
        may_shrink = each.state != ACTIVE or not asks or (each.ask.noun == "host" and not lease.project)
        if not may_shrink and Counter(each.hosts.values()) - after.get(each.id, Counter()):
            raise RefusalError(400 if each.ask.network else 409, f"An active reservation gives up no {each.ask.noun}")
    lease.bookings = [booking.id for booking in booked]


def _no_room(ledger: Ledger, lease: Lease, asks: Sequence[Ask], error: NoCapacityError) -> Exception:
    """The refusal, with the first words that scripts look for."""
    if isinstance(error, OverAllowanceError):
        return error
    message, start, addresses = str(error), max(lease.start, ledger.now), [ask for ask in asks if ask.network]
    if ledger.sites() and any(ask.provider == WHOLE_HOSTS for ask in asks):
        message += f". The clouds are left out, since {_without_project(lease.owner)}"
    if addresses and earliest_start(ledger, addresses, lease.end - start, start) != start:
        return RefusalError(400, f"Not enough floating IPs available: {message}")
    return RefusalError(409, f"Not enough hosts available: {message}")


def _without_project(owner: str) -> str:
    return f"{owner} has no project; an administrator gives one with `encamp pool rules --owner {owner} project=NAME`"


def store(ledger: Ledger, lease: Lease) -> None:
    if not lease.project:
        ledger.connection.execute(bookings.update().where(bookings.c.id.in_(lease.bookings)), {"name": lease.name})
    data = dataclasses.asdict(lease)
    ledger.connection.execute(blazar_leases.delete().filter_by(id=lease.id))
    ledger.connection.execute(blazar_leases.insert(), {"id": data.pop("id"), "owner": data.pop("owner"), "data": data})


def degraded(ledger: Ledger) -> set[str]:
    """The ids of the reservations that lack a host."""
    return {reservations.id_in(each.ask.key) for each in ledger.bookings(bookings.c.degraded.is_not(None))}


def lease_ids(ledger: Ledger) -> dict[str, str]:
    """The id of each lease, by the ids of its bookings."""
    rows = ledger.connection.execute(sa.select(blazar_leases.c.id, blazar_leases.c.data))
    return {booking: row.id for row in rows for booking in row.data["bookings"]}


def allocation(booking: Booking, lease_id: str | None) -> dict[str, Any]:
    """A booking as a host's allocation. An environment's, or a maintenance window, shows under its own ids."""
    return {
        "id": reservations.id_in(booking.ask.key) if lease_id else booking.id,
        "lease_id": lease_id or booking.holder.id or booking.id,
        "start_date": protocol.date(booking.start),
        "end_date": protocol.date(booking.end),
    }


def by_the_clock(lease: Lease, now: int) -> Progress:
    return Progress(("PENDING", "ACTIVE", "TERMINATED")[(lease.start <= now) + (lease.end <= now)])


def shown(lease: Lease, progress: Progress, now: int, short: set[str]) -> dict[str, Any]:
    """A lease as Blazar shows it. `short` is what `degraded` returned."""
    stamps, stage = protocol.stamps(lease.created, lease.updated), _STAGES.get(progress.status, "active")
    times = {"start_lease": lease.start, "end_lease": lease.end, "before_end_lease": lease.before_end}
    is_done = {"start_lease": stage in ("active", "deleted"), "end_lease": stage == "deleted"}

    def id_for(name: str) -> str:
        return str(uuid.uuid5(uuid.UUID(lease.id), name))

    def made_for(key: str) -> dict[str, Any]:
        flavor = key if lease.project else None
        return {"flavor_id": flavor, "aggregate_id": progress.aggregates.get(key), "server_group_id": None}

    listed = [
        {
            **each.shown(),
            **(made_for(key) if isinstance(each, Counted) else {}),
            **stamps,
            "id": key,
            "lease_id": lease.id,
            "resource_id": id_for(key),
            "status": stage,
            "missing_resources": key in short,
            "resources_changed": False,
        }
        for key, each in lease.wanted.items()
    ]
    events = [
        {
            **stamps,
            "id": id_for(kind),
            "lease_id": lease.id,
            "event_type": kind,
            "time": protocol.date(time),
            "status": "DONE" if is_done.get(kind, time <= now) else "UNDONE",
        }
        for kind, time in times.items()
    ]
    return {
        **stamps,
        "id": lease.id,
        "name": lease.name,
        "start_date": protocol.date(lease.start),
        "end_date": protocol.date(lease.end),
        "status": progress.status,
        **({"status_reason": progress.reason} if progress.status == "ERROR" else {}),
        "degraded": not short.isdisjoint(lease.reservations),
        "user_id": lease.owner,
        "project_id": lease.project or lease.owner,
        "trust_id": "",
        "reservations": listed,
        "events": events,
    }
