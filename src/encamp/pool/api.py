"""Every operation on the pool. Arguments and results are plain data, so that a server can offer the same methods."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

from encamp.errors import EncampError, InputError, NotFoundError, Problem
from encamp.pool import host_changes, hypervisors, reassignment, reservations, rule_changes
from encamp.pool import ledger as ledgers
from encamp.pool.ledger import Ledger
from encamp.pool.model import MAINTENANCE, WHOLE_HOSTS, Ask, Booking, PoolHost
from encamp.pool.reports import (
    Calendar,
    CalendarEntry,
    HostReport,
    ImportReport,
    LimitsReport,
    RulesReport,
    Window,
)
from encamp.service.naming import File
from encamp.service.providers import Directory
from encamp.service.runtime import Runtime
from encamp.text import is_one_line, suggest, timestamp
from encamp.times import local, parse_time

_LONGEST = 100 * 365 * 86400.0


class Pool:
    """Times are text such as `2030-01-02T09:00:00Z`, `now` or `+2h`, and lengths are seconds."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.file: File = None  # where to look for a provider, beside the user's configuration

    async def hosts(self, where: str = "") -> list[HostReport]:
        with self._reading() as ledger:
            return _reports(ledger, ledger.select(where))

    async def add(self, name: str, properties: Mapping[str, str]) -> HostReport:
        with self._writing() as ledger:
            if name in ledger.hosts:
                raise InputError(f"the pool has {name} already; `encamp pool set {name} KEY=VALUE` changes it")
            host_changes.put(ledger, host_changes.changed(ledger, name, properties))
            reassignment.refill(ledger)
            return _reports(ledger, [ledger.host(name)])[0]

    async def import_hosts(self, hosts: Mapping[str, Mapping[str, str]], dry_run: bool = False) -> ImportReport:
        """Adds or updates all, or none. A known host keeps the properties that are not named."""
        report, problems = ImportReport(added=[], updated=[], unchanged=[]), list[Problem]()
        with self._writing(dry_run=dry_run) as ledger:
            for name, properties in hosts.items():
                known = ledger.hosts.get(name)
                try:
                    host = host_changes.changed(ledger, name, properties)
                    if host != known:
                        host_changes.put(ledger, host)
                    report.note(known, host)
                except InputError as error:
                    problems += error.problems
            if problems:
                raise InputError(problems)
            reassignment.refill(ledger)
        return report

    async def import_hypervisors(self, provider: str, names: Sequence[str] = (), dry_run: bool = False) -> ImportReport:
        """Keeps a cloud's hypervisors for bookings: those named, or all that run no servers."""
        runtime = self._runtime
        site = Directory(runtime, self.file).sites(provider)[0]
        if "booking" not in (cloud := runtime.clouds.at(site)).kinds:
            raise InputError(f"{provider} has no hypervisors to book; name an OpenStack provider")
        return await hypervisors.enrol(runtime.store, cloud, site, names, runtime.clouds.clock(), dry_run=dry_run)

    async def change(
        self, name: str, properties: Mapping[str, str], quarantine: str | None = None, release: bool = False
    ) -> HostReport:
        """An empty value takes a property away. `quarantine` is a reason to take the host out of use."""
        with self._writing() as ledger:
            host_changes.put(ledger, host_changes.changed(ledger, ledger.host(name).name, properties))
            if quarantine:
                reassignment.quarantine(ledger, [name], _one_line(quarantine))
            host_changes.release(ledger, [name] if release else [])
            return _reports(ledger, [ledger.host(name)])[0]

    async def remove(self, names: Sequence[str]) -> list[str]:
        runtime, names = self._runtime, list(dict.fromkeys(names))
        with self._reading() as ledger:
            for name in names:
                host_changes.check_removable(ledger, name)
            providers = {ledger.host(name).provider for name in names}
            clouds = {name: runtime.clouds.at(site) for name, site in ledger.sites().items() if name in providers}
        if clouds:
            await hypervisors.withdraw(runtime.store, clouds, names, runtime.clouds.clock())
        with self._writing() as ledger:
            for name in names:
                host_changes.remove(ledger, name)
        return names

    async def heal(self) -> list[str]:
        """Asks each cloud how its hypervisors are. Returns what changed, and what could not be asked."""
        runtime, said = self._runtime, []
        with self._reading() as ledger:
            sites = ledger.sites()
        for name, site in sites.items():
            try:
                said += await hypervisors.heal(runtime.store, runtime.clouds.at(site), name, runtime.clouds.clock())
            except EncampError as error:
                said.append(f"cannot check the hypervisors of {name}: {error}")
        return said

    async def when(
        self, count: int, length: float, where: str = "", after: str = "now", provider: str | None = None
    ) -> Window:
        """The earliest window that fits. Without `provider`, among whole hosts if the pool has any."""
        if count < 1:
            raise InputError("the count must be 1 or more")
        with self._reading() as ledger:
            providers = {host.provider for host in ledger.hosts.values()}
            if provider and providers and provider not in providers:
                raise InputError(f"the pool has no hosts from {provider!r}; {suggest(provider, providers)}")
            ask = Ask("this", count, count, where, provider or (WHOLE_HOSTS if WHOLE_HOSTS in providers else None))
            start, end = self._window(after, length)
            reservations.check_length(ledger, self._runtime.owner, end - start)
            opening = reservations.find_opening(ledger, [ask], end - start, start)
        return Window(start=timestamp(opening.start), end=timestamp(opening.end), hosts=opening.hosts[0])

    async def calendar(self, start: str = "now", length: float | None = None, where: str = "") -> Calendar:
        """Without `length`, up to the end of the last booking, and at least for a day."""
        first, last = self._window(start, 86400 if length is None else length)
        with self._reading() as ledger:
            hosts = ledger.select(where)
            found, names = ledger.bookings_during(first, None if length is None else last), {h.name for h in hosts}
            shown = [each for each in found if not where or not names.isdisjoint(each.hosts.values())]
            return Calendar(
                start=timestamp(first),
                end=timestamp(max([last, *(each.end for each in shown if length is None)])),
                hosts=_reports(ledger, hosts),
                bookings=[_entry(each) for each in shown],
            )

    async def plan_maintenance(
        self, names: Sequence[str], start: str, length: float, reason: str = ""
    ) -> CalendarEntry:
        """Scheduled bookings move to equal hosts to make way. If one cannot, nothing changes."""
        first, last = self._window(start, length)
        if not names:
            raise InputError("name at least one host")
        with self._writing() as ledger:
            if last <= ledger.now:
                raise InputError(f"that window ended at {local(last)}; give a later one")
            return _entry(
                reassignment.plan_maintenance(ledger, names, first, last, _one_line(reason), self._runtime.owner)
            )

    async def cancel_maintenance(self, window: str) -> CalendarEntry:
        """`window` is its id."""
        with self._writing() as ledger:
            windows = {each.id: each for each in ledger.bookings(state=MAINTENANCE)}
            if window not in windows:
                raise NotFoundError(f"there is no maintenance window {window!r}; {suggest(window, windows)}")
            ledger.drop(window)
            reassignment.refill(ledger)
            return _entry(windows[window])

    async def rules(self) -> RulesReport:
        with self._reading() as ledger:
            owners = {
                owner: LimitsReport(max_length=limits.max_length, max_host_hours=limits.max_host_hours)
                for owner, limits in ledger.owner_limits().items()
            }
            return RulesReport(**ledger.rules.model_dump(), owners=owners)

    async def set_rules(self, changes: Mapping[str, str], owner: str | None = None) -> RulesReport:
        """Values are as people write them, such as `30m`. An empty one restores the default."""
        with self._writing() as ledger:
            rule_changes.change(ledger, changes, owner)
        return await self.rules()

    def _window(self, start: str, length: float) -> tuple[int, int]:
        if not 0 < length <= _LONGEST:
            raise InputError("the length must be more than 0s, and at most 100 years")
        try:
            first = parse_time(start, self._runtime.clouds.clock())
        except ValueError as error:
            raise InputError(str(error)) from None
        return first, first + math.ceil(length)

    def _reading(self) -> AbstractContextManager[Ledger]:
        return ledgers.reading(self._runtime.store.database, self._runtime.clouds.clock())

    def _writing(self, *, dry_run: bool = False) -> AbstractContextManager[Ledger]:
        return ledgers.writing(self._runtime.store.database, self._runtime.clouds.clock(), dry_run=dry_run)


