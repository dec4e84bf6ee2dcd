"""The questions that anybody may ask of the pool."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from encamp.errors import InputError
from encamp.pool import reservations
from encamp.pool.command import PoolQuery
from encamp.pool.ledger import Ledger
from encamp.pool.model import MAINTENANCE, WHOLE_HOSTS, Ask, PoolHost, Shape
from encamp.pool.packing import Room
from encamp.pool.reports import Calendar, CalendarEntry, HostReport, OwnerReport, RulesReport, Window
from encamp.service.command import Seconds, Words
from encamp.text import suggest, timestamp

if TYPE_CHECKING:
    from encamp.pool.local import LocalPool

_Amount = Annotated[int, Field(ge=1, le=2**53)]


@dataclass(frozen=True)
class ListHosts(PoolQuery[list[HostReport]]):
    """The hosts that meet a requirement, as they stand now."""

    route = "GET", "/pool/hosts"
    where: Words = ""

    async def perform(self, pool: LocalPool) -> list[HostReport]:
        with pool.reading() as ledger:
            return report_hosts(ledger, ledger.select(self.where))

    def hide(self, pool: LocalPool, result: list[HostReport]) -> list[HostReport]:
        return result if _shows_holders(pool) else [_hide_holder(host, pool.runtime.owner) for host in result]


@dataclass(frozen=True)
class FindWindow(PoolQuery[Window]):
    """The earliest window that fits. Without `provider`, it is among whole hosts if the pool has any.

    With `size`, or `cpus` and `memory`, `count` is of instances, and hypervisors come first. Sizes are in bytes.
    """

    route = "GET", "/pool/when"
    length: Seconds
    count: Annotated[int, Field(ge=1, le=1_000_000)] = 1
    where: Words = ""
    after: Words = "now"
    provider: Words | None = None
    size: Words | None = None
    cpus: _Amount | None = None
    memory: _Amount | None = None
    disk: _Amount | None = None
    affinity: Literal["together", "apart"] | None = None

    async def perform(self, pool: LocalPool) -> Window:
        with pool.reading() as ledger:
            ask = self._ask({host.provider for host in ledger.hosts.values() if not host.network})
            start, end = pool.window(self.after, self.length)
            reservations.check_length(ledger, pool.runtime.owner, end - start)
            opening = reservations.find_opening(ledger, [ask], end - start, start)
            taken = ledger.taken(opening.start, opening.end) if ask.size else ()
        counts = Counter(opening.hosts[0])
        return Window(
            start=timestamp(opening.start),
            end=timestamp(opening.end),
            hosts=list(counts),
            instances=dict(counts) if ask.size else {},
            partly_booked=[host for host in counts if host in taken],
        )

    def _ask(self, providers: set[str]) -> Ask:
        if self.provider and providers and self.provider not in providers:
            raise InputError(f"the pool has no hosts from {self.provider!r}; {suggest(self.provider, providers)}")
        ask = Ask("this", self.count, self.count, self.where, self.provider, affinity=self.affinity)
        if not (self.size or self.cpus or self.memory or self.disk or self.affinity):
            return replace(ask, provider=self.provider or (WHOLE_HOSTS if WHOLE_HOSTS in providers else None))
        clouds = sorted(providers - {WHOLE_HOSTS})
        if len(clouds) > 1 and not self.provider:
            raise InputError(f"a booking's instances are on one cloud; add --provider, and {suggest('', clouds)}")
        ask = replace(ask, provider=self.provider or next(iter(clouds), WHOLE_HOSTS))
        if self.size and not (self.cpus or self.memory or self.disk):
            return replace(ask, size=self.size)
        if self.cpus and self.memory and not self.size:
            shape = Shape.of(self.cpus, self.memory, self.disk or 0)
            return replace(ask, size=str(shape), shape=shape)
        raise InputError("for instances, give either --size, or --cpus and --memory with any --disk")


@dataclass(frozen=True)
class GetCalendar(PoolQuery[Calendar]):
    """Who has which host when. Other owners' bookings show only their hosts and times, unless `show_holders` is on.

    Without `length`, it goes to the end of the last booking, and at least for a day.
    """

    route = "GET", "/pool/calendar"
    start: Words = "now"
    length: Seconds | None = None
    where: Words = ""

    async def perform(self, pool: LocalPool) -> Calendar:
        start, end = pool.window(self.start, self.length or 86400)
        with pool.reading() as ledger:
            hosts = report_hosts(ledger, ledger.select(self.where))
            bookings = ledger.bookings_during(start, end if self.length else None)
        if self.where:
            names = {host.name for host in hosts}
            bookings = [each for each in bookings if names.intersection(each.hosts.values())]
        if not self.length:
            end = max([end, *(each.end for each in bookings)])
        entries = [CalendarEntry.of(each) for each in bookings]
        return Calendar(start=timestamp(start), end=timestamp(end), hosts=hosts, bookings=entries)

    def hide(self, pool: LocalPool, result: Calendar) -> Calendar:
        if _shows_holders(pool):
            return result
        owner = pool.runtime.owner

        def hidden(entry: CalendarEntry) -> CalendarEntry:
            if entry.owner == owner or entry.status == MAINTENANCE:
                return entry
            return replace(entry, id="", name="", owner="", message="")

        hosts = [_hide_holder(host, owner) for host in result.hosts]
        return replace(result, hosts=hosts, bookings=[hidden(entry) for entry in result.bookings])


@dataclass(frozen=True)
class GetRules(PoolQuery[RulesReport]):
    """The pool's rules. Only administrators see its paths, and other owners' limits."""

    route = "GET", "/pool/rules"

    async def perform(self, pool: LocalPool) -> RulesReport:
        with pool.reading() as ledger:
            owners = {
                owner: OwnerReport(**limits.model_dump(exclude={"owner"}))
                for owner, limits in ledger.owner_limits().items()
            }
            return RulesReport(**ledger.rules.model_dump(), owners=owners)

    def hide(self, pool: LocalPool, result: RulesReport) -> RulesReport:
        own = {name: limits for name, limits in result.owners.items() if name == pool.runtime.owner}
        return replace(result, prepare=None, clean=None, key=None, owners=own)


def report_hosts(ledger: Ledger, hosts: Sequence[PoolHost]) -> list[HostReport]:
    """Says how each host stands now, and until when."""
    current = ledger.bookings_during(ledger.now - ledger.gap, ledger.now + 1)
    current = sorted((each for each in current if ledger.until(each) > ledger.now), key=lambda each: each.end)
    holding = {host: each for each in current for host in each.hosts.values()}  # of several, the last to end
    free_until, room = ledger.next_starts(), Room(ledger.hosts, ledger.uses(ledger.now, ledger.now + 1))
    reports = []
    for host in hosts:
        booking = holding.get(host.name)
        until: int | None
        if host.quarantine:
            status, until = "quarantined", None
        elif booking is None:
            status, until = "free", free_until.get(host.name)
        elif booking.end <= ledger.now:
            status, until = "cleaning", ledger.until(booking)
        elif booking.ask.size:
            status, until = "partial", booking.end
        else:
            status, until = (MAINTENANCE if booking.state == MAINTENANCE else "booked"), booking.end
        is_shared = booking is not None and bool(booking.ask.size)
        holder = booking.holder if booking and not is_shared else None
        report = HostReport(
            name=host.name,
            status=status,
            provider=host.provider,
            properties={key: value for key, value in host.properties.items() if key not in ("name", "provider")},
            holder=holder.name if holder else None,
            owner=holder.owner if holder else None,
            until=timestamp(until) if until else None,
            message=host.quarantine or "",
            left=room.left_on(host.name)._asdict() if is_shared else None,
        )
        reports.append(report)
    return reports


def _shows_holders(pool: LocalPool) -> bool:
    with pool.reading() as ledger:
        return ledger.rules.show_holders


def _hide_holder(host: HostReport, owner: str) -> HostReport:
    """Everybody sees that a host is taken. By whom and for what is its holder's business."""
    if host.owner in (None, owner) or host.status == MAINTENANCE:
        return host
    return replace(host, holder="", owner="")
