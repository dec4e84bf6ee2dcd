"""The commands that change the pool."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from encamp.errors import InputError, NotFoundError, Problem, SettingError
from encamp.pool import host_changes, hypervisors, reassignment, rule_changes
from encamp.pool.command import PoolChange
from encamp.pool.model import MAINTENANCE
from encamp.pool.queries import GetRules, report_hosts
from encamp.pool.reports import CalendarEntry, HostReport, ImportReport, RulesReport
from encamp.service.command import Seconds, Several, Words
from encamp.service.providers import Directory
from encamp.text import is_one_line, suggest
from encamp.times import local

if TYPE_CHECKING:
    from encamp.pool.local import LocalPool

Pairs = dict[Words, Words]


@dataclass(frozen=True)
class AddHost(PoolChange[HostReport]):
    """Adds a whole host."""

    route, status = ("POST", "/pool/hosts"), 201
    action, subject = "add", "name"
    name: Words
    properties: Pairs = field(default_factory=dict)

    async def perform(self, pool: LocalPool) -> HostReport:
        name = self.name
        with pool.writing() as ledger:
            if name in ledger.hosts:
                raise InputError(f"the pool has {name} already; `encamp pool set {name} KEY=VALUE` changes it")
            host_changes.put(ledger, host_changes.changed(ledger, name, self.properties))
            reassignment.refill(ledger)
            return report_hosts(ledger, [ledger.host(name)])[0]


@dataclass(frozen=True)
class ChangeHost(PoolChange[HostReport]):
    """Changes a host. An empty value takes a property away. `quarantine` is a reason to take the host out of use."""

    route = "PATCH", "/pool/hosts/{host}"
    action, subject = "set", "host"
    host: Words
    properties: Pairs = field(default_factory=dict)
    quarantine: Words | None = None
    release: bool = False

    async def perform(self, pool: LocalPool) -> HostReport:
        with pool.writing() as ledger:
            name = ledger.host(self.host).name
            host_changes.put(ledger, host_changes.changed(ledger, name, self.properties))
            if self.quarantine:
                reassignment.quarantine(ledger, [name], _one_line(self.quarantine))
            host_changes.release(ledger, [name] if self.release else [])
            return report_hosts(ledger, [ledger.host(name)])[0]


@dataclass(frozen=True)
class RemoveHosts(PoolChange[list[str]]):
    """Removes all of these hosts, or none. A hypervisor is given back to everybody."""

    route = "POST", "/pool/removals"
    action, subject = "remove", "names"
    names: Several

    async def perform(self, pool: LocalPool) -> list[str]:
        runtime, names = pool.runtime, list(dict.fromkeys(self.names))
        with pool.reading() as ledger:
            for name in names:
                host_changes.check_removable(ledger, name)
            providers = {ledger.host(name).provider for name in names}
            clouds = {name: runtime.clouds.at(site) for name, site in ledger.sites().items() if name in providers}
        if clouds:
            await hypervisors.withdraw(runtime.store, clouds, names, runtime.clouds.clock())
        with pool.writing() as ledger:
            for name in names:
                host_changes.remove(ledger, name)
        return names


@dataclass(frozen=True)
class ImportHosts(PoolChange[ImportReport]):
    """Adds or updates all of these hosts, or none. A known host keeps the properties that are not named."""

    route = "POST", "/pool/imports"
    action, subject = "import", "hosts"
    hosts: dict[Words, Pairs]
    dry_run: bool = False

    async def perform(self, pool: LocalPool) -> ImportReport:
        report, problems = ImportReport(added=[], updated=[], unchanged=[]), list[Problem]()
        with pool.writing(dry_run=self.dry_run) as ledger:
            for name, properties in self.hosts.items():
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


@dataclass(frozen=True)
class ImportHypervisors(PoolChange[ImportReport]):
    """Keeps a cloud's hypervisors for bookings: those named, or all that run no servers."""

    route = "POST", "/pool/hypervisors"
    action, subject = "import", "provider"
    provider: Words
    names: Several = field(default_factory=list)
    dry_run: bool = False
    file: str | None = None  # where to look for the provider, beside the user's configuration

    async def perform(self, pool: LocalPool) -> ImportReport:
        store, clouds = pool.runtime.store, pool.runtime.clouds
        site = Directory(pool.runtime, self.file).sites(self.provider)[0]
        if "booking" not in clouds.at(site).kinds:
            raise InputError(f"{self.provider} has no hypervisors to book; name an OpenStack provider")
        return await hypervisors.enrol(store, clouds.at(site), site, self.names, clouds.clock(), dry_run=self.dry_run)


