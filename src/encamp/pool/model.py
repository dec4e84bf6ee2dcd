"""Hosts, bookings and rules. Times are whole epoch seconds, and a window includes its start but not its end."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final

from pydantic import Field

from encamp.pool.parsing import parse
from encamp.values import Duration, Line, LocalPath, Settings, Wait, Word

WHOLE_HOSTS: Final = "pool"
"""The provider of hosts that are handed over whole. A hypervisor names its cloud in its `provider` property."""

SCHEDULED: Final = "scheduled"
ACTIVE: Final = "active"
MAINTENANCE: Final = "maintenance"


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
        return self.provider != WHOLE_HOSTS


@dataclass(frozen=True, slots=True)
class Ask:
    """One request for hosts. A `provider` of None takes any."""

    key: str
    least: int
    most: int
    where: str = ""
    provider: str | None = WHOLE_HOSTS

    def accepts(self, host: PoolHost) -> bool:
        return self.provider in (None, host.provider) and parse(self.where).matches(host.properties)


@dataclass(frozen=True, slots=True)
class Holder:
    """The environment that has a booking. With no id there is no environment, so nothing is handed over."""

    id: str | None
    name: str
    owner: str


@dataclass(slots=True)
class Booking:
    """The hosts that one ask was given for a window."""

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
