"""The protocol that a provider implements. See docs/writing-a-provider.md.

A provider translates, and nothing else: it holds no polling loop, sleep, retry or state.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, Protocol

from typing_extensions import TypeVar

from encamp.declarations import (
    Booking,
    Declaration,
    Disk,
    Interface,
    Machine,
    Network,
    Port,
    Rule,
    SecurityGroup,
    Stack,
    Volume,
)
from encamp.errors import NoCapacityError, PermanentError, ProviderError, SettingError, TransientError
from encamp.model import Label, Phase
from encamp.text import counted, digest, listed, suggest
from encamp.threads import aside as in_thread
from encamp.values import (
    Amount,
    Cidr,
    Duration,
    IpAddress,
    Line,
    Lines,
    LocalPath,
    Settings,
    Size,
    Text,
    Word,
    as_list,
    is_pending,
)

# fmt: off
__all__ = [  # noqa: RUF022 (by subject)
    # The protocol
    "Change", "Declared", "Hypervisor", "Kind", "Label", "Lookups", "Observed", "Phase", "Provider", "Query",
    "Request", "Resource", "is_pending", "reference",
    # Errors
    "NoCapacityError", "PermanentError", "ProviderError", "SettingError", "TransientError",
    # What a file declares
    "Booking", "Disk", "Interface", "Machine", "Network", "Port", "Rule", "SecurityGroup", "Stack", "Volume",
    # For a provider's own settings
    "Settings", "Amount", "Cidr", "Duration", "IpAddress", "Line", "Lines", "LocalPath", "Size", "Text", "Word",
    "as_list",
    # Helpers
    "counted", "digest", "in_thread", "listed", "suggest",
]
# fmt: on

T = TypeVar("T")
D = TypeVar("D", bound=Declaration)
P = TypeVar("P", bound="Provider")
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
        """For a machine: the TCP ports that this computer must reach at its address, with no jump host between."""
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
        """Like `once` for `find(name)`, but keeps to the id that this name had earlier.

        `find` takes a name or an id and returns a mapping with an "id", or raises SettingError.
        """

    def planned(self, key: str) -> Mapping[str, Any] | None:
        """The spec of another resource, if this environment makes it. None for one that is or may be external."""

    def progress(self, message: str) -> None:
        """Tells the user what is taking time."""

    def warn(self, request: Request, setting: str, message: str) -> None:
        """Tells the user, at the setting's line, of something that is unlikely to work."""


class Kind(ABC, Generic[P]):
    """How to check, observe, create, update and delete one kind of resource."""

    # For kinds that the file declares: the portable settings it understands, and its own.
    understands: ClassVar[frozenset[str]] = frozenset()
    Options: ClassVar[type[Settings]] = Settings
    # Deleting one can lose somebody's work, so once it has been ready that takes its user's consent.
    holds_data: ClassVar[bool] = True
    outputs: ClassVar[frozenset[str]] = frozenset()  # what references may name, beside `id`
    updatable: ClassVar[frozenset[str]] = frozenset()  # spec keys that change without a replacement
    stoppable: ClassVar[bool] = False  # `update` follows `Request.running`
    mends: ClassVar[bool] = False  # one that was ready and has failed takes another `update`, not a replacement
    ends_with_machine: ClassVar[bool] = False  # a link that the cloud undoes by itself when its machine is deleted
    relabels: ClassVar[bool] = False  # `update` writes `Request.labels` when "labels" has changed
    booked: ClassVar[bool] = False  # its `count` and `where` ask the pool for hosts
    # A virtual machine: Encamp mounts its volumes by the output `devices`, and makes the machines' names resolve in it.
    boots_a_guest: ClassVar[bool] = False
    idempotent: ClassVar[bool] = False  # the cloud itself refuses a twin with the same token or name
    deletes_at_once: ClassVar[bool] = False  # when `delete` returns, it is gone, so nobody needs to watch it go
    timeout: ClassVar[float] = 600.0  # seconds to become ready, or to go
    delete_batch: ClassVar[int] = 1  # the most that `delete_many` takes
    id_batch: ClassVar[int] = 1  # the most that `observe_many_by_id` takes

    def __init__(self, provider: P) -> None:
        self.provider = provider

    def expand(self, declared: Declared[Any]) -> Iterable[Resource]:
        """The resources behind one entry of the file. One of them has `declared.key`. No I/O.

        A later version may add keys to a spec: a resource whose entry has not changed is not replaced for them.
        Its requests may lack those keys. The form of a key's value must never change.
        """
        raise NotImplementedError

    def adopt(self, declared: Declared[Any], itself: Resource) -> Iterable[Resource]:
        """As `expand`, for an entry with `external: true`: `itself`, and any links to add to it."""
        return [itself]

    async def check(self, request: Request, lookups: Lookups) -> Mapping[str, Any]:
        """Resolves names before anything is made, or raises SettingError. Returns `Request.resolved`."""
        return {}

    async def find(self, request: Request) -> Observed | None:
        """The external resource named by `request.spec["name"]`, or None if there is none."""
        raise SettingError("external", f"this provider cannot use an external {request.kind}")

    @abstractmethod
    async def observe(self, query: Query) -> Iterable[Observed]:
        """One listing, all pages. Returning too much is safe: the caller checks the labels again."""

    async def observe_by_id(self, request: Request) -> Observed | None:
        """The resource with `request.id`, as `observe` would give it. Asked only for what a listing left out.

        None is proof that it is gone, so give it only on the cloud's word, such as a 404. If the cloud cannot tell,
        raise TransientError. Without this method, Encamp tries `find` and further listings.
        """
        raise NotImplementedError

    async def observe_many_by_id(self, requests: Sequence[Request]) -> Iterable[Observed]:
        """Those of these that exist, in one call. Takes the place of `observe_by_id` when `id_batch` is over 1."""
        raise NotImplementedError

    @abstractmethod
    async def create(self, request: Request) -> Observed:
        """The one call that makes it, carrying the labels. If more is needed, report INCOMPLETE."""

    async def update(self, request: Request, observed: Observed) -> Observed | None:
        """Takes the next step towards `request`. Must be safe to repeat. None means: look and see."""
        raise NotImplementedError

    @abstractmethod
    async def delete(self, observed: Observed) -> None:
        """Asks for it to go, and never by force. Something already gone is a success.

        For one that the cloud does not show, `observed` has its id and labels alone, and `raw` is None.
        """

    async def console(self, request: Request) -> str:
        """What a machine has written to its console. The end is quoted if it takes no login."""
        return ""

    async def force_detach(self, observed: Observed) -> None:
        """Breaks a link that `delete` has not undone, which may damage what the link `uses`.

        Called only when all of that is being destroyed anyway. Otherwise the user is shown `Observed.message`.
        """
        raise NotImplementedError

    async def delete_many(self, batch: Sequence[Observed]) -> None:
        """As `delete`, in one call. Used when `delete_batch` is over 1."""
        raise NotImplementedError


