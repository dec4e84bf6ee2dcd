"""The pool's tables, within one transaction."""

from __future__ import annotations

import bisect
import dataclasses
import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Literal

import sqlalchemy as sa

from encamp.errors import InputError, NotFoundError
from encamp.model import Label
from encamp.pool.allocation import Held
from encamp.pool.model import (
    ACTIVE,
    MAINTENANCE,
    NETWORK,
    SCHEDULED,
    Ask,
    Booking,
    Holder,
    OwnerLimits,
    PoolHost,
    Rules,
    Shape,
)
from encamp.pool.packing import Use
from encamp.pool.parsing import parse
from encamp.records import Site
from encamp.store.database import Database
from encamp.store.pool_tables import allocations, bookings, hosts, tenancies
from encamp.store.tables import settings
from encamp.text import digest, suggest

_STORED = {"stored": True}
_USE = allocations.c["host", "starts", "ends", *Shape._fields]


@contextmanager
def reading(database: Database, now: float) -> Iterator[Ledger]:
    with database.reading() as connection:
        yield Ledger(connection, now)


@contextmanager
def writing(database: Database, now: float, *, dry_run: bool = False) -> Iterator[Ledger]:
    """A transaction that holds the database's write lock from its start. A dry run is rolled back."""
    with database.writing() as connection:
        yield Ledger(connection, now)
        if dry_run:
            connection.rollback()