@dataclass(frozen=True)
class Heal(PoolChange[list[str]]):
    """Asks each cloud how its hypervisors are, as the server does by itself."""

    route = "POST", "/pool/healing"
    action = "heal"

    async def perform(self, pool: LocalPool) -> list[str]:
        return await pool.heal()


@dataclass(frozen=True)
class PlanMaintenance(PoolChange[CalendarEntry]):
    """Blocks hosts for a window. Scheduled bookings move to equal hosts; if one cannot, nothing changes."""

    route, status = ("POST", "/pool/maintenance"), 201
    action, subject = "maintenance", "names"
    names: Several
    start: Words
    length: Seconds
    reason: Words = ""

    async def perform(self, pool: LocalPool) -> CalendarEntry:
        start, end = pool.window(self.start, self.length)
        if not self.names:
            raise InputError("name at least one host")
        with pool.writing() as ledger:
            if end <= ledger.now:
                raise InputError(f"that window ended at {local(end)}; give a later one")
            reason, owner = _one_line(self.reason), pool.runtime.owner
            return CalendarEntry.of(reassignment.plan_maintenance(ledger, self.names, start, end, reason, owner))


@dataclass(frozen=True)
class CancelMaintenance(PoolChange[CalendarEntry]):
    """Ends or calls off the maintenance window with this id."""

    route = "DELETE", "/pool/maintenance/{window}"
    action, subject = "maintenance.cancel", "window"
    window: Annotated[str, Field(pattern=r"^[A-Za-z0-9-]{1,64}$")]

    async def perform(self, pool: LocalPool) -> CalendarEntry:
        with pool.writing() as ledger:
            windows = {each.id: each for each in ledger.bookings(state=MAINTENANCE)}
            if self.window not in windows:
                raise NotFoundError(f"there is no maintenance window {self.window!r}; {suggest(self.window, windows)}")
            ledger.drop(self.window)
            reassignment.refill(ledger)
            return CalendarEntry.of(windows[self.window])


@dataclass(frozen=True)
class ChangeRules(PoolChange[RulesReport]):
    """Sets the pool's rules, or one owner's limits.

    Values are as people write them, such as `30m`, and an empty one restores the default. Paths are the server's.
    """

    route = "PATCH", "/pool/rules"
    action, subject = "rules", "changes"
    changes: Pairs
    owner: Words | None = None

    async def perform(self, pool: LocalPool) -> RulesReport:
        changes = dict(self.changes)
        for name, value in self.changes.items():
            if name.lower() == "project" and value and self.owner is not None:
                changes[name] = await _project(pool, value)
        with pool.writing() as ledger:
            rule_changes.change(ledger, changes, self.owner)
        return await GetRules().perform(pool)


async def _project(pool: LocalPool, written: str) -> str:
    """Turns `[PROVIDER/]PROJECT` into the provider's name and the project's id, since names change."""
    with pool.reading() as ledger:
        sites = ledger.sites()
    provider, slash, name = written.partition("/")
    if not slash:
        if len(sites) != 1:
            raise InputError(
                f"project: say which provider it is on, as in project={min(sites, default='lab')}/{written}"
            )
        provider, name = next(iter(sites)), written
    cloud = pool.runtime.clouds.at(sites.get(provider) or Directory(pool.runtime, None).sites(provider)[0])
    lender = hypervisors.lender_of(cloud)
    if lender is None:
        raise InputError(f"project: {provider} has no projects; name an OpenStack provider")
    try:
        return f"{provider}/{await cloud.call(lambda: lender.project_id(name))}"
    except SettingError as error:
        raise InputError(f"project: {error}") from None


def _one_line(reason: str) -> str:
    if not is_one_line(reason):
        raise InputError("the reason is shown to everybody, so it must be one line of plain text")
    return reason
