"""Puts an environment's status together from its records and, when asked, from the cloud."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Mapping, Sequence

from encamp.clusters import records as clusters
from encamp.engine.context import Context
from encamp.engine.expiry import end_in
from encamp.engine.making import note
from encamp.engine.readiness import facts_of
from encamp.engine.sighting import Sighting, survey_all
from encamp.engine.sweeping import Found
from encamp.errors import ProviderError
from encamp.faults.partitions import in_force
from encamp.images.usage import users_of
from encamp.model import Host, Label, Phase
from encamp.pool.ledger import Ledger
from encamp.pool.model import SCHEDULED, Booking
from encamp.records import MARKER, EnvironmentRecord, Record, RecordState, name_of
from encamp.service.access import Access, natural
from encamp.service.hosts import write_files
from encamp.service.report import BookingStatus, ImageStatus, MachineStatus, ResourceStatus, SnapshotStatus, Status
from encamp.service.workspace import UnwrittenWorkspace, Workspace
from encamp.snapshots.shape import misfits
from encamp.text import listed, timestamp

_UNDER_WAY = ("new", "creating", "updating", "aborting", "saving", "restoring")
_AT_REST = (RecordState.READY, RecordState.STOPPED)


async def observed_status(context: Context, *, has_writer: bool) -> Status:
    """Asks the cloud. The records in memory take what it says; nothing is stored."""
    environment = context.environment
    try:
        seen = await survey_all(context, patient=False)
    except ProviderError as error:
        return dataclasses.replace(recorded_status(context), status="unknown", message=context.journal.hide(str(error)))
    drifted = [
        record.key
        for record in context.records.values()
        if record.token in seen and _drift(context, record, seen[record.token])
        if not record.key.startswith("snapshots.")  # `up` would not mend one, and nothing stands on it
    ]
    refresh_facts(context.records)
    which = _flag_for(environment)
    if not has_writer:
        note_interruption(environment)
    if environment.status in _AT_REST and drifted:
        environment.status = "degraded"
        environment.message = f"{listed(sorted(drifted))} changed behind Encamp's back; `encamp up{which}` mends it"
        failed = [context.records[key] for key in drifted if context.records[key].state == RecordState.FAILED]
        if any(context.holds_work(record) for record in failed):
            environment.message += ", and asks for --replace before it gives up what has failed"
    elif environment.status in _AT_REST and (environment.expires or float("inf")) <= context.clock():
        environment.status = "expired"
        environment.message = f"`encamp gc --yes` removes it, and `encamp extend{which} 1h` keeps it"
    return recorded_status(context)


def note_interruption(environment: EnvironmentRecord) -> None:
    """Marks an environment that has no writer as interrupted, in memory, if its status says that work is under way."""
    which = _flag_for(environment)
    if environment.status == "deleting":
        environment.status, environment.message = "interrupted", f"`encamp down{which}` removes what is left"
    elif environment.status in _UNDER_WAY:
        environment.status = "interrupted"
        environment.message = f"`encamp up{which}` goes on from here, and `encamp down{which}` removes what there is"


def _flag_for(environment: EnvironmentRecord) -> str:
    return f" -e {environment.name}" if environment.named else ""


def _drift(context: Context, record: Record, sighting: Sighting) -> bool:
    """Lays what the cloud shows over a record, and says whether that changed its state."""
    found, state = sighting.found, record.state
    if found:
        note(record, found)
    if state not in _AT_REST:
        return False
    if found is None:
        record.state, record.message = "missing", "the cloud does not list it"
    elif found.phase != state:
        record.state = RecordState.STOPPED if found.phase == Phase.INCOMPLETE else found.phase
        record.message = context.journal.hide(found.message)
    return record.state != state


def refresh_facts(records: Mapping[str, Record]) -> None:
    parts: dict[str | None, list[Record]] = {}
    for record in records.values():
        parts.setdefault(record.part_of, []).append(record)
    for record in records.values():
        if record.profile and record.state == RecordState.READY:
            record.facts = facts_of(record, parts.get(record.key, []))


def hosts_of(context: Context) -> list[Host]:
    return Access(context.records, Workspace(context.journal.store.home, context.environment)).hosts()


def recorded_status(context: Context, *, with_keys: bool = True) -> Status:
    """Returns the status from the records. Only `with_keys` are the key files that it names written."""
    environment = context.environment
    workspace = (Workspace if with_keys else UnwrittenWorkspace)(context.journal.store.home, environment)
    hosts, image = Access(context.records, workspace).hosts(), environment.image
    records = sorted(
        (each for each in context.records.values() if each.kind != MARKER), key=lambda each: natural(each.key)
    )
    status = Status(
        name=environment.name,
        id=environment.id,
        status=environment.status,
        expires=timestamp(environment.expires) if environment.expires else None,
        outputs=context.journal.hide(environment.outputs),
        machines=[_machine(host, context.records[f"machines.{host.name}"], context) for host in hosts],
        resources=[_resource(record) for record in records],
        clusters=clusters.statuses(context),
        owner=environment.owner,
        shared_with=sorted(environment.shares),
        partitions=in_force(context),
        snapshots=[
            SnapshotStatus(name=name, created=timestamp(each["created"]), misfits=misfits(context, each))
            for name, each in environment.snapshots.items()
        ],
        image=image and ImageStatus(name=image["name"], id=image["id"], used_by=users_of(context)),
        spare=bool(environment.spare),
        created=timestamp(environment.created),
        message=environment.message,
        files={} if environment.status == "down" else dict(workspace.paths()),
    )
    if environment.starts is not None:
        status = _with_lease(status, context)
    sizes = Counter(each.groups[0] for each in status.machines if each.name != each.groups[0])
    # The first release stored no groups, so there the machines' own are all that is known.
    return dataclasses.replace(status, counts={group: sizes[group] for group in environment.groups or sizes})


def _with_lease(status: Status, context: Context) -> Status:
    environment = context.environment
    with context.journal.store.database.reading() as connection:
        ledger = Ledger(connection, context.clock())
        held = ledger.bookings(environment=environment.id)
        waiting = [
            _booked(environment, ledger, each, slot)
            for each in held
            if each.ask.key in environment.booked
            for slot in each.hosts
        ]
    degraded = next((each.degraded for each in held if each.degraded), None)
    at_rest = status.status in (SCHEDULED, *_AT_REST)
    return dataclasses.replace(
        status,
        starts=timestamp(environment.starts or 0),
        status="degraded" if degraded and at_rest else status.status,
        message=degraded if degraded and at_rest else status.message,
        machines=waiting if status.status == SCHEDULED else status.machines,
        bookings=[
            BookingStatus(
                key=each.ask.key,
                status="degraded" if each.degraded else each.state,
                hosts=list(each.hosts.values()),
                message=each.degraded or "",
            )
            for each in held
        ],
    )


def _booked(environment: EnvironmentRecord, ledger: Ledger, booking: Booking, slot: int) -> MachineStatus:
    """A host that has not been handed over yet, as the machine that it will be."""
    shown, host = environment.booked[booking.ask.key], ledger.host(booking.hosts[slot])
    name = booking.ask.key.partition(".")[2] + (f"-{slot}" if shown["numbered"] else "")
    port = host.properties.get("port", "22")
    return MachineStatus(
        name=name,
        status=SCHEDULED,
        provider=shown["provider"],
        id=host.name,
        address=host.properties.get("address", host.name),
        port=int(port) if port.isascii() and port.isdigit() else None,
        user=host.properties.get("user", ledger.rules.user),
        groups=shown["groups"],
        hostname=name,
        role=None,
        addresses={},
        ssh_key=None,
        message=host.name,
    )


def _resource(record: Record) -> ResourceStatus:
    return ResourceStatus(
        key=record.key,
        kind=record.kind,
        status=str(record.state),
        provider=name_of(record.site) or None,
        id=record.id if record.site else None,
        external=record.external,
        message=record.message,
    )


def _machine(host: Host, record: Record, context: Context) -> MachineStatus:
    route, hide = host.route, context.journal.hide
    return MachineStatus(
        name=host.name,
        status="paused" if record.paused and record.state == RecordState.STOPPED else str(record.state),
        provider=host.provider,
        id=hide(host.id) if record.external else host.id,
        address=hide(route.address) if route else None,
        port=route.port if route else None,
        user=hide(route.user) if route else None,
        groups=list(host.groups),
        hostname=hide(host.hostname),
        role=hide(host.role),
        addresses=dict(host.addresses),
        ssh_key=route.key if route else None,
        message="" if record.state == RecordState.READY or record.message == "paused" else record.message,
    )


def labelled_status(provider: str, listed: Sequence[Found], now: float) -> Status:
    """Returns the status of an environment of which only the labels are known."""
    labels, live = listed[0].observed.labels, [each for each in listed if not each.is_retained]
    end = max((end_in(each.observed.labels) for each in live), default=math.inf)
    resources = [
        ResourceStatus(
            key=each.key,
            kind=each.kind,
            status=str(each.observed.phase),
            provider=provider,
            id=each.observed.id,
            external=False,
            message="",
        )
        for each in listed
        if each.kind != MARKER
    ]
    return Status(
        name=labels.get(Label.ENV, ""),
        id=labels[Label.ID],
        status="down" if not live else "expired" if end <= now else "up",
        expires=timestamp(end) if end < math.inf else None,
        resources=sorted(resources, key=lambda each: natural(each.key)),
        owner=labels.get(Label.OWNER, ""),
    )


def write_outputs(context: Context, status: Status | None = None) -> None:
    """Brings the files in the environment's folder up to date, or removes them once it is down."""
    workspace = Workspace(context.journal.store.home, context.environment)
    if context.environment.status == "down":
        workspace.remove()
    else:
        write_files(workspace, status or recorded_status(context), hosts_of(context))
