"""The types that every layer shares: labels, phases, events, and how to reach a machine."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Final


class Label:
    """The labels on everything Encamp makes. Values are at most 63 characters of `A-Za-z0-9._-`."""

    ENV: Final = "encamp.env"
    ID: Final = "encamp.id"
    STORE: Final = "encamp.store"
    RESOURCE: Final = "encamp.resource"
    TOKEN: Final = "encamp.token"
    OWNER: Final = "encamp.owner"
    EXPIRES: Final = "encamp.expires"
    RETAIN: Final = "encamp.retain"


def new_id(length: int = 10) -> str:
    """A random id. It is lower case and starts with a letter, so it is a valid name on every cloud."""
    letters = "abcdefghjkmnpqrstvwxyz"
    number, text = secrets.randbits(8 * length), ""  # at once, since each draw is a system call
    for alphabet in [letters] + [letters + "23456789"] * (length - 1):
        number, place = divmod(number, len(alphabet))
        text += alphabet[place]
    return text


class Phase(StrEnum):
    """How a resource stands in the cloud. One that is gone is simply not observed."""

    PENDING = "pending"  # the cloud is working on it
    INCOMPLETE = "incomplete"  # it exists, and takes an `update` to finish
    READY = "ready"
    STOPPED = "stopped"
    FAILED = "failed"
    DELETING = "deleting"


OUTPUT: Final = "output"
"""The status of an event that holds lines as a step has printed them."""

BEGUN: Final = "begun"
"""Of the first event of a run, which holds its environment's name and id."""

LAST_OUTPUT: Final = "last output"
"""Of one that holds the last lines of a step that has failed."""


@dataclass(frozen=True, slots=True)
class Event:
    """Something that happened to an environment (`resource` is empty) or to one of its resources."""

    time: float
    resource: str
    status: str
    message: str = ""
    level: str = "info"  # "progress" is shown and not stored; also "warning" and "error"


@dataclass(frozen=True, slots=True)
class Route:
    """The one way to log in to a machine, which probes, commands and the inventory all take."""

    address: str
    port: int = 22
    user: str | None = None
    key: str | None = None  # with none, the user's own SSH set-up decides
    options: Mapping[str, str] = field(default_factory=dict)
    jump: Route | None = None
    connection: str = "ssh"
    personal: bool = False  # the user's ~/.ssh/config applies
    password: str | None = field(default=None, repr=False)
    bridge: tuple[str, ...] = ()  # for `connection: exec`: the provider's program
    bridge_script: str | None = None  # and a script that calls it, taking ssh's arguments
    port_given: bool = False  # the file names the port, even if it is 22

    @property
    def port_is_open(self) -> bool:
        """Whether the port is left to the user's ~/.ssh/config."""
        return self.personal and self.port == 22 and not self.port_given


@dataclass(frozen=True, slots=True)
class Mirror:
    """A folder that a machine has a copy of."""

    source: str  # from the file's folder
    target: str
    exclude: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Host:
    """A machine as the outputs describe it. It has no route until it has an address."""

    name: str
    hostname: str
    provider: str
    route: Route | None = None
    id: str | None = None
    groups: tuple[str, ...] = ()
    role: str | None = None
    domain: str | None = None
    os: str | None = None
    addresses: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, Any] = field(default_factory=dict)
    unprivileged: bool = False  # it refuses privilege escalation
    disposable: bool = False  # it goes with the environment, and so does whatever is left on it
    withheld: str | None = None  # why it has no route for this caller, if that is not for want of an address
    sync: tuple[Mirror, ...] = ()
