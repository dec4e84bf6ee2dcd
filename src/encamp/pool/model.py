"""Hosts, bookings and rules. Times are whole epoch seconds, and a window includes its start but not its end."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from pydantic import Field

from encamp.pool.parsing import parse
from encamp.pool.requirements import amount
from encamp.text import counted
from encamp.values import Duration, Line, LocalPath, Settings, Wait, Word

WHOLE_HOSTS: Final = "pool"
"""The provider of hosts that are handed over whole. A hypervisor names its cloud in its `provider` property."""

SCHEDULED: Final = "scheduled"
ACTIVE: Final = "active"
MAINTENANCE: Final = "maintenance"

TOGETHER: Final = "together"
APART: Final = "apart"

NETWORK: Final = "floating_network_id"
"""The property that makes an entry of the pool a floating IP. It is booked as a whole host is, under its address."""


class Shape(NamedTuple):
    """What an instance takes, or a host has."""

    vcpus: int
    memory_mb: int
    local_gb: int

    @classmethod
    def of(cls, cpus: int, memory: int, disk: int) -> Shape:
        """Makes one from sizes in bytes, which are rounded up."""
        return cls(cpus, -(-memory // 2**20), -(-disk // 2**30))

    def holds(self, each: Shape) -> int:
        """How many of `each` fit in it."""
        return max(min(has // takes for has, takes in zip(self, each, strict=True) if takes), 0)

    def less(self, each: Shape, count: int = 1) -> Shape:
        return Shape(*(has - count * takes for has, takes in zip(self, each, strict=True)))

    def __str__(self) -> str:
        return f"{counted(self.vcpus, 'vCPU')}, {self.memory_mb}MiB and {self.local_gb}GiB of disk"


class Rules(Settings):
    """The pool's settings."""

    gap: Wait = Field(0.0, description="Time left free after each booking, for cleaning.")
    max_length: Duration | None = Field(None, description="The longest that one booking may be.")
    max_host_hours: float | None = Field(None, gt=0, description="The most that one owner may have booked ahead.")
    prepare: LocalPath | None = Field(None, description="A playbook to run on a whole host as a booking starts.")
    clean: LocalPath | None = Field(None, description="A playbook to run on a whole host as a booking ends.")
    user: Word | None = Field(None, description="Who to log in as, where a host has no `user` property.")
    key: LocalPath | None = Field(None, description="The pool's private key, where a host has no `key` property.")
    show_holders: bool = Field(False, description="Everybody sees who has a host, and for which environment.")


class OwnerLimits(Settings):
    """One owner's limits, which take the place of the pool's."""

    owner: Line
    max_length: Duration | None = None
    max_host_hours: float | None = Field(None, gt=0)
    project: Line | None = None  # as PROVIDER/ID: who gets the hosts of their leases in Blazar's API


@dataclass(frozen=True, slots=True)
class PoolHost:
    name: str
    properties: Mapping[str, str]  # as written; `name` is one of them
    quarantine: str | None = None  # why it cannot be booked

    @property
    def provider(self) -> str:
        return self.properties.get("provider", WHOLE_HOSTS)

    @property
    def is_hypervisor(self) -> bool:
        return self.provider != WHOLE_HOSTS and not self.network

    @property
    def network(self) -> str | None:
        return self.properties.get(NETWORK)

    @property
    def capacity(self) -> Shape:
        """What instances can share. Nothing is overcommitted."""

        def has(name: str) -> int:
            return amount(name, self.properties.get(name, ""))

        return Shape(*(max(has(name) - has(f"reserved_{name}"), 0) for name in Shape._fields))


@dataclass(frozen=True, slots=True)
class Ask:
    """One request for hosts, or with a `size` for instances, or with a `network` for floating IPs."""

    key: str
    least: int
    most: int
    where: str = ""
    provider: str | None = WHOLE_HOSTS  # None takes any
    size: str = ""  # a name that the provider knows, or the shape in words
    shape: Shape | None = field(default=None, compare=False)  # None until a name has been looked up
    affinity: str | None = None
    network: str | None = None

    @property
    def noun(self) -> str:
        return "instance" if self.size else "floating IP" if self.network else "host"

    def accepts(self, host: PoolHost) -> bool:
        is_offered = self.provider in (None, host.provider) and self.network == host.network
        return is_offered and parse(self.where).matches(host.properties)


@dataclass(frozen=True, slots=True)
class Holder:
    """The environment that has a booking. With no id there is no environment, so nothing is handed over."""

    id: str | None
    name: str
    owner: str


@dataclass(slots=True)
class Booking:
    """The hosts that one ask was given for a window. A host has a slot for each instance on it."""

    id: str
    holder: Holder
    ask: Ask
    start: int
    end: int
    state: str = SCHEDULED
    # By slot, from 1. A slot keeps its number when its host is swapped, so machines keep their names.
    hosts: dict[int, str] = field(default_factory=dict)
    degraded: str | None = None  # why it has fewer hosts than it was given

    def slot_of(self, name: str) -> int:
        return next(slot for slot, host in self.hosts.items() if host == name)
