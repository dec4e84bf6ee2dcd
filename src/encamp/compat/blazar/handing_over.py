"""A lease whose owner has a project is an environment of nothing but `bookings`.

The server starts and ends it as it does any other, so the engine makes and removes all that the project gets.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from encamp.compat.blazar import leases, reservations
from encamp.compat.blazar.leases import Lease, Progress
from encamp.compat.blazar.protocol import RefusalError
from encamp.errors import EncampError, InputError, SettingError
from encamp.model import new_id
from encamp.pool import hypervisors
from encamp.pool.ledger import Ledger
from encamp.pool.model import SCHEDULED, Ask
from encamp.records import EnvironmentRecord, Site
from encamp.server import bodies
from encamp.server.server import SERVER, Server, log_warning
from encamp.service.command import Command, Stage
from encamp.service.commands.down import Down
from encamp.service.commands.power import Start
from encamp.service.desired import Desired
from encamp.service.executor import Change
from encamp.service.overrides import Overrides
from encamp.service.report import Status
from encamp.spec import references
from encamp.spec.bundle import Bundle
from encamp.spec.manifest import Manifest
from encamp.spec.shelves import UPLOADED
from encamp.store.queue import QueuedOperation
from encamp.text import timestamp

Note = Callable[[Ledger], None]
"""Writes the audit trail's entry, in the transaction that stores the lease."""

_STATUSES = {
    SCHEDULED: "PENDING",
    "creating": "STARTING",
    "updating": "UPDATING",
    "ready": "ACTIVE",
    "deleting": "TERMINATING",
}
_SECONDS_TO_WAIT = 30.0  # for a start or a change that is under way


def follow(server: Server, lease: Lease) -> Progress:
    """Says how a lease stands. It takes its environment's times, which `encamp extend` and the rest can change too."""
    now = int(server.clock())
    if not lease.project:
        return leases.by_the_clock(lease, now)
    environment = server.store.environment(lease.owner, lease.environment)
    if environment and environment.id != lease.environment_id:
        environment = None
    if environment is None or environment.status == "down":
        end = min(lease.end, int(environment.updated) if environment else now)
        lease.move(min(lease.start, end), end)
        return Progress("TERMINATED")
    lease.move(int(environment.starts or lease.start), int(environment.expires or lease.end))
    status = _STATUSES.get(environment.status, "ERROR")
    if status != "ERROR" and lease.end <= now:
        status = "TERMINATING"
    elif status == "ACTIVE" and server.queue.next_for(lease.owner, lease.environment):
        status = "UPDATING"
    made = (each for each in server.store.records(environment.id).values() if each.kind == "booking")
    return Progress(status, environment.message, {reservations.id_in(r.key): int(r.id) for r in made if r.id})


async def create(server: Server, lease: Lease, note: Note) -> None:
    site, stem = _site(server, lease), re.sub(r"[^A-Za-z0-9]+", "-", lease.name)[:40].strip("-")
    cloud, lease.environment = server.clouds.at(site), f"{stem or 'lease'}-{lease.id[:8]}"
    await hypervisors.heal(server.store, cloud, site.name, server.clock())
    for key, each in lease.wanted.items():
        if isinstance(each, reservations.OfFlavor):
            lease.reservations[key]["source"] = await _flavor(server, site, str(lease.project), each.flavor_id)
    try:
        await _execute(server, lease, _Hold(server, lambda: lease, note))
    except EncampError:
        if server.store.environment(lease.owner, lease.environment) is None:
            server.usage.settle(lease.owner, lease.environment, None)
        raise


async def update(server: Server, lease: Lease, changed: Callable[[], Lease], note: Note, *, rebooks: bool) -> None:
    """Changes a lease. `changed` reads the lease anew and changes it. It is called once nothing else can."""
    await _execute(server, lease, _Hold(server, changed, note, rebooks))


async def end(server: Server, lease: Lease) -> None:
    await _execute(server, lease, _End())


async def _execute(server: Server, lease: Lease, command: Command[Status]) -> None:
    service = server.service(
        lease.owner, log_warning, server.quota(lease.owner, lease.environment, reserves=True).admit
    )
    service.lock_timeout = _SECONDS_TO_WAIT
    await service.execute(lease.environment, command)


