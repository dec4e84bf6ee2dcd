"""What is wanted (nodes) and what is remembered (records). Both are private to Encamp."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, NotRequired, TypedDict

from encamp.errors import Problem

MARKER = "marker"  # the kind that the provider protocol sets aside for carrying a moved expiry


class RecordState(StrEnum):
    CREATING = "creating"  # the intent is stored; the create may or may not have happened
    PENDING = "pending"
    READY = "ready"
    STOPPED = "stopped"
    FAILED = "failed"
    DELETING = "deleting"
    RETAINED = "retained"


@dataclass(frozen=True, slots=True)
class Origin:
    """The entry of the file that a node came from."""

    entry: str
    marks: Mapping[str, tuple[str, int]] = field(default_factory=dict)  # by dotted setting; "" is the entry

    def problem(self, message: str, setting: str = "") -> Problem:
        path = setting
        while path and path not in self.marks:
            path = path.rpartition(".")[0]
        where = ".".join(filter(None, (self.entry, setting)))
        return Problem(f"{where}: {message}" if where else message, *self.marks.get(path, ()))


@dataclass(frozen=True, slots=True)
class Site:
    """A provider as the file set it up. `options` holds all it takes to reach the same cloud again."""

    name: str
    type: str
    options: Mapping[str, Any]
    made_by: str | None = None  # the key of the environment's own cluster, which has the real options

    def stored(self) -> StoredSite:
        return {"name": self.name, "type": self.type, "options": dict(self.options), "made_by": self.made_by}


def place_of(site: str | None) -> str | None:
    """A site's id is NAME@PLACE. Two sites with one place are the same cloud."""
    return site and site.partition("@")[2]


def name_of(site: str | None) -> str:
    return (site or "").partition("@")[0]


class StoredSite(TypedDict):
    """A `Site` as an environment stores it."""

    name: str
    type: str
    options: Mapping[str, Any]
    made_by: NotRequired[str | None]


class Guest(TypedDict):
    """What Encamp does inside a virtual machine."""

    mounts: dict[str, str]  # paths, by the disk's name in `devices`
    names: bool  # it gets its host name, and the others' names


class StoredMirror(TypedDict):
    """One entry of a machine's `sync`."""

    source: str  # from the file's folder
    target: str
    exclude: list[str]


class Profile(TypedDict):
    """The settings of a machine that Encamp acts on, and that its cloud never sees."""

    hostname: str
    domain: str | None
    groups: list[str]  # its own entry comes first
    role: str | None
    os: str | None
    vars: dict[str, Any]
    user: str | None
    connection: Literal["ssh", "winrm", "exec"]
    password: str | None
    ssh: dict[str, Any]  # only what the file sets
    ready: str | dict[str, Any]
    links: list[str]  # the keys of what its settings name
    guest: NotRequired[Guest]  # only for a virtual machine
    artifacts: NotRequired[list[str]]
    sync: NotRequired[list[StoredMirror]]


class StoredBundle(TypedDict, total=False):
    """The files that a manifest names. Their contents are in a table of their own, by digest."""

    digests: dict[str, str]  # by path
    executable: list[str]
    playbooks: dict[str, list[str]]  # the paths in each playbook's project, and in each folder
    projects: dict[str, dict[str, Any]]  # what surrounded each of those projects
    sources: dict[str, str]  # a digest of each folder that is synced


class StoredManifest(TypedDict, total=False):
    """A file as it was last applied. It is empty while the environment has none."""

    document: dict[str, Any]
    directory: str
    bundle: StoredBundle
    sites: dict[str, StoredSite]  # by provider name
    keys: dict[str, str]  # public keys, by the private key's path
    uploaded_secrets: list[str]


class Override(TypedDict):
    """What a command chose, and what the file said at the time."""

    value: Any
    basis: Any


class StoredReminder(TypedDict):
    before: float
    run: str | None


class StoredLease(TypedDict):
    """The file's `lease`."""

    start: str
    length: float
    warn: StoredReminder | None


class LastReady(TypedDict):
    """What was wanted when the environment was last ready."""

    manifest: StoredManifest
    overrides: dict[str, Override]
    keys: list[str]


