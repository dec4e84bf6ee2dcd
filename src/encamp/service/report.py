"""What the commands report. These shapes are the `--json` output, and so are public."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


class _Reported:
    def to_json(self) -> dict[str, Any]:
        """Plain data, as `--json` prints it."""
        return dataclasses.asdict(self)  # type: ignore[call-overload, no-any-return]


@dataclass(frozen=True, kw_only=True)
class ResourceStatus(_Reported):
    """One resource: a network, a volume, a machine, a playbook run."""

    key: str
    kind: str
    status: str
    provider: str | None
    id: str | None
    external: bool
    message: str


@dataclass(frozen=True, kw_only=True)
class MachineStatus(_Reported):
    """One machine, and how to log in to it."""

    name: str
    status: str
    provider: str
    id: str | None
    address: str | None
    port: int | None
    user: str | None
    groups: list[str]
    hostname: str
    role: str | None
    addresses: dict[str, str]
    ssh_key: str | None
    message: str


@dataclass(frozen=True, kw_only=True)
class BookingStatus(_Reported):
    """The hosts that one entry of the file holds in the pool."""

    key: str
    status: str
    hosts: list[str]
    message: str


@dataclass(frozen=True, kw_only=True)
class Counts(_Reported):
    wanted: int
    actual: int


@dataclass(frozen=True, kw_only=True)
class ClusterStatus(_Reported):
    """One cluster. Addresses are by member, such as `k8s-node-1`."""

    name: str
    status: str
    reason: str
    template: str
    masters: Counts
    nodes: Counts
    api_address: str | None
    master_addresses: dict[str, str]
    node_addresses: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class SnapshotStatus(_Reported):
    name: str
    created: str
    misfits: list[str]  # what has changed since, so that it can no longer be restored


@dataclass(frozen=True, kw_only=True)
class ImageStatus(_Reported):
    """A built image. An environment of its own holds it."""

    name: str
    id: str | None  # as a machine's `image` takes it
    used_by: list[str]


@dataclass(frozen=True, kw_only=True)
class Status(_Reported):
    """An environment as it stands. Times are UTC, and secrets read `***`."""

    name: str
    id: str | None
    status: str
    expires: str | None = None
    outputs: dict[str, Any] = field(default_factory=dict)
    machines: list[MachineStatus] = field(default_factory=list)
    resources: list[ResourceStatus] = field(default_factory=list)
    starts: str | None = None  # of a lease
    bookings: list[BookingStatus] = field(default_factory=list)
    clusters: list[ClusterStatus] = field(default_factory=list)
    owner: str = ""
    created: str | None = None
    message: str = ""
    files: dict[str, str] = field(default_factory=dict)  # paths, by output format
    counts: dict[str, int] = field(default_factory=dict)  # how many machines each group that can be scaled has
    shared_with: list[str] = field(default_factory=list)
    partitions: list[list[list[str]]] = field(default_factory=list)  # each has two sides, of machines' names
    snapshots: list[SnapshotStatus] = field(default_factory=list)
    image: ImageStatus | None = None  # set if it is there only to hold this
    spare: bool = False  # it waits to be claimed


@dataclass(frozen=True, kw_only=True)
class LogReport(_Reported):
    """A step whose output is stored."""

    step: str
    updated: float  # when it last printed, in epoch seconds
    machines: list[str] = field(default_factory=list)  # that it ran on


@dataclass(frozen=True, kw_only=True)
class Spare(_Reported):
    name: str
    status: str  # ready, filling, failed or stale
    message: str
    updated: float  # in epoch seconds


@dataclass(frozen=True, kw_only=True)
class SparesReport(_Reported):
    """A file's spares."""

    wanted: int
    spares: list[Spare]

    def names(self, status: str) -> list[str]:
        return [each.name for each in self.spares if each.status == status]


@dataclass(frozen=True, kw_only=True)
class PlannedChange(_Reported):
    key: str
    kind: str
    provider: str | None
    action: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class PlanReport(_Reported):
    """What `up` would do."""

    name: str
    changes: list[PlannedChange]
    unchanged: int
    overrides: list[str]
    needs_replace: list[str]
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class Garbage(_Reported):
    """An environment's leftovers in one place."""

    name: str
    id: str
    reason: str
    provider: str | None
    resources: list[str]
    removed: bool = False
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class Collection(_Reported):
    """What `gc` found."""

    garbage: list[Garbage]
    providers: list[str]
    errors: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Finding(_Reported):
    """One line of `doctor`."""

    name: str
    ok: bool
    required: bool
    message: str
