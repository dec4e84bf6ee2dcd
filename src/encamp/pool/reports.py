"""What the pool's commands report. These shapes are the `--json` output, and so are public. Times are UTC."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from encamp.pool.model import Booking, PoolHost
from encamp.service.report import _Reported
from encamp.text import timestamp


@dataclass(frozen=True, kw_only=True)
class HostReport(_Reported):
    """One host, as it stands now."""

    name: str
    status: str  # free, booked, partial, cleaning, maintenance or quarantined
    provider: str
    properties: dict[str, str]
    holder: str | None = None
    owner: str | None = None
    until: str | None = None  # when this status ends
    message: str = ""
    left: dict[str, int] | None = None  # on a partly booked one: vcpus, memory_mb and local_gb


@dataclass(frozen=True, kw_only=True)
class ImportReport(_Reported):
    added: list[str]
    updated: list[str]
    unchanged: list[str]
    skipped: dict[str, str] = field(default_factory=dict)  # why, by name

    def note(self, before: PoolHost | None, after: PoolHost) -> None:
        if before is None:
            self.added.append(after.name)
        else:
            (self.unchanged if before == after else self.updated).append(after.name)


@dataclass(frozen=True, kw_only=True)
class Window(_Reported):
    """When there is room, and on which hosts."""

    start: str
    end: str
    hosts: list[str]
    instances: dict[str, int] = field(default_factory=dict)  # how many on each host
    partly_booked: list[str] = field(default_factory=list)  # those of the hosts that it would share with others


@dataclass(frozen=True, kw_only=True)
class CalendarEntry(_Reported):
    """A booking or a maintenance window."""

    id: str
    name: str
    owner: str
    status: str  # scheduled, active, degraded or maintenance
    start: str
    end: str
    hosts: list[str]
    message: str = ""
    instances: dict[str, int] = field(default_factory=dict)  # for a counted booking: how many on each host
    size: dict[str, int] | None = None  # and each one's vcpus, memory_mb and local_gb

    @classmethod
    def of(cls, booking: Booking) -> CalendarEntry:
        shape = booking.ask.shape
        return cls(
            id=booking.id,
            name=booking.holder.name,
            owner=booking.holder.owner,
            status="degraded" if booking.degraded else booking.state,
            start=timestamp(booking.start),
            end=timestamp(booking.end),
            hosts=list(dict.fromkeys(booking.hosts.values())),
            message=booking.degraded or "",
            instances=dict(Counter(booking.hosts.values())) if shape else {},
            size=shape._asdict() if shape else None,
        )


@dataclass(frozen=True, kw_only=True)
class Calendar(_Reported):
    start: str
    end: str
    hosts: list[HostReport]
    bookings: list[CalendarEntry]


@dataclass(frozen=True, kw_only=True)
class LimitsReport(_Reported):
    max_length: float | None  # seconds
    max_host_hours: float | None


@dataclass(frozen=True, kw_only=True)
class OwnerReport(LimitsReport):
    project: str | None = None


@dataclass(frozen=True, kw_only=True)
class RulesReport(LimitsReport):
    gap: float  # seconds
    prepare: str | None
    clean: str | None
    user: str | None
    key: str | None
    owners: dict[str, OwnerReport]
    show_holders: bool = False
