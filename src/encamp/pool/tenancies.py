"""Who has which whole host now. This is the cloud that the `pool` provider calls."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from encamp.errors import NoCapacityError, PermanentError, TransientError
from encamp.model import Label, Phase
from encamp.pool import ledger as ledgers
from encamp.pool import reassignment
from encamp.pool.handover import Handover, check_files, route_to
from encamp.pool.ledger import Ledger
from encamp.store.database import UnavailableError
from encamp.store.pool_tables import tenancies
from encamp.store.store import Store


@dataclass(frozen=True)
class Tenancy:
    """An environment's hold on a host, from before its key is granted until after the host is cleaned."""

    host: str
    labels: Mapping[str, str]
    phase: Phase = Phase.INCOMPLETE
    outputs: Mapping[str, Any] | None = None
    message: str = ""


class Tenancies:
    """The tenancies of the state folder that `scratch` is in."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch

    @cached_property
    def _store(self) -> Store:
        return Store(self._scratch.parent)

    def close(self) -> None:
        if "_store" in vars(self):
            self._store.close()

    def count_hosts(self) -> int:
        with self._ledger() as ledger:
            return len(ledger.hosts)

    def find(self, **equal: str) -> list[Tenancy]:
        with self._ledger() as ledger:
            return _select(ledger, **equal)

    def claim(self, labels: Mapping[str, str], booking_key: str, slot: int) -> Tenancy:
        """Takes the host in one slot of the environment's booking. The same token gives the same tenancy again."""
        with self._ledger(writing=True) as ledger:
            earlier = _select(ledger, token=labels[Label.TOKEN])
            if earlier:
                return earlier[0]
            name = _booked_host(ledger, labels[Label.ID], booking_key, slot)
            check_files(ledger.host(name), ledger.rules)
            if ledger.tenant(name):
                raise TransientError(f"{name} has not been taken back from its last holder yet", refused=True)
            tenancy = Tenancy(name, dict(labels))
            ledger.connection.execute(tenancies.insert(), {"token": labels[Label.TOKEN], **_columns(tenancy)})
            return tenancy

    def save(self, tenancy: Tenancy) -> Tenancy:
        with self._ledger(writing=True) as ledger:
            change = tenancies.update().filter_by(token=tenancy.labels[Label.TOKEN])
            ledger.connection.execute(change, _columns(tenancy))
        return tenancy

    async def hand_over(self, tenancy: Tenancy, public_key: str) -> Tenancy:
        """Lets the key in and prepares the host. One that fails is quarantined, and its booking gets another."""
        try:
            await self._handover(tenancy.host).hand_over(public_key)
        except PermanentError as error:
            self._quarantine(tenancy.host, str(error), replace_for=tenancy.labels[Label.ID])
            return self.save(replace(tenancy, phase=Phase.FAILED, message=f"{tenancy.host} is quarantined: {error}"))
        with self._ledger() as ledger:
            host = ledger.host(tenancy.host)
            route = route_to(host, ledger.rules)
        variables = {"encamp_properties": dict(host.properties)}
        outputs = {"address": route.address, "port": route.port, "user": route.user, "vars": variables}
        return self.save(replace(tenancy, phase=Phase.READY, outputs=outputs))

    async def take_back(self, token: str) -> None:
        """Revokes the key and cleans the host. One that fails is quarantined, so it keeps no environment alive."""
        held = self.find(token=token)
        if not held:
            return
        try:
            await self._handover(held[0].host).take_back()
        except PermanentError as error:
            self._quarantine(held[0].host, str(error))
        with self._ledger(writing=True) as ledger:
            ledger.connection.execute(tenancies.delete().filter_by(token=token))

    def _handover(self, name: str) -> Handover:
        with self._ledger() as ledger:
            return Handover(ledger.host(name), ledger.rules, self._scratch, self._store.id)

    def _quarantine(self, name: str, reason: str, replace_for: str | None = None) -> None:
        """Takes a host out of use. `replace_for` is the id of an environment that has begun, but never had it."""
        with self._ledger(writing=True) as ledger:
            if ledger.host(name).quarantine is None:
                reassignment.quarantine(ledger, [name], reason)
            if replace_for:
                for booking in ledger.bookings(environment=replace_for):
                    if name in booking.hosts.values():
                        reassignment.replace_host(ledger, booking, name)

    @contextmanager
    def _ledger(self, *, writing: bool = False) -> Iterator[Ledger]:
        transaction = ledgers.writing if writing else ledgers.reading
        try:
            with transaction(self._store.database, time.time()) as ledger:
                yield ledger
        except UnavailableError as error:
            raise TransientError(str(error)) from error


def _select(ledger: Ledger, **equal: str) -> list[Tenancy]:
    rows = ledger.connection.execute(tenancies.select().filter_by(**equal))
    return [Tenancy(row.host, **{**row.data, "phase": Phase(row.data["phase"])}) for row in rows]


def _columns(tenancy: Tenancy) -> dict[str, Any]:
    data = asdict(tenancy)
    return {"host": data.pop("host"), "data": data}


def _booked_host(ledger: Ledger, environment_id: str, booking_key: str, slot: int) -> str:
    for booking in ledger.bookings(environment=environment_id):
        if booking.ask.key == booking_key:
            name = booking.hosts.get(slot)
            if name and ledger.host(name).quarantine:  # its cleaning failed after this booking had begun
                name = reassignment.replace_host(ledger, booking, name)
            if name:
                return name
            raise NoCapacityError(booking.degraded or "its booking has no host for it")
    raise NoCapacityError("it has no booking")
