"""The pool and its bookings. A booking is made by bringing up an environment that has a `lease`."""

from __future__ import annotations

import dataclasses
from collections.abc import Awaitable, Callable
from typing import Annotated, TypeVar

from fastapi import Path, Query
from pydantic import Field

from encamp.pool.api import Pool
from encamp.pool.model import MAINTENANCE
from encamp.pool.reports import Calendar, CalendarEntry, HostReport, ImportReport, RulesReport, Window
from encamp.server import bodies
from encamp.server.caller import Caller
from encamp.server.routes.common import CurrentCaller, Id, Limit, Number, api_router, page_of
from encamp.server.routes.housekeeping import check_offered
from encamp.service import wire

router = api_router("pool")

T = TypeVar("T")
Words = Annotated[bodies.Words, Query()]
HostName = Annotated[bodies.Words, Path()]
Properties = dict[bodies.Words, bodies.Words]


class NewHost(bodies.Body):
    name: bodies.Words
    properties: Properties = Field(default_factory=dict)


class HostChange(bodies.Body):
    """An empty value takes a property away. `quarantine` is a reason to take the host out of use."""

    properties: Properties = Field(default_factory=dict)
    quarantine: bodies.Words | None = None
    release: bool = False


class HostImport(bodies.Body):
    hosts: dict[bodies.Words, Properties]
    dry_run: bool = False


class HypervisorImport(bodies.Body):
    provider: bodies.Words
    names: bodies.Several = Field(default_factory=list)
    dry_run: bool = False


class HostNames(bodies.Body):
    names: bodies.Several


class Maintenance(HostNames):
    start: bodies.Words
    length: bodies.Seconds
    reason: bodies.Words = ""


class RulesChange(bodies.Body):
    """Values are as people write them, such as `30m`. An empty one restores the default."""

    changes: Properties
    owner: bodies.Words | None = None


def visible_host(caller: Caller, host: HostReport) -> HostReport:
    """Everybody sees that a host is taken. By whom and for what is its holder's business."""
    if caller.identity.admin or host.owner in (None, caller.owner) or host.status == MAINTENANCE:
        return host
    return dataclasses.replace(host, holder="", owner="")


def visible_calendar(caller: Caller, calendar: Calendar) -> Calendar:
    def visible(entry: CalendarEntry) -> CalendarEntry:
        if caller.identity.admin or entry.owner == caller.owner or entry.status == MAINTENANCE:
            return entry
        return dataclasses.replace(entry, id="", name="", owner="", message="")

    hosts = [visible_host(caller, host) for host in calendar.hosts]
    return dataclasses.replace(calendar, hosts=hosts, bookings=list(map(visible, calendar.bookings)))


async def _change(caller: Caller, action: str, subject: str, work: Callable[[Pool], Awaitable[T]]) -> T:
    caller.require_admin("change the pool")
    result = await work(caller.service.pool)
    caller.note(f"pool.{action}", subject[:1000])
    return result


@router.get("/pool/hosts")
async def list_hosts(
    caller: CurrentCaller, where: Words = "", cursor: Number = None, limit: Limit = 100
) -> wire.Page[HostReport]:
    return page_of([visible_host(caller, host) for host in await caller.service.pool.hosts(where)], cursor, limit)


@router.get("/pool/when")
async def find_window(
    caller: CurrentCaller,
    length: Annotated[bodies.Seconds, Query()],
    count: Annotated[int, Query(ge=1, le=1_000_000)] = 1,
    where: Words = "",
    after: Words = "now",
    provider: Annotated[bodies.Words | None, Query()] = None,
) -> Window:
    """The earliest window that fits."""
    return await caller.service.pool.when(count, length, where, after, provider)


@router.get("/pool/calendar")
async def get_calendar(
    caller: CurrentCaller,
    start: Words = "now",
    length: Annotated[bodies.Seconds | None, Query()] = None,
    where: Words = "",
) -> Calendar:
    """Other owners' bookings show only their hosts and times."""
    return visible_calendar(caller, await caller.service.pool.calendar(start, length, where))


@router.get("/bookings")
async def list_bookings(caller: CurrentCaller, cursor: Number = None, limit: Limit = 100) -> wire.Page[CalendarEntry]:
    """Your own that have not ended."""
    booked = (await caller.service.pool.calendar()).bookings
    return page_of(
        [each for each in booked if each.owner == caller.owner and each.status != MAINTENANCE], cursor, limit
    )


@router.get("/pool/rules")
async def get_rules(caller: CurrentCaller) -> RulesReport:
    rules = await caller.service.pool.rules()
    if caller.identity.admin:
        return rules
    own = {owner: limits for owner, limits in rules.owners.items() if owner == caller.owner}
    return dataclasses.replace(rules, prepare=None, clean=None, key=None, owners=own)


@router.patch("/pool/rules")
async def change_rules(caller: CurrentCaller, body: RulesChange) -> RulesReport:
    """This and all that follow are for administrators. Paths are the server's."""
    return await _change(caller, "rules", " ".join(body.changes), lambda pool: pool.set_rules(body.changes, body.owner))


@router.post("/pool/hosts", status_code=201)
async def add_host(caller: CurrentCaller, body: NewHost) -> HostReport:
    return await _change(caller, "add", body.name, lambda pool: pool.add(body.name, body.properties))


@router.patch("/pool/hosts/{host}")
async def change_host(caller: CurrentCaller, host: HostName, body: HostChange) -> HostReport:
    return await _change(
        caller, "set", host, lambda pool: pool.change(host, body.properties, body.quarantine, body.release)
    )


@router.post("/pool/removals")
async def remove_hosts(caller: CurrentCaller, body: HostNames) -> list[str]:
    """All of them, or none."""
    return await _change(caller, "remove", " ".join(body.names), lambda pool: pool.remove(body.names))


@router.post("/pool/imports")
async def import_hosts(caller: CurrentCaller, body: HostImport) -> ImportReport:
    return await _change(
        caller, "import", " ".join(body.hosts), lambda pool: pool.import_hosts(body.hosts, body.dry_run)
    )


@router.post("/pool/hypervisors")
async def import_hypervisors(caller: CurrentCaller, body: HypervisorImport) -> ImportReport:
    check_offered(caller, body.provider)
    return await _change(
        caller, "import", body.provider, lambda pool: pool.import_hypervisors(body.provider, body.names, body.dry_run)
    )


@router.post("/pool/healing")
async def heal(caller: CurrentCaller) -> list[str]:
    """Asks each cloud how its hypervisors are, as the server does by itself."""
    return await _change(caller, "heal", "", Pool.heal)


@router.post("/pool/maintenance", status_code=201)
async def plan_maintenance(caller: CurrentCaller, body: Maintenance) -> CalendarEntry:
    window = (body.names, body.start, body.length, body.reason)
    return await _change(caller, "maintenance", " ".join(body.names), lambda pool: pool.plan_maintenance(*window))


@router.delete("/pool/maintenance/{window}")
async def cancel_maintenance(caller: CurrentCaller, window: Id) -> CalendarEntry:
    return await _change(caller, "maintenance.cancel", window, lambda pool: pool.cancel_maintenance(window))