class BookedEntry(TypedDict):
    """How to show an entry's booked hosts before they are up."""

    groups: list[str]
    numbered: bool
    provider: str


class SharedKey(TypedDict):
    """The key pair that one colleague logs in with."""

    private_key: str
    public_key: str


class StoredSnapshot(TypedDict):
    created: float
    parts: list[str]  # the keys of its records
    shape: dict[str, dict[str, str]]  # by key: digests of what must not have changed if it is to be restored


class Restore(TypedDict):
    """A restore that has begun and not ended."""

    name: str
    token: str
    notes: dict[str, dict[str, Any]]  # the providers' own, by part
    prepared: bool
    restored: list[str]  # the parts that are back


class StoredImage(TypedDict):
    """What an environment that only holds an image knows of it."""

    name: str  # in the file that it was built for
    recipe: str  # a digest of all that went into it, but for the files of its steps
    keep: float
    id: str | None  # what a machine's `image` takes. None until it is built


def machine_key(name: str) -> str:
    return f"machines.{name}"


def hosts_in(spec: Mapping[str, Any]) -> list[str]:
    """The names of the machines that an action works on. It is all that the engine reads of any spec."""
    return list(spec.get("hosts", ()))


@dataclass(frozen=True, slots=True)
class Node:
    """A wanted resource. Its spec and profile may still hold references."""

    key: str
    kind: str
    site: str | None  # None for an action, such as a playbook run
    spec: Mapping[str, Any]
    origin: Origin
    after: tuple[str, ...] = ()  # every dependency, `uses` included
    uses: tuple[str, ...] = ()
    part_of: str | None = None
    profile: Profile | None = None  # set for a machine
    external: Literal[True, False, "if-exists"] = False
    retain: bool = False
    running: bool = True
    timeout: float | None = None
    why_again: str = "its files, variables or hosts changed"  # for an action, in a plan
    notes: Mapping[str, Any] = field(default_factory=dict)  # its provider's, for the check before it is made
    repeats: bool = False  # an action that is performed whenever the file is read, even if it seems done


@dataclass(slots=True)
class Record:
    """A resource that we made, may have made, or use. A row lacks the fields at their defaults, so change none."""

    key: str
    kind: str
    site: str | None
    token: str
    state: str = RecordState.CREATING
    id: str | None = None
    name: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    spec: dict[str, Any] = field(default_factory=dict)
    resolved: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)
    after: list[str] = field(default_factory=list)
    uses: list[str] = field(default_factory=list)
    part_of: str | None = None
    profile: Profile | None = None
    facts: dict[str, Any] = field(default_factory=dict)  # a machine's outputs, with its parts' laid over
    external: bool = False
    retain: bool = False
    proven: bool = False  # it has been ready, so it may hold somebody's work
    adopted: bool = False  # it was retained, or found by its labels, and so is older than this record
    spared: bool = False  # an abort left it standing, although the stored file no longer has it
    ahead: list[str] = field(default_factory=list)  # the spec's keys whose change an abort could not undo
    identity: str = ""  # the cloud, account and region that it was made in, if its provider tells
    unseen_until: float = 0.0  # until then its id may be unknown to the cloud; 0 once it has been seen
    colleagues: list[str] = field(default_factory=list)  # those whose keys may be on this machine
    shared_accounts: list[str] = field(default_factory=list)  # where those keys may be, as `user` can change
    creates: int = 0  # create calls that may have happened
    settles: float = 0.0  # from this time on, listings show the result of all those calls
    message: str = ""
    on_request: bool = False  # a command has made it, so it stays although the file does not have it
    first_id: str | None = None  # set once a restore has given it another id
    paused: bool = False  # of a machine that is stopped
    cut_off: bool = False  # a partition may be in force on this machine
    cut_from: list[str] = field(default_factory=list)  # and the keys of the machines whose packets it may drop
    clock_behind: bool = False  # a restore has brought back this machine's memory, and its clock with that
    performed: str = ""  # for an action: its fingerprint when it was last performed, and not just found done
    saw: dict[str, str] = field(default_factory=dict)  # for a step: a digest of each machine's addresses, by token

    @property
    def lasting_id(self) -> str | None:
        """Its id, unchanged by restores, which run no step again."""
        return self.first_id or self.id

    @property
    def is_ours(self) -> bool:
        """True for what we make in a cloud, and so neither an action nor an external resource."""
        return self.site is not None and not self.external

    @property
    def is_free_to_take(self) -> bool:
        """True for a retained resource that may exist while nothing here uses it. Another state can find and use it."""
        is_under_way = self.state in (RecordState.CREATING, RecordState.PENDING) and not self.proven
        return self.state == RecordState.RETAINED or (self.retain and is_under_way and self.creates > 0)

    @property
    def holds(self) -> list[str]:
        """The keys of what cannot be deleted before it."""
        return [*self.uses, self.part_of] if self.part_of else self.uses

    @property
    def vars_and_groups(self) -> list[Any]:
        """What an inventory says of a machine. An action on it runs again when that changes."""
        return [self.profile["vars"], self.profile["groups"]] if self.profile else [None, None]

    @property
    def values(self) -> dict[str, Any]:
        """What references to it can name."""
        return {"id": self.id, "name": self.name, **self.outputs, **self.facts}


