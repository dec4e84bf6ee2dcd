"""The protocol that a provider implements. See docs/writing-a-provider.md.

A provider translates, and nothing else: it holds no polling loop, sleep, retry or state.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from encamp.declarations import (
    Booking,
    Disk,
    Interface,
    LoadedRelease,
    Machine,
    Network,
    Port,
    Rule,
    SecurityGroup,
    Stack,
    Volume,
)
from encamp.errors import NoCapacityError, PermanentError, ProviderError, SettingError, TransientError
from encamp.exchange import (
    Change,
    Declared,
    Fault,
    Hypervisor,
    Lookups,
    Observed,
    Query,
    Request,
    Resource,
    Rollback,
    reference,
)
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
    "Change", "Declared", "Fault", "Hypervisor", "Kind", "Label", "Lookups", "Observed", "Phase", "Provider", "Query",
    "Request", "Resource", "Rollback", "is_pending", "reference",
    # Errors
    "NoCapacityError", "PermanentError", "ProviderError", "SettingError", "TransientError",
    # What a file declares
    "Booking", "Disk", "Interface", "LoadedRelease", "Machine", "Network", "Port", "Rule", "SecurityGroup",
    "Stack", "Volume",
    # For a provider's own settings
    "Settings", "Amount", "Cidr", "Duration", "IpAddress", "Line", "Lines", "LocalPath", "Size", "Text", "Word",
    "as_list",
    # Helpers
    "counted", "digest", "in_thread", "listed", "suggest",
]
# fmt: on

P = TypeVar("P", bound="Provider")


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
    faults: ClassVar[frozenset[Fault]] = frozenset()  # what `inflict` and `partition` can do to a machine
    mends: ClassVar[bool] = False  # one that was ready and has failed takes another `update`, not a replacement
    # A link that the cloud undoes by itself when its machine is deleted, or a snapshot's part that must go after it.
    ends_with_machine: ClassVar[bool] = False
    relabels: ClassVar[bool] = False  # `update` writes `Request.labels` when "labels" has changed
    booked: ClassVar[bool] = False  # its `count` and `where` ask the pool for hosts
    # A virtual machine: Encamp mounts its volumes by the output `devices`, and makes the machines' names resolve in it.
    boots_a_guest: ClassVar[bool] = False
    idempotent: ClassVar[bool] = False  # the cloud itself refuses a twin with the same token or name
    deletes_at_once: ClassVar[bool] = False  # when `delete` returns, it is gone, so nobody needs to watch it go
    timeout: ClassVar[float] = 600.0  # seconds to become ready, or to go
    create_timeout: ClassVar[float | None] = None  # for a `create` that takes longer than the provider's other calls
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
        """Expands an entry with `external: true` into `itself`, and any links to add to it."""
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

    async def left_behind(self, observed: Observed) -> Sequence[str]:
        """The names of what a delete leaves on purpose, to tell the user. Asked before the delete."""
        return ()

    async def console(self, request: Request) -> str:
        """What a machine has written to its console. The end is quoted if it takes no login."""
        return ""

    def read_files(self, request: Request, path: str) -> AsyncIterator[bytes]:
        """A tar archive of a file or folder in a machine that takes no login, or nothing if there is no such path.

        The names in it start with the last part of `path`. A relative `path` starts at the user's home.
        """
        raise NotImplementedError

    async def inflict(self, request: Request, fault: Fault) -> Observed | None:
        """Stops, pauses or reboots a machine, which keeps its addresses. Only a hard stop is asked of a paused one.

        Returns the machine if that has happened, and None if it has only been asked for.
        One that is paused is observed as STOPPED, and an `update` with `running` resumes it.
        """
        raise NotImplementedError

    async def partition(self, request: Request, peers: Sequence[Observed]) -> None:
        """Lets no packet pass between a running machine and these, and all pass to any other. Safe to repeat.

        That holds both ways, and for open connections. Whatever it takes goes when the machine is deleted.
        """
        raise NotImplementedError

    async def prepare_restore(self, rollback: Rollback) -> bool:
        """Takes the next step that every part of a snapshot needs before any is restored, such as a stop.

        True once there is none left. Safe to repeat.
        """
        return True

    async def restore(self, rollback: Rollback) -> Mapping[str, str] | None:
        """Takes the next step of putting a snapshot's part back. Safe to repeat. None means: ask again soon.

        At the end, the new id of each subject that has one, by key. Encamp then attaches and starts what needs that.
        """
        raise NotImplementedError

    async def force_detach(self, observed: Observed) -> None:
        """Breaks a link that `delete` has not undone, which may damage what the link `uses`.

        Called only when all of that is being destroyed anyway. Otherwise the user is shown `Observed.message`.
        """
        raise NotImplementedError

    async def delete_many(self, batch: Sequence[Observed]) -> None:
        """Deletes several in one call. Used when `delete_batch` is over 1."""
        raise NotImplementedError


class Provider(ABC):
    """A connection to one cloud. Found under the entry point group `encamp.providers`."""

    # The keys under `providers.NAME`. They are stored, so take defaults from the process's
    # environment here: a later `down` then reaches the same cloud from any shell.
    Options: ClassVar[type[Settings]] = Settings
    # In the order of creation. A kind named "marker" carries a moved expiry where labels cannot change,
    # and one named "image" makes the file's `images`.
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

    def snapshot(self, own: Sequence[Request], kept: Sequence[Request]) -> Iterable[Resource]:
        """The parts of a snapshot of an environment's `own` resources here. No I/O. PermanentError refuses it.

        Each part `uses` what it holds, and is restored `after` other parts. What is retained or external is `kept`.
        """
        raise NotImplementedError

    async def labelled_ids(self, labels: Mapping[str, str]) -> Collection[str]:
        """The ids of everything with these labels, of any kind, if one call can tell. It spares `down` listings."""
        raise NotImplementedError

    def changes(self, labels: Mapping[str, str], cursor: str | None) -> AsyncIterator[Change] | None:
        """The cloud's event stream, if it has one. The caller reconnects."""
        return None

    async def hypervisors(self) -> Sequence[Hypervisor]:
        """Lists the hosts that could be booked, for a provider with a "booking" kind."""
        raise PermanentError("this provider has no hypervisors to book")

    async def enrol(self, names: Sequence[str]) -> None:
        """Keeps these hypervisors for bookings alone. Must be safe to repeat."""
        raise NotImplementedError

    async def withdraw(self, names: Sequence[str]) -> None:
        """Gives these hypervisors back to everybody. Must be safe to repeat."""
        raise NotImplementedError

    async def close(self) -> None:  # noqa: B027 (optional)
        """Lets go of connections and helper processes."""