class Ledger:
    """Reads and writes hosts, rules and bookings, within a transaction that the caller has opened."""

    def __init__(self, connection: sa.Connection, now: float) -> None:
        self.connection = connection
        self.now = int(now)

    @cached_property
    def hosts(self) -> dict[str, PoolHost]:
        query = sa.select(hosts.c.name, hosts.c.properties, hosts.c.quarantine).order_by(hosts.c.name)
        return {row[0]: PoolHost(*row) for row in self.connection.execute(query)}

    def host(self, name: str) -> PoolHost:
        if name not in self.hosts:
            raise NotFoundError(f"the pool has no host {name!r}; {suggest(name, self.hosts)}")
        return self.hosts[name]

    def put_host(self, host: PoolHost) -> None:
        values = {"properties": dict(host.properties), "quarantine": host.quarantine}
        if host.name in self.hosts:
            self.connection.execute(hosts.update().filter_by(name=host.name), {**values, "updated": self.now})
        else:
            self.connection.execute(hosts.insert(), {"name": host.name, "created": self.now, **values})
        self.hosts[host.name] = host

    def drop_host(self, name: str) -> None:
        self.connection.execute(hosts.delete().filter_by(name=name))
        del self.hosts[name]

    def tenant(self, name: str) -> str | None:
        """The environment that a whole host has been handed over to."""
        data = self.connection.scalar(sa.select(tenancies.c.data).filter_by(host=name))
        return str(data["labels"][Label.ENV]) if data else None

    def select(self, where: str) -> list[PoolHost]:
        """The hosts that meet a requirement, quarantined ones included."""
        self.check_properties(where)
        requirement = parse(where)
        return [host for host in self.hosts.values() if requirement.matches(host.properties)]

    def matching(self, ask: Ask) -> list[str]:
        """The healthy hosts that fit."""
        requirement = parse(ask.where)
        return [
            name
            for name, host in self.hosts.items()
            if host.quarantine is None
            and ask.provider in (None, host.provider)
            and ask.network == host.properties.get(NETWORK)
            and requirement.matches(host.properties)
        ]

    def check_properties(self, where: str) -> None:
        """Refuses a requirement on a property that no host has: that is far more likely a typo than a wish.

        Refuses one whose answer would be a guess, too.
        """
        try:
            comparisons = list(parse(where).comparisons())
        except ValueError as error:
            raise InputError(str(error)) from None
        for name in dict.fromkeys(comparison.name for comparison in comparisons):
            if self.hosts and not any(name in host.properties for host in self.hosts.values()):
                known = sorted({each for host in self.hosts.values() for each in host.properties})
                near = suggest(name, known)
                others = f" The known ones are {', '.join(known)}" if near.endswith("?") else ""
                raise InputError(f"no host has the property {name!r}; {near}{others}")
        for comparison in comparisons:
            for host in self.hosts.values():
                doubt = comparison.doubt(host.properties)
                if doubt:
                    raise InputError(f"there is no telling whether {host.name} matches: {doubt}")

    @cached_property
    def rules(self) -> Rules:
        return Rules.model_validate(self.setting("pool") or {}, context=_STORED)

    @property
    def gap(self) -> int:
        return int(self.rules.gap)

    def put_rules(self, rules: Rules) -> None:
        self.put_setting("pool", rules.model_dump(mode="json", exclude_defaults=True))
        self.rules = rules

    def owner_limits(self) -> dict[str, OwnerLimits]:
        stored = (OwnerLimits.model_validate(each, context=_STORED) for each in self.setting("pool-owners") or ())
        return {limits.owner: limits for limits in stored}

    def limit(self, owner: str, name: Literal["max_length", "max_host_hours"]) -> float | None:
        """The owner's own limit, or else the pool's."""
        own: float | None = getattr(self.owner_limits().get(owner), name, None)
        return own or getattr(self.rules, name)

    def put_owner_limits(self, limits: Iterable[OwnerLimits]) -> None:
        self.put_setting("pool-owners", [each.model_dump(mode="json") for each in limits])

    def sites(self) -> dict[str, Site]:
        """The clouds that hypervisors came from, so that any process can reach them again."""
        return {name: Site(**site) for name, site in (self.setting("pool-sites") or {}).items()}

    def put_site(self, site: Site) -> None:
        self.put_setting("pool-sites", {**(self.setting("pool-sites") or {}), site.name: dataclasses.asdict(site)})

    def sizes(self, provider: str | None) -> dict[str, Shape]:
        """A cloud's sizes as it last told them, so that booking by one needs no call."""
        return {name: Shape(*each) for name, each in (self.setting(f"pool-sizes {provider}") or {}).items()}

    def put_sizes(self, provider: str, sizes: dict[str, Shape]) -> None:
        if sizes != self.sizes(provider):
            self.put_setting(f"pool-sizes {provider}", sizes)

    def setting(self, name: str) -> Any:
        value = self.connection.scalar(sa.select(settings.c.value).filter_by(name=name))
        return value and json.loads(value)

    def put_setting(self, name: str, value: Any) -> None:
        self.connection.execute(settings.delete().filter_by(name=name))
        self.connection.execute(settings.insert(), {"name": name, "value": json.dumps(value)})

    def bookings(self, *conditions: sa.ColumnElement[bool], **equal: Any) -> list[Booking]:
        """The bookings whose columns meet the conditions, by start."""
        chosen = [*conditions, *(bookings.c[name] == value for name, value in equal.items())]
        query = sa.select(bookings, allocations.c.slot, allocations.c.host).outerjoin(allocations).where(*chosen)
        found: dict[str, Booking] = {}
        for row in self.connection.execute(query.order_by(allocations.c.slot)):
            if row.id not in found:
                holder = Holder(row.environment, row.name, row.owner)
                # With no environment there is nothing to hand over, so the clock alone starts it.
                has_begun = row.state == SCHEDULED and row.environment is None and row.starts <= self.now
                state = ACTIVE if has_begun else row.state
                ask = Ask(**{**row.ask, "shape": Shape(*row.ask["shape"]) if row.ask.get("shape") else None})
                found[row.id] = Booking(row.id, holder, ask, row.starts, row.ends, state, {}, row.degraded)
            if row.host is not None:
                found[row.id].hosts[row.slot] = row.host
        return sorted(found.values(), key=lambda each: (each.start, each.holder.name, each.ask.key, each.id))

    def bookings_on(self, names: Iterable[str], start: int | None = None, end: int | None = None) -> list[Booking]:
        """The bookings that hold any of these hosts, at any time or within a window."""
        held = sa.select(allocations.c.booking).where(allocations.c.host.in_(list(names)))
        if start is not None:
            held = held.where(allocations.c.ends > start)
        if end is not None:
            held = held.where(allocations.c.starts < end)
        return self.bookings(bookings.c.id.in_(held.correlate(None)))

    def bookings_during(self, start: int, end: int | None = None) -> list[Booking]:
        return self.bookings(bookings.c.ends > start, *([] if end is None else [bookings.c.starts < end]))

    def degraded(self) -> list[Booking]:
        """The bookings that have lost a host, and have not begun."""
        short = self.bookings(bookings.c.degraded.is_not(None), bookings.c.ends > self.now)
        return [booking for booking in short if booking.state == SCHEDULED]

    def next_starts(self) -> dict[str, int]:
        """When each host is next taken."""
        query = sa.select(allocations.c.host, sa.func.min(allocations.c.starts)).where(allocations.c.starts > self.now)
        return {row[0]: row[1] for row in self.connection.execute(query.group_by(allocations.c.host))}

    def held(self, start: int, *, ignoring: Collection[str] = ()) -> Iterator[Held]:
        """Every host's taken windows that end after `start`, in order of start. Read only as far as wanted."""
        return self._in_order(sa.select(*_USE[:3]), start, ignoring)

    def uses_from(self, start: int, *, ignoring: Collection[str] = ()) -> Iterator[Use]:
        """The same, with what each takes of its host."""
        return self._in_order(sa.select(*_USE), start, ignoring)

    def _in_order(self, query: sa.Select[Any], start: int, ignoring: Collection[str]) -> Iterator[Any]:
        # The sum keeps the planner on the index that is already in this order.
        query = query.where(allocations.c.ends + 0 > start, *_not_of(ignoring)).order_by(allocations.c.starts)
        with self.connection.execute(query) as result:
            while rows := result.cursor.fetchmany(2048):  # plain tuples: there may be 100,000s
                yield from rows

    def taken(self, start: int, end: int, *, ignoring: Collection[str] = ()) -> set[str]:
        """The hosts that are not free for the whole window."""
        query = sa.select(allocations.c.host).distinct()
        query = query.where(allocations.c.starts < end, allocations.c.ends > start, *_not_of(ignoring))
        return set(self.connection.scalars(query))

    def uses(self, start: int, end: int, *, ignoring: Collection[str] = ()) -> list[Use]:
        query = sa.select(*_USE).where(allocations.c.starts < end, allocations.c.ends > start, *_not_of(ignoring))
        return list(map(tuple, self.connection.execute(query)))

    def uses_of(self, host: str) -> list[Use]:
        """Returns a host's bookings from now on."""
        query = sa.select(*_USE).where(allocations.c.host == host, allocations.c.ends > self.now)
        return list(map(tuple, self.connection.execute(query)))

    def fingerprint(self) -> str:
        """Changes whenever there may be new room. It reads no single booking, so it is cheap to ask often."""
        windows = sa.select(sa.func.count(), sa.func.sum(allocations.c.starts), sa.func.sum(allocations.c.ends))
        known = sa.select(sa.func.count(), sa.func.count(hosts.c.quarantine), sa.func.sum(hosts.c.updated))
        totals = [str(self.connection.execute(query).one()) for query in (windows, known)]
        return digest([totals, self.setting("pool"), self.setting("pool-owners")])

    def host_seconds(self, booking: Booking) -> float:
        """What is left of a booking. An instance counts as its largest share of its host, and an address as nothing."""
        shape, hosts = booking.ask.shape, 0.0 if booking.ask.network else len(booking.hosts)
        if shape:
            capacities = (self.hosts[name].capacity for name in booking.hosts.values())
            hosts = sum(max(takes / max(has, 1) for takes, has in zip(shape, each, strict=True)) for each in capacities)
        return hosts * (booking.end - max(booking.start, self.now))

    def owned_by(self, owner: str) -> list[Booking]:
        return self.bookings(bookings.c.ends > self.now, bookings.c.state != MAINTENANCE, owner=owner)

    def until(self, booking: Booking) -> int:
        """When its hosts are free again."""
        return booking.end + (0 if booking.state == MAINTENANCE else self.gap)

    def apply_gap(self) -> None:
        """Gives the bookings that exist the gap of today's rules, as far as there is room before the next."""
        columns = (*allocations.c["booking", "slot", "host", "starts"], *bookings.c["ends", "state"])
        query = sa.select(*columns).join_from(allocations, bookings).order_by(allocations.c.starts.desc())
        later: dict[str, list[int]] = {}
        for booking, slot, host, starts, ends, state in self.connection.execute(query).all():
            following = later.setdefault(host, [])
            if state != MAINTENANCE:
                until = min([ends + self.gap, *following[bisect.bisect_left(following, ends) :][:1]])
                change = allocations.update().filter_by(booking=booking, slot=slot)
                self.connection.execute(change, {"ends": max(until, starts + 1)})
            following.insert(0, starts)

    def put(self, booking: Booking) -> None:
        """Stores a booking. Raises IntegrityError if the database finds that one of its hosts is taken."""
        self.drop(booking.id)
        holder = booking.holder
        row = {
            "id": booking.id,
            "environment": holder.id,
            "name": holder.name,
            "owner": holder.owner,
            "starts": booking.start,
            "ends": booking.end,
            "state": booking.state,
            "degraded": booking.degraded,
            "ask": dataclasses.asdict(booking.ask),
        }
        self.connection.execute(bookings.insert(), row)
        window = self._window(booking)
        places = [{"booking": booking.id, "slot": slot, "host": host, **window} for slot, host in booking.hosts.items()]
        if places:
            self.connection.execute(allocations.insert(), places)

    def _window(self, booking: Booking) -> dict[str, int]:
        # The past cannot clash: a host that joins a running booking may have been somebody else's until now.
        window = {"starts": min(max(booking.start, self.now), booking.end - 1), "ends": self.until(booking)}
        return window | (booking.ask.shape._asdict() if booking.ask.shape else {})

    def drop(self, booking_id: str) -> None:
        self.connection.execute(bookings.delete().filter_by(id=booking_id))

    def prune(self) -> None:
        """Forgets what has ended by the clock alone. An environment's bookings go when it does."""
        over = (bookings.c.environment.is_(None), bookings.c.ends <= self.now - self.gap)
        self.connection.execute(bookings.delete().where(*over))

    def set_state(self, booking: Booking, state: str) -> None:
        booking.state = state
        self.connection.execute(bookings.update().filter_by(id=booking.id), {"state": state})

    def move(self, booking: Booking, slot: int, host: str | None, why: str | None = None) -> None:
        """Gives a slot another host, or with None takes its host away and marks the booking as degraded."""
        self.connection.execute(allocations.delete().filter_by(booking=booking.id, slot=slot))
        booking.hosts.pop(slot, None)
        if host:
            booking.hosts[slot] = host
            window = self._window(booking)
            self.connection.execute(allocations.insert(), {"booking": booking.id, "slot": slot, "host": host, **window})
        elif why:
            self.set_degraded(booking, why)

    def set_degraded(self, booking: Booking, why: str | None) -> None:
        booking.degraded = why
        self.connection.execute(bookings.update().filter_by(id=booking.id), {"degraded": why})


def _not_of(booking_ids: Collection[str]) -> list[sa.ColumnElement[bool]]:
    return [allocations.c.booking.not_in(booking_ids)] if booking_ids else []