def profile_of(machine: Node | Record) -> Profile:
    assert machine.profile is not None, f"{machine.key} is no machine"
    return machine.profile


@dataclass(slots=True)
class EnvironmentRecord:
    """One environment. `manifest` and `overrides` are what is wanted; `last_ready` is what abort restores."""

    id: str
    name: str
    owner: str
    status: str = "new"
    created: float = 0.0
    updated: float = 0.0
    expires: float | None = None
    epoch: int = 0  # raised by each writer, which fences the one before it out
    source: str = ""
    named: bool = False  # the name was given, not read from the file
    tethered: bool = False  # it belongs to a running process, and is an orphan without it
    lock_scope: str = ""  # where that process holds its lock, which no copy of the state can see
    was_tethered: bool = False  # it ended as a process's, so the file's next `run` may take what it has retained
    discarded: list[str] = field(default_factory=list)  # the tokens last deleted, which a late listing may yet show
    ttl: float | None = None  # the file's, when `expires` was last set
    manifest: StoredManifest = field(default_factory=StoredManifest)
    overrides: dict[str, Override] = field(default_factory=dict)
    last_ready: LastReady | None = None
    sites: dict[str, StoredSite] = field(default_factory=dict)  # by site id
    kinds: dict[str, list[str]] = field(default_factory=dict)  # every kind it ever made, by site id
    pins: dict[str, str] = field(default_factory=dict)  # names resolved to ids
    secrets: list[str] = field(default_factory=list)
    private_key: str = ""
    public_key: str = ""
    rsa_keys: list[str] = field(default_factory=list)  # private and public, once a password is to be generated
    shares: dict[str, SharedKey] = field(default_factory=dict)  # by the colleague's name
    revoked: list[str] = field(default_factory=list)  # those who have had a share, so that revoking can be repeated
    lease: StoredLease | None = None  # as the file last had it
    starts: float | None = None  # set for a lease, whose start and end Encamp keeps by itself
    waiting_since: float | None = None  # when it asked for the earliest start, which is its place in the line
    warned: float | None = None  # the end that the lease's warning was last given for
    booked: dict[str, BookedEntry] = field(default_factory=dict)  # by the entry's key
    groups: list[str] = field(default_factory=list)  # those with a `count`, which may be 0
    outputs: dict[str, Any] = field(default_factory=dict)
    message: str = ""
    logged: dict[str, list[str]] = field(default_factory=dict)  # the machines of each step whose output is stored
    partitions: list[list[list[str]]] = field(default_factory=list)  # each has two sides, of machines' names
    snapshots: dict[str, StoredSnapshot] = field(default_factory=dict)
    restore: Restore | None = None
    frozen: list[str] = field(default_factory=list)  # the machines that a snapshot may have paused, by key
    image: StoredImage | None = None
    spare: str = ""  # for a spare that nobody has claimed: a digest of its file's name and variables