class Provider(ABC):
    """A connection to one cloud. Found under the entry point group `encamp.providers`."""

    # The keys under `providers.NAME`. They are stored, so take defaults from the process's
    # environment here: a later `down` then reaches the same cloud from any shell.
    Options: ClassVar[type[Settings]] = Settings
    # In the order of creation. A kind named "marker" carries a moved expiry where labels cannot change.
    kinds: ClassVar[Mapping[str, type[Kind[Any]]]]
    connections: ClassVar[frozenset[str]] = frozenset({"ssh"})
    notice: str | None = None  # a warning for whoever makes machines with it, read after their `check`

    # What a server's callers may ask for. Each of the kinds' own options needs the operator's `allow`, unless it is
    # harmless: it reaches nothing of the server's, of the account's or of another caller's.
    harmless_options: ClassVar[frozenset[str]] = frozenset()
    risky_settings: ClassVar[Mapping[str, str]] = {}  # a machine's portable settings that can need it too, with why
    server_risk: ClassVar[str | None] = None  # why any machine here has the rights of the server's own user

    grace: float = 30.0  # seconds by which a listing may lag behind a create
    # Seconds by which even an id that a create returned may stay unknown, on a bad day. Unused if `grace` is 0.
    id_lag: float = 300.0
    pace: tuple[float, float] = (0.5, 5.0)  # the least and most seconds between two listings
    call_timeout: float = 60.0
    patience: float = 120.0  # seconds of transient errors before a call is given up
    concurrency: int = 16  # creates and updates in flight
    delete_concurrency: int = 16

    def __init__(self, options: Any, home: Path) -> None:
        """Does no I/O. `home` is a private folder for this type's use, which may not exist yet."""
        self.options = options
        self.home = home

    @property
    def place(self) -> str:
        """Tells one cloud from another, by the options alone.

        Resources whose provider changes place are replaced, unless `cloud_identity` is the same in both places.
        """
        return ""

    async def cloud_identity(self) -> str:
        """The cloud, account and region that calls really reach, in words for the user, or "" if `place` says it all.

        Each record keeps it, and only the same identity can say that a resource is gone. So it names everything that
        bounds a listing, and nothing else: no profile, user or secret. Its form must never change.
        """
        return ""

    @classmethod
    def risks(cls, declaration: Any, options: Mapping[str, Any]) -> Iterable[str]:
        """The names of an entry's `options`, as written, and of its `risky_settings`, that a server must allow."""
        return [name for name in options if name not in cls.harmless_options]

    @abstractmethod
    async def diagnose(self) -> str:
        """One line on what answers here, or a PermanentError that says how to mend it."""

    async def admit(self, requests: Sequence[Request], lookups: Lookups) -> Mapping[str, Mapping[str, Any]]:
        """Raises NoCapacityError unless all these new resources fit. May add to `resolved`, by key."""
        return {}

    async def labelled_ids(self, labels: Mapping[str, str]) -> Collection[str]:
        """The ids of everything with these labels, of any kind, if one call can tell. It spares `down` listings."""
        raise NotImplementedError

    def changes(self, labels: Mapping[str, str], cursor: str | None) -> AsyncIterator[Change] | None:
        """The cloud's event stream, if it has one. The caller reconnects."""
        return None

    async def hypervisors(self) -> Sequence[Hypervisor]:
        """For a provider with a "booking" kind: the hosts that could be booked."""
        raise PermanentError("this provider has no hypervisors to book")

    async def enrol(self, names: Sequence[str]) -> None:
        """Keeps these hypervisors for bookings alone. Must be safe to repeat."""
        raise NotImplementedError

    async def withdraw(self, names: Sequence[str]) -> None:
        """Gives these hypervisors back to everybody. Must be safe to repeat."""
        raise NotImplementedError

    async def close(self) -> None:  # noqa: B027 (optional)
        """Lets go of connections and helper processes."""
