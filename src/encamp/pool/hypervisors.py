"""Keeps the pool in step with the clouds whose hypervisors it holds."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from encamp.engine.cloud import Cloud
from encamp.errors import NotFoundError
from encamp.pool import host_changes, reassignment
from encamp.pool.ledger import Ledger, reading, writing
from encamp.pool.model import PoolHost, Shape
from encamp.pool.reports import ImportReport
from encamp.provider import Hypervisor
from encamp.records import Site
from encamp.store.store import Store
from encamp.text import counted, suggest

UNHEALTHY = "disabled or down"
# Both are on disk before the cloud is called, so that a kill leaves no bookable host that is open to everybody.
_JOINING = "it has not joined yet; run `encamp pool import` again"
_LEAVING = "it is on its way out; run `encamp pool remove` again"


@runtime_checkable
class Lender(Protocol):
    """What a cloud's "booking" kind can tell beyond the providers' protocol, for instances, addresses and projects."""

    async def sizes(self) -> Mapping[str, Sequence[int]]:
        """The shape of each size that can be counted, by name and by id."""

    async def size_for(self, project: str, name: str) -> Mapping[str, Any]:
        """A size that this project may use and that can be counted, as the cloud describes it. Or SettingError."""

    async def project_id(self, name: str) -> str:
        """Raises SettingError if there is no such project."""

    async def subnet_of(self, network: str, address: str) -> str | None:
        """None if the cloud has no such network, and SettingError if the address cannot be lent there."""


def lender_of(cloud: Cloud) -> Lender | None:
    kind = cloud.kinds.get("booking")
    return kind if isinstance(kind, Lender) else None


async def _sizes_of(cloud: Cloud) -> dict[str, Shape]:
    lender = lender_of(cloud)
    return {name: Shape(*each) for name, each in (await cloud.call(lender.sizes)).items()} if lender else {}


async def enrol(
    store: Store, cloud: Cloud, site: Site, names: Sequence[str], now: float, *, dry_run: bool = False
) -> ImportReport:
    """Adds a cloud's hypervisors to the pool. With no `names`, those are all that run no servers."""
    found = {each.name: each for each in await cloud.call(cloud.provider.hypervisors)}
    for name in names:
        if name not in found:
            raise NotFoundError(f"{site.name} has no hypervisor {name!r}; {suggest(name, found)}")
    report, sizes = ImportReport(added=[], updated=[], unchanged=[]), await _sizes_of(cloud)
    with writing(store.database, now, dry_run=dry_run) as ledger:
        for name in dict.fromkeys(names or sorted(found)):
            known = ledger.hosts.get(name)
            why = _obstacle(found[name], known, site.name)
            if why:
                if names:
                    raise host_changes.InUseError(f"{name} cannot join the pool: {why}. Nothing was changed")
                report.skipped[name] = why
                continue
            host = _as_host(found[name], known, site.name)
            report.note(known, host)
            host_changes.put(ledger, host)
        ledger.put_site(site)
        ledger.put_sizes(site.name, sizes)
    chosen = [*report.added, *report.updated, *report.unchanged]
    if chosen and not dry_run:
        await cloud.call(lambda: cloud.provider.enrol(chosen), changes=True)
        with writing(store.database, now) as ledger:
            host_changes.release(
                ledger, [name for name in chosen if ledger.host(name).quarantine in (_JOINING, _LEAVING)]
            )
            _heal(ledger, site.name, found)
    return report


def _obstacle(hypervisor: Hypervisor, known: PoolHost | None, provider: str) -> str | None:
    if known and known.provider != provider:
        return f"the pool has another host of that name, from {known.provider}"
    if hypervisor.servers and not known:
        return f"it runs {counted(hypervisor.servers, 'server')}; move or delete those first"
    return None


def _as_host(hypervisor: Hypervisor, known: PoolHost | None, provider: str) -> PoolHost:
    host = known or PoolHost(hypervisor.name, {}, _JOINING)
    properties = {**host.properties, **hypervisor.properties, "name": host.name, "provider": provider}
    return dataclasses.replace(host, properties=properties)


async def withdraw(store: Store, clouds: Mapping[str, Cloud], names: Sequence[str], now: float) -> None:
    """Gives those of `names` that are hypervisors back to everybody. They stay in the ledger, but cannot be booked."""
    with reading(store.database, now) as ledger:
        mine = {provider: [name for name in names if ledger.host(name).provider == provider] for provider in clouds}
    for provider, cloud in clouds.items():
        for each in await cloud.call(cloud.provider.hypervisors):
            if each.name in mine[provider] and each.servers:
                raise host_changes.InUseError(
                    f"{each.name} cannot be removed: it runs {counted(each.servers, 'server')}"
                )
    with writing(store.database, now) as ledger:
        for name in names:
            host_changes.check_removable(ledger, name)
            if ledger.host(name).provider in clouds:
                ledger.put_host(dataclasses.replace(ledger.host(name), quarantine=_LEAVING))
    for provider, cloud in clouds.items():
        await cloud.call(functools.partial(cloud.provider.withdraw, mine[provider]), changes=True)


async def heal(store: Store, cloud: Cloud, provider: str, now: float) -> list[str]:
    """Quarantines the pool's hypervisors that their cloud has disabled, and releases those that are back."""
    with reading(store.database, now) as ledger:
        if not any(host.provider == provider and host.is_hypervisor for host in ledger.hosts.values()):
            return []
    found = {each.name: each for each in await cloud.call(cloud.provider.hypervisors)}
    sizes = await _sizes_of(cloud)
    with writing(store.database, now) as ledger:
        ledger.put_sizes(provider, sizes)
        return _heal(ledger, provider, found)


def _heal(ledger: Ledger, provider: str, found: Mapping[str, Hypervisor]) -> list[str]:
    healthy = {name for name, each in found.items() if each.healthy}
    hosts = [host for host in ledger.hosts.values() if host.provider == provider and host.is_hypervisor]
    failed = [host.name for host in hosts if host.name not in healthy and host.quarantine is None]
    back = [host.name for host in hosts if host.name in healthy and (host.quarantine or "").startswith(UNHEALTHY)]
    reassignment.quarantine(ledger, failed, f"{UNHEALTHY} on {provider}")
    if back:
        host_changes.release(ledger, back)
    return [
        *(f"{name} is {UNHEALTHY}, so it is quarantined" for name in failed),
        *(f"{name} is back, and can be booked again" for name in back),
    ]