async def _flavor(server: Server, site: Site, project: str, name: str) -> dict[str, Any]:
    cloud = server.clouds.at(site)
    lender = hypervisors.lender_of(cloud)
    assert lender, "it has told the project's id"
    try:
        return dict(await cloud.call(lambda: lender.size_for(project, name)))
    except SettingError as error:
        raise InputError(f"flavor_id: {error}") from None


def _site(server: Server, lease: Lease) -> Site:
    site = server.offer.sites.get(str(lease.provider))
    if site is None:
        raise RefusalError(409, f"{lease.owner}'s project is on {lease.provider}, which this server does not offer")
    return site


def _manifest(server: Server, lease: Lease) -> Manifest:
    """The project is among the provider's options, which no caller's file can set."""
    site = _site(server, lease)
    site = dataclasses.replace(site, options={**site.options, "guest_project": lease.project})
    document = {
        "on_failure": "keep",  # as ERROR, from which an update tries again
        "providers": {site.name: {"type": site.type}},
        "bookings": {ask.key: references.escaped(_entry(ask)) for ask in lease.asks},
    }
    return Manifest(document, Bundle(UPLOADED), list(server.offer.secrets), {site.name: site})


def _entry(ask: Ask) -> dict[str, Any]:
    size: dict[str, Any] = {"size": ask.size}
    if ask.shape:
        cpus, memory, disk = ask.shape
        size = {"cpus": cpus, "memory": f"{memory}MiB", "disk": disk and f"{disk}GiB"}
    count = {"min": ask.least, "max": ask.most}
    entry = {"count": count, "where": ask.where, "affinity": ask.affinity, "floating_network": ask.network, **size}
    return {"provider": ask.provider, **{key: value for key, value in entry.items() if value}}


@dataclass(frozen=True)
class _Hold(Command[Status]):
    """Stores a lease, its environment and its bookings in one transaction. It calls no cloud."""

    server: Server
    wanted: Callable[[], Lease]
    note: Note
    rebooks: bool = True

    action = "lease"
    touches = Stage.ABSENT | Stage.LIVE | Stage.OVERDUE

    async def perform(self, change: Change) -> Status:
        context, environment, lease = change.context, change.environment, self.wanted()
        if lease.environment_id not in (None, environment.id):
            raise InputError("the lease has just ended")
        lease.environment_id = environment.id
        # One that ends now keeps its hosts until they have been taken back.
        rebooks = self.rebooks and lease.end > context.clock()
        desired = Desired(context, _manifest(self.server, lease), Overrides({}))
        desired.store_manifest()
        if environment.status == "new":
            environment.status, environment.named = SCHEDULED, True
        _take_times(environment, lease)
        if environment.status != SCHEDULED and rebooks:
            self._apply_later(environment)

        def store(connection: sa.Connection) -> None:
            ledger = Ledger(connection, context.clock())
            if rebooks:
                leases.book(ledger, lease, list(desired.blueprint.asks.values()))
            leases.store(ledger, lease)
            self.note(ledger)

        self.server.store.claim(environment, store)
        context.take_over()
        change.say("booked", f"as the lease {lease.id}, from {timestamp(lease.start)} to {timestamp(lease.end)}")
        return change.status()

    def _apply_later(self, environment: EnvironmentRecord) -> None:
        """Queued first, so that no kill leaves the cloud behind the ledger. It waits for this command's lock."""
        queued = QueuedOperation(
            new_id(16), environment.owner, environment.name, Start.action, SERVER, self.server.clock()
        )
        body = bodies.BODIES[Start.action].model_validate({"action": Start.action}).model_dump_json().encode()
        self.server.queue.add(queued, body, lambda connection, waiting: None)


def _take_times(environment: EnvironmentRecord, lease: Lease) -> None:
    environment.starts, environment.expires = lease.start, lease.end
    environment.lease = {"start": timestamp(lease.start), "length": lease.end - lease.start, "warn": None}
    # As for a lease that was booked ahead, a start that is cut short is then due again.
    environment.created = min(environment.created, lease.start - 1)


class _End(Down):
    """Brings the end forward first, so that the server finishes this if it is cut short."""

    async def perform(self, change: Change) -> Status:
        environment = change.environment
        if environment.expires is not None:
            environment.expires = min(environment.expires, change.context.clock())
        return await super().perform(change)
