"""A whole host as a machine. Its row in `tenancies` is there from before the grant until after the cleaning."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from encamp.pool import reassignment
from encamp.pool.ledger import Ledger
from encamp.provider import (
    Declared,
    Kind,
    Label,
    Machine,
    NoCapacityError,
    Observed,
    PermanentError,
    Phase,
    Query,
    Request,
    Resource,
    TransientError,
)
from encamp.providers.pool.steward import Steward, check_files, route_to
from encamp.store.pool_tables import tenancies

if TYPE_CHECKING:
    from encamp.providers.pool import PoolProvider  # noqa: F401 (named as text below)


class WholeHost(Kind["PoolProvider"]):
    understands = frozenset({"where"})
    booked = idempotent = relabels = True
    timeout = 120.0

    def expand(self, declared: Declared[Machine]) -> Iterable[Resource]:
        # Not the host's name, which can change until the host has been handed over.
        spec = {"booking": declared.entry, "slot": declared.index or 1, "public_key": declared.public_key}
        return [Resource(declared.key, "machine", spec)]

    async def observe(self, query: Query) -> Iterable[Observed]:
        with self.provider.ledger() as ledger:
            return [_observed(row.host, row.data) for row in ledger.connection.execute(tenancies.select())]

    async def create(self, request: Request) -> Observed:
        with self.provider.ledger(writing=True) as ledger:
            if row := ledger.connection.execute(tenancies.select().filter_by(token=request.token)).first():
                return _observed(row.host, row.data)
            name = _booked_host(ledger, request)
            check_files(ledger.host(name), ledger.rules)
            if ledger.tenant(name):
                raise TransientError(f"{name} has not been taken back from its last holder yet", refused=True)
            data = {"labels": dict(request.labels), "phase": Phase.INCOMPLETE}
            ledger.connection.execute(tenancies.insert(), {"host": name, "token": request.token, "data": data})
        return _observed(name, data)

    async def update(self, request: Request, observed: Observed) -> Observed:
        data = {**observed.raw, "labels": dict(request.labels)}
        if observed.phase == Phase.INCOMPLETE and not request.changed:
            try:
                await self._steward(observed.id).hand_over(request.spec["public_key"])
                data.update(phase=Phase.READY, outputs=self._outputs(observed.id))
            except PermanentError as error:
                data.update(phase=Phase.FAILED, message=f"{observed.id} is quarantined: {error}")
                self._quarantine(observed.id, str(error), request.labels[Label.ID])
        with self.provider.ledger(writing=True) as ledger:
            ledger.connection.execute(tenancies.update().filter_by(token=request.token), {"data": data})
        return _observed(observed.id, data)

    async def delete(self, observed: Observed) -> None:
        mine = {"token": observed.labels[Label.TOKEN]}
        with self.provider.ledger() as ledger:
            if not ledger.connection.execute(tenancies.select().filter_by(**mine)).first():
                return
        try:
            await self._steward(observed.id).take_back()
        except PermanentError as error:  # it keeps nobody's environment alive, and nobody gets it until it is mended
            self._quarantine(observed.id, str(error), None)
        with self.provider.ledger(writing=True) as ledger:
            ledger.connection.execute(tenancies.delete().filter_by(**mine))

    def _steward(self, name: str) -> Steward:
        with self.provider.ledger() as ledger:
            return Steward(ledger.host(name), ledger.rules, self.provider.home, self.provider.store.id)

    def _outputs(self, name: str) -> dict[str, Any]:
        with self.provider.ledger() as ledger:
            host = ledger.host(name)
            route = route_to(host, ledger.rules)
        variables = {"encamp_properties": dict(host.properties)}
        return {"address": route.address, "port": route.port, "user": route.user, "vars": variables}

    def _quarantine(self, name: str, reason: str, starting: str | None) -> None:
        """The environment that is `starting` never had the host, so it too gets another."""
        with self.provider.ledger(writing=True) as ledger:
            if ledger.host(name).quarantine is None:
                reassignment.quarantine(ledger, [name], reason)
            for booking in ledger.bookings(environment=starting) if starting else ():
                if name in booking.hosts.values():
                    reassignment.replace_host(ledger, booking, name)


def _booked_host(ledger: Ledger, request: Request) -> str:
    for booking in ledger.bookings(environment=request.labels[Label.ID]):
        if booking.ask.key == request.spec["booking"]:
            name = booking.hosts.get(request.spec["slot"])
            if name and ledger.host(name).quarantine:  # its cleaning failed after this booking had begun
                name = reassignment.replace_host(ledger, booking, name)
            if name:
                return name
            raise NoCapacityError(booking.degraded or "its booking has no host for it")
    raise NoCapacityError("it has no booking")


def _observed(name: str, data: Mapping[str, Any]) -> Observed:
    return Observed(name, Phase(data["phase"]), data["labels"], data.get("outputs"), data.get("message", ""), raw=data)
