"""What the engine and a provider say to each other. `encamp.provider` exports all of it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Generic, Literal, Protocol

from typing_extensions import TypeVar

from encamp.declarations import Declaration, Machine
from encamp.errors import NoCapacityError, PermanentError
from encamp.model import Phase

T = TypeVar("T")
D = TypeVar("D", bound=Declaration)
S = TypeVar("S", bound=Mapping[str, Any], default=Any, covariant=True)


def reference(key: str, output: str = "id") -> str:
    """Stands in a spec for another resource's output, and makes that resource a dependency."""
    return f"${{{key}.{output}}}"


@dataclass(frozen=True, slots=True)
class Resource:
    """One thing to make in the cloud. The same `key` from several declarations is one shared resource."""

    key: str
    kind: str
    spec: Mapping[str, Any] = field(default_factory=dict)
    # Keys of what it cannot exist without: replacing one of those replaces this too.
    uses: tuple[str, ...] = ()
    # The key of the machine it attaches to. It is made between that machine's boot and its login,
    # and its outputs are laid over the machine's.
    part_of: str | None = None
    # Something that exists already: it is looked up with `find`, and never changed.
    # With "if-exists", it is made when `find` gives None.
    external: bool | Literal["if-exists"] = False
    after: tuple[str, ...] = ()  # keys of what is made first, if the environment has it at all
    # For the `check` before a create alone. They are not stored, so a change to them changes nothing that stands.
    notes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Declared(Generic[D]):
    """One entry of the file, on its way to becoming resources."""

    key: str  # such as "machines.client-1"
    name: str  # such as "client-1"
    provider: str  # its name in the file, for the keys of resources that its machines share
    settings: D
    options: Any  # the kind's `Options`, read from under the provider type's key
    read: Callable[[str, str], str]  # the text of a file, given its path and the setting that names it
    hostname: str | None = None
    public_key: str | None = None  # a machine must let this key in
    entry: str = ""  # the key as written in the file, such as "machines.client"
    index: int | None = None  # within its group
    hosts: tuple[str, ...] = ()  # for a booking: its hypervisors' names. Empty until they are booked
    users: tuple[Declared[Machine], ...] = ()  # for a network, volume or group: the machines that name it
    folder: str = ""  # the file's, where its relative paths start
    serves: tuple[int, ...] = ()  # for a machine: TCP ports that Encamp calls beside the login's, as a cluster's API

    @property
    def first_user(self) -> Declared[Machine] | None:
        return self.users[0] if self.users else None

    @property
    def dialled_ports(self) -> list[int]:
        """Returns the TCP ports that this computer must reach at a machine's address, with no jump host between."""
        machine = self.settings
        assert isinstance(machine, Machine)
        by_proxy = {"proxycommand", "proxyjump", "hostname"} & set(map(str.lower, machine.ssh.options))
        is_indirect = machine.connection == "ssh" and (by_proxy or machine.ssh.jump not in (None, self.name))
        login = machine.ssh.port or (5986 if machine.connection == "winrm" else 22)
        return [*([] if is_indirect or machine.ready == "none" else [login]), *self.serves]


@dataclass(frozen=True, slots=True)
class Request(Generic[S]):
    """A resource as it should be, with its references filled in. `Request[MySpec]` types its spec, as a TypedDict."""

    key: str
    kind: str
    name: str  # a DNS label that is unique to this token: use it as the name in the cloud
    token: str  # also in `labels`; use it as the idempotency key where the cloud has one
    labels: Mapping[str, str]
    spec: S
    resolved: Mapping[str, Any] = field(default_factory=dict)  # what `check` and `admit` returned
    running: bool = True
    id: str | None = None  # known once the create was answered or its result was found
    changed: frozenset[str] = frozenset()  # for `update`: the spec's keys that have changed
    notes: Mapping[str, Any] = field(default_factory=dict)  # for `check`: `Resource.notes`, if it is to be made


@dataclass(frozen=True, slots=True)
class Observed:
    """A resource as the cloud has it."""

    id: str
    phase: Phase
    labels: Mapping[str, str] = field(default_factory=dict)
    # Values that references can use; None leaves the known ones as they are. A machine gives
    # `address` (or `candidates` to try), and may give `addresses`, `port`, `user`, `vars` and `disposable`.
    outputs: Mapping[str, Any] | None = None
    message: str = ""  # the cloud's words on what it is doing, or why it failed
    error: NoCapacityError | PermanentError | None = None  # with FAILED: a new one would fail too
    raw: Any = None  # the provider's own; comes back in `update` and `delete`, and is never stored
    lost: bool = False  # with FAILED: the cloud has destroyed it and its data, so replacing it loses nothing


@dataclass(frozen=True, slots=True)
class Query:
    """Asks for everything of one kind that Encamp made and that carries all of `labels`."""

    labels: Mapping[str, str]
    # What the callers are waiting for. A kind that takes no labels finds these by name or parent,
    # and reports each with its request's labels.
    expected: Sequence[Request] = ()
    outputs: bool = True  # when false, a cheaper listing without outputs will do


@dataclass(frozen=True, slots=True)
class Change:
    """A hint from an event stream that resources of `kind` are worth another look."""

    kind: str
    cursor: str | None = None  # given back to `changes` to resume after a break


@dataclass(frozen=True, slots=True)
class Hypervisor:
    """A host of a cloud that can join the pool."""

    name: str
    properties: Mapping[str, str]
    healthy: bool = True
    servers: int = 0


class Fault(StrEnum):
    """What a test can do to a machine, by the command that does it."""

    HARD_STOP = "stop --hard"
    PAUSE = "pause"
    REBOOT = "reboot"
    HARD_REBOOT = "reboot --hard"
    PARTITION = "partition"


@dataclass(frozen=True, slots=True)
class Rollback:
    """One part of a snapshot, on its way back into what it was taken of."""

    snapshot: Request  # the part, with its id
    subjects: Sequence[Request]  # what it `uses`, in that order
    token: str  # new for each restore, and the same when a restore that was killed is finished
    notes: dict[str, Any]  # the provider's own, as JSON. Empty at first, and stored after each call


class Lookups(Protocol):
    """Shares answers between the checks of one operation, so that 50 machines ask about their image once."""

    @property
    def dry_run(self) -> bool:
        """True in `check` and `plan`, which may not even download an image."""

    @property
    def held(self) -> Sequence[Request]:
        """What this environment has made in this cloud already."""

    async def once(self, what: str, ask: Callable[[], Awaitable[T]], timeout: float | None = None) -> T:
        """The result of `ask()`, shared by all callers that name the same `what`.

        `timeout` takes the place of the provider's `call_timeout`, for slow work such as a download.
        """

    async def pin(self, what: str, name: str, find: Callable[[str], Awaitable[T]], timeout: float | None = None) -> T:
        """Looks `name` up once with `find`, and keeps to the id that this name had earlier.

        `find` takes a name or an id and returns a mapping with an "id", or raises SettingError.
        """

    def planned(self, key: str) -> Mapping[str, Any] | None:
        """The spec of another resource, if this environment makes it. None for one that is or may be external."""

    def progress(self, message: str) -> None:
        """Tells the user what is taking time."""

    def warn(self, request: Request, setting: str, message: str) -> None:
        """Tells the user, at the setting's line, of something that is unlikely to work."""
