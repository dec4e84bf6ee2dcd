"""`environments.pool.Pool`, call for call, through a server."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from urllib.parse import quote

from encamp.client.link import Link
from encamp.client.sending import local_zone
from encamp.pool.reports import Calendar, CalendarEntry, HostReport, ImportReport, RulesReport, Window
from encamp.service.naming import File
from encamp.spec.upload import in_zone
from encamp.threads import aside


class RemotePool:
    def __init__(self, link: Link) -> None:
        self._link, self._ask = link, link.ask
        self.file: File = None  # passed over: the providers are the server's

    async def hosts(self, where: str = "") -> list[HostReport]:
        return await aside(lambda: list(self._link.items(HostReport, "/pool/hosts", where=where)))

    async def add(self, name: str, properties: Mapping[str, str]) -> HostReport:
        return await self._ask(HostReport, "POST", "/pool/hosts", {"name": name, "properties": dict(properties)})

    async def import_hosts(self, hosts: Mapping[str, Mapping[str, str]], dry_run: bool = False) -> ImportReport:
        body = {"hosts": {name: dict(properties) for name, properties in hosts.items()}, "dry_run": dry_run}
        return await self._ask(ImportReport, "POST", "/pool/imports", body)

    async def import_hypervisors(self, provider: str, names: Sequence[str] = (), dry_run: bool = False) -> ImportReport:
        body = {"provider": provider, "names": list(names), "dry_run": dry_run}
        return await self._ask(ImportReport, "POST", "/pool/hypervisors", body)

    async def change(
        self, name: str, properties: Mapping[str, str], quarantine: str | None = None, release: bool = False
    ) -> HostReport:
        body = {"properties": dict(properties), "quarantine": quarantine, "release": release}
        return await self._ask(HostReport, "PATCH", f"/pool/hosts/{quote(name, safe='')}", body)

    async def remove(self, names: Sequence[str]) -> list[str]:
        return await self._ask(list[str], "POST", "/pool/removals", {"names": list(names)})

    async def heal(self) -> list[str]:
        return await self._ask(list[str], "POST", "/pool/healing")

    async def when(
        self, count: int, length: float, where: str = "", after: str = "now", provider: str | None = None
    ) -> Window:
        query = {"count": count, "length": length, "where": where, "after": in_zone(after, local_zone())}
        return await self._ask(Window, "GET", "/pool/when", provider=provider, **query)

    async def calendar(self, start: str = "now", length: float | None = None, where: str = "") -> Calendar:
        start = in_zone(start, local_zone())
        return await self._ask(Calendar, "GET", "/pool/calendar", start=start, length=length, where=where)

    async def plan_maintenance(
        self, names: Sequence[str], start: str, length: float, reason: str = ""
    ) -> CalendarEntry:
        body = {"names": list(names), "start": in_zone(start, local_zone()), "length": length, "reason": reason}
        return await self._ask(CalendarEntry, "POST", "/pool/maintenance", body)

    async def cancel_maintenance(self, window: str) -> CalendarEntry:
        return await self._ask(CalendarEntry, "DELETE", f"/pool/maintenance/{quote(window, safe='')}")

    async def rules(self) -> RulesReport:
        return await self._ask(RulesReport, "GET", "/pool/rules")

    async def set_rules(self, changes: Mapping[str, str], owner: str | None = None) -> RulesReport:
        return await self._ask(RulesReport, "PATCH", "/pool/rules", {"changes": dict(changes), "owner": owner})