def _one_line(reason: str) -> str:
    if not is_one_line(reason):
        raise InputError("the reason is shown to everybody, so it must be one line of plain text")
    return reason


def _entry(booking: Booking) -> CalendarEntry:
    return CalendarEntry(
        id=booking.id,
        name=booking.holder.name,
        owner=booking.holder.owner,
        status="degraded" if booking.degraded else booking.state,
        start=timestamp(booking.start),
        end=timestamp(booking.end),
        hosts=list(booking.hosts.values()),
        message=booking.degraded or "",
    )


def _reports(ledger: Ledger, hosts: Sequence[PoolHost]) -> list[HostReport]:
    current = ledger.bookings_during(ledger.now - ledger.gap, ledger.now + 1)
    holding = {host: each for each in current if ledger.until(each) > ledger.now for host in each.hosts.values()}
    free_until = ledger.next_starts()
    reports = []
    for host in hosts:
        properties = {key: value for key, value in host.properties.items() if key not in ("name", "provider")}
        until = free_until.get(host.name)
        report = HostReport(name=host.name, status="free", provider=host.provider, properties=properties)
        if booking := holding.get(host.name):
            is_over = booking.end <= ledger.now
            status = MAINTENANCE if booking.state == MAINTENANCE else "cleaning" if is_over else "booked"
            report = dataclasses.replace(report, status=status, holder=booking.holder.name, owner=booking.holder.owner)
            until = ledger.until(booking) if is_over else booking.end
        if host.quarantine:
            report, until = dataclasses.replace(report, status="quarantined", message=host.quarantine), None
        reports.append(dataclasses.replace(report, until=timestamp(until) if until else None))
    return reports
