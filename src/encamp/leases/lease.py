"""An environment's window of time, and the hosts that it holds in the pool for that window."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence

import sqlalchemy as sa

from encamp.engine import lifecycle
from encamp.engine.context import Context
from encamp.errors import InputError, NoCapacityError
from encamp.pool import reservations
from encamp.pool.ledger import Ledger, reading, writing
from encamp.pool.model import ACTIVE, SCHEDULED, Ask, Booking, Holder
from encamp.spec.blueprint import Blueprint
from encamp.spec.manifest import EARLIEST
from encamp.text import counted
from encamp.times import local, parse_time


class Lease:
    """An environment's start, end and bookings. The times change in memory, and `book` stores all three at once."""

    def __init__(self, context: Context) -> None:
        self._context, self._environment, self._store = context, context.environment, context.journal.store
        self._earliest = False

    @property
    def has_begun(self) -> bool:
        return self._environment.status not in ("new", SCHEDULED)

    @property
    def is_ahead(self) -> bool:
        return not self.has_begun and (self._environment.starts or 0) > self._context.clock()

    def bookings(self) -> list[Booking]:
        if self._environment.starts is None or not self._environment.epoch:
            return []
        with self._store.database.reading() as connection:
            return Ledger(connection, self._context.clock()).bookings(environment=self._environment.id)

    def follow(self, blueprint: Blueprint) -> bool:
        """Takes the window from the file's `lease`, if that is new. What `move` and `extend` chose holds until then."""
        environment, lease = self._environment, blueprint.header.lease
        before, environment.lease = environment.lease, lease.stored() if lease else None
        if lease is None:
            return False
        if before and (before["start"], before["length"]) == (lease.start, lease.length):
            return False
        if self.has_begun:
            starts = environment.starts or int(environment.created)
            self._set(starts, starts + lease.length)
        else:
            self.move(lease.start, lease.length, late=True)
        return True

    def move(self, start: str, length: float, *, late: bool = False) -> None:
        """Sets the window. With `late`, a start that has passed is now, and the end stays where it was meant to be."""
        now = self._context.clock()
        self._earliest = start.lower() == EARLIEST
        try:
            starts = int(now) if self._earliest else parse_time(start, now)
        except ValueError as error:
            raise InputError(str(error)) from None
        if starts < int(now) and not late:
            raise InputError(f"{local(starts)} has passed; give a later time, `now` or `earliest`")
        self._set(max(starts, int(now)), starts + length)
        self._environment.waiting_since = (self._environment.waiting_since or now) if self._earliest else None

    def _set(self, starts: float, ends: float) -> None:
        if ends <= self._context.clock():
            raise InputError(f"lease: it ended at {local(ends)}; give it a later `start` or a longer `for`")
        self._environment.starts, self._environment.expires = starts, math.ceil(ends)

    def require(self, blueprint: Blueprint) -> None:
        """Gives a start to an environment that has a `lease` or asks for hosts, and refuses hosts with no end."""
        environment = self._environment
        if blueprint.asks and environment.expires is None:
            key = next(iter(blueprint.asks))
            origin = next(node.origin for node in blueprint.graph({}).values() if node.origin.entry == key)
            raise InputError(
                origin.problem("hosts from the pool are booked for a time; give the file a `ttl` or a `lease`")
            )
        if blueprint.asks or environment.lease:
            environment.starts = environment.starts or int(self._context.clock())
            if not environment.lease and not self.has_begun:
                environment.starts = min(environment.starts, int(self._context.clock()))
        elif not self.bookings():
            environment.starts = None

    def book(self, asks: Sequence[Ask] | None = None, *, dry_run: bool = False) -> list[Booking]:
        """Stores the window and books `asks` for it, or does neither. By default they are what it has now."""
        environment, booked = self._environment, []
        wanted = [each.ask for each in self.bookings()] if asks is None else [ask for ask in asks if ask.most]

        def reserve(connection: sa.Connection) -> None:
            booked.extend(self._reserve(Ledger(connection, self._context.clock()), wanted))

        try:
            self._store.claim(environment, reserve, rehearsal=dry_run)
        except NoCapacityError as error:
            raise NoCapacityError(f"{error}.\nNothing was changed.", never=error.never) from None
        return booked

    def _reserve(self, ledger: Ledger, asks: Sequence[Ask]) -> list[Booking]:
        environment = self._environment
        held = ledger.bookings(environment=environment.id)
        if environment.starts is None or environment.expires is None:
            return reservations.reserve(ledger, self._holder, [], 0, 0, held)
        start, end = int(environment.starts), math.ceil(environment.expires)
        if self._earliest and asks:
            opening = reservations.find_opening(ledger, asks, end - start, ignoring=[each.id for each in held])
            environment.starts, environment.expires = start, end = opening.start, opening.end
        unchanged = {(each.ask, each.start, each.end) for each in held} == {(ask, start, end) for ask in asks}
        try:
            with ledger.connection.begin_nested():
                return reservations.reserve(ledger, self._holder, asks, start, end, held)
        except NoCapacityError:
            if unchanged:  # a degraded booking that cannot be made whole goes on with what it has
                return held
            raise

    @property
    def _holder(self) -> Holder:
        return Holder(self._environment.id, self._environment.name, self._environment.owner)

    def with_held(self, asks: Mapping[str, Ask]) -> list[Ask]:
        """`asks`, and also the hosts that they would give back: those are ours until they have been cleaned."""
        wider = dict(asks)
        for booking in self.bookings():
            if booking.state == ACTIVE:
                ask = asks.get(booking.ask.key, booking.ask)
                wider[ask.key] = dataclasses.replace(ask, most=max(ask.most, len(booking.hosts)))
        return list(wider.values())

    def begin(self) -> None:
        """Makes its bookings active, so that their hosts can no longer be swapped. Refuses if one has too few."""
        with writing(self._store.database, self._context.clock()) as ledger:
            for booking in ledger.bookings(environment=self._environment.id, state=SCHEDULED):
                if len(booking.hosts) < booking.ask.least:
                    raise NoCapacityError(
                        f"{booking.ask.key} has {len(booking.hosts)} of the {counted(booking.ask.least, 'host')} "
                        f"that it needs: {booking.degraded}.\nNothing was handed over. Mend the host or ask for fewer, "
                        f"then run `encamp up -e {self._environment.name}`."
                    )
                ledger.set_state(booking, ACTIVE)

    def can_spare(self, before: Sequence[Booking], failures: Iterable[Exception]) -> bool:
        """Whether all that went wrong is that hosts have failed since `before`, and enough are left."""
        now = self.bookings()
        return (
            all(isinstance(error, NoCapacityError) for error in failures)
            and sum(len(each.hosts) for each in now) < sum(len(each.hosts) for each in before)
            and all(len(each.hosts) >= each.ask.least for each in now)
        )


async def take_down(context: Context) -> None:
    """Takes the environment down, and warns of each of its hosts that is quarantined."""
    mine = [host for booking in Lease(context).bookings() if booking.state == ACTIVE for host in booking.hosts.values()]
    await lifecycle.take_down(context)
    if mine:
        with reading(context.journal.store.database, context.clock()) as ledger:
            failed = [host for host in ledger.hosts.values() if host.name in mine and host.quarantine]
        for host in failed:
            context.journal.say("", "warning", f"{host.name} is quarantined: {host.quarantine}", "warning")
