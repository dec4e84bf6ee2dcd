"""The pool's hosts, their properties and their allocations, in Blazar's shapes."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa

from encamp.compat.blazar import addresses, leases, protocol
from encamp.errors import NotFoundError
from encamp.pool.ledger import Ledger
from encamp.pool.model import PoolHost
from encamp.store.pool_tables import hosts
from encamp.text import digest

_NUMBERS = ("vcpus", "memory_mb", "local_gb", "hypervisor_version")
_TEXTS = ("hypervisor_type", "cpu_info", "availability_zone", "service_name")
_BUILT_IN = (*_NUMBERS, *_TEXTS, "name", "provider")
_PRIVATE = "blazar-private"

FIXED = ("id", "hypervisor_hostname", "reservable", "status", "trust_id", "created_at", "updated_at")
"""What a reply says of a host that is no property."""


def id_of(name: str) -> str:
    """A host's id, made from its name. It is all digits, or the client would take it for a name."""
    return str(int(digest(name)[:13], 16))


def every(ledger: Ledger) -> list[PoolHost]:
    return [host for host in ledger.hosts.values() if not host.network]


def get(ledger: Ledger, host_id: str) -> PoolHost:
    for host in every(ledger):
        if id_of(host.name) == host_id:
            return host
    raise NotFoundError(f"Object with {{'host_id': {host_id!r:.80}}} not found")


def shown(ledger: Ledger, chosen: Iterable[PoolHost]) -> list[dict[str, Any]]:
    rows = ledger.connection.execute(sa.select(hosts.c.name, hosts.c.created, hosts.c.updated))
    times = {row.name: (row.created, row.updated) for row in rows}
    return [
        (addresses.fields if host.network else _fields)(host) | protocol.stamps(*times[host.name]) for host in chosen
    ]


def _fields(host: PoolHost) -> dict[str, Any]:
    properties = host.properties
    numbers = {name: properties.get(name, "0") for name in _NUMBERS}
    return {
        **{name: value for name, value in properties.items() if name not in _BUILT_IN},
        **{name: int(text) if text.isascii() and text.isdigit() else text for name, text in numbers.items()},
        **{name: properties.get(name, host.name if name == "service_name" else "") for name in _TEXTS},
        "id": id_of(host.name),
        "hypervisor_hostname": host.name,
        "reservable": host.quarantine is None,
        "status": None,
        "trust_id": "",
    }


def allocations(
    ledger: Ledger, names: Iterable[str], filters: Mapping[str, str], owner: str | None = None
) -> list[dict[str, Any]]:
    """Each host's bookings that have not ended. With `owner`, those of others show only their times."""
    found: dict[str, list[dict[str, Any]]] = {name: [] for name in names}
    lease_ids = leases.lease_ids(ledger)
    for booking in ledger.bookings_during(ledger.now):
        entry = leases.allocation(booking, lease_ids.get(booking.id))
        if owner not in (None, booking.holder.owner):
            entry.update(id="", lease_id="")
        ids = {"lease_id": entry["lease_id"], "reservation_id": entry["id"]}
        if all(filters.get(key, value) == value for key, value in ids.items()):
            for name in found.keys() & booking.hosts.values():
                found[name].append(entry)
    return [{"resource_id": id_of(name), "reservations": entries} for name, entries in found.items()]


def _values(ledger: Ledger) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for host in every(ledger):
        for name in host.properties.keys() - _BUILT_IN:
            found.setdefault(name, set()).add(host.properties[name])
    return found


def properties(ledger: Ledger, *, detail: bool, private_too: bool) -> list[dict[str, Any]]:
    private = ledger.setting(_PRIVATE) or []
    return [
        {"property": name, **({"private": name in private, "values": sorted(values)} if detail else {})}
        for name, values in sorted(_values(ledger).items())
        if private_too or name not in private
    ]


def set_private(ledger: Ledger, name: str, is_private: bool) -> dict[str, Any]:
    """Hides a property from the list of properties, or shows it. As in Blazar, a lease can still ask for it."""
    name = name.lower()
    if name not in _values(ledger):
        raise NotFoundError(f"No resource property {name!r:.80} of resource type {protocol.HOSTS}")
    others = [each for each in ledger.setting(_PRIVATE) or [] if each != name]
    ledger.put_setting(_PRIVATE, [*others, name] if is_private else others)
    made_up = str(uuid.uuid5(uuid.NAMESPACE_URL, name))
    shown = {"id": made_up, "property_name": name, "resource_type": protocol.HOSTS, "private": is_private}
    return {**shown, **protocol.stamps(None, ledger.now)}
