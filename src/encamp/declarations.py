"""What a file can declare, as providers receive it: defaults applied and values checked."""

from __future__ import annotations

import itertools
import json
import posixpath
import re
import shlex
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from encamp.values import (
    Amount,
    Cidr,
    Count,
    Data,
    Duration,
    IpAddress,
    Line,
    Lines,
    LocalPath,
    Name,
    Names,
    PortNumber,
    Settings,
    Size,
    Text,
    Word,
    as_list,
    is_pending,
)


def _short_for(key: str) -> BeforeValidator:
    """Lets a plain value stand for `{key: value}`."""

    def widen(value: object) -> object:
        return value if isinstance(value, dict | Settings) else {key: value}

    return BeforeValidator(widen)


def _exactly_one(model: Settings, *names: str) -> None:
    if sum(getattr(model, name) not in (None, ()) for name in names) != 1:
        raise ValueError(f"give exactly one of {', '.join(names)}")


class Declaration(Settings):
    """What every kind of resource takes."""

    provider: Name | None = Field(None, description="A name under `providers`, or a provider type.")
    external: Literal[True, False, "if-exists"] = Field(
        False, description="It exists already: checked and used, never changed or deleted."
    )
    name: Line | None = Field(None, description="The name or id of an external resource. Default: its key.")
    timeout: Duration | None = Field(None, description="How long it may take to become ready.")

    @field_validator("external", mode="before")
    @classmethod
    def _read_flag(cls, value: object) -> object:
        flags = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
        return flags.get(value.lower(), value) if isinstance(value, str) else value


class Network(Declaration):
    """A private network."""

    cidr: Cidr | None = Field(None, description="Its addresses, such as 10.10.0.0/24.")


class Volume(Declaration):
    """A disk."""

    size: Size | None = Field(None, description="Such as 10GiB.")
    retain: bool = Field(False, description="It outlives `down`, and the next `up` finds it again.")


class Rule(Settings):
    """Traffic that a security group lets in."""

    port: PortNumber | None = None
    to: PortNumber | None = Field(None, description="The last port of a range.")
    protocol: Literal["tcp", "udp", "icmp"] = "tcp"
    source: Cidr = Field("0.0.0.0/0", alias="from")

    @model_validator(mode="after")
    def _is_a_range(self) -> Rule:
        if self.to is not None and (self.port is None or self.to < self.port):
            raise ValueError("a range runs from `port` up to `to`; write {port: 8000, to: 8100}")
        return self


class SecurityGroup(Declaration):
    """A firewall."""

    allow: Annotated[tuple[Annotated[Rule, _short_for("port")], ...], BeforeValidator(as_list)] = ()


class Interface(Settings):
    """A machine's place on a network."""

    network: Line | None = None
    address: IpAddress | None = Field(None, description="A fixed address on that network.")
    port: Line | None = Field(None, description="The id of a port that exists already.")
    one_of: Lines = Field((), description="Networks to choose one from.")

    @model_validator(mode="after")
    def _names_one(self) -> Interface:
        _exactly_one(self, "network", "port", "one_of")
        return self


class Disk(Settings):
    """A declared volume on a machine, or with `size` one of the machine's own."""

    volume: Line | None = None
    size: Size | None = None
    mount: Line | None = Field(None, description="Where it appears in the machine.")
    boot: bool = False
    device: Line | None = None

    @model_validator(mode="after")
    def _names_one(self) -> Disk:
        _exactly_one(self, "volume", "size")
        return self


class Port(Settings):
    """A published port: `80`, `8080:80`, `0.0.0.0:8080:80` or `53/udp`."""

    port: PortNumber
    published: PortNumber | None = Field(None, description="The port outside. Default: a free one.")
    address: IpAddress | None = Field(None, description="The address it is published on.")
    protocol: Literal["tcp", "udp"] = "tcp"

    @model_validator(mode="before")
    @classmethod
    def _read_short_form(cls, value: object) -> object:
        if isinstance(value, dict):
            return value
        pattern = r"(?:(?:\[?(?P<address>.+?)\]?:)?(?P<published>\d*):)?(?P<port>\d+)(?:/(?P<protocol>\w+))?"
        match = re.fullmatch(pattern, str(value))
        if not match:
            raise ValueError(f"{value!r} is not a port; write 80, 8080:80, 0.0.0.0:8080:80 or 53/udp")
        return {key: part for key, part in match.groupdict().items() if part}


class Content(Settings):
    """Text given in place, or read from a file. Providers always receive `text`."""

    text: Text | None = None
    file: Line | None = None

    @model_validator(mode="after")
    def _names_one(self) -> Content:
        _exactly_one(self, "text", "file")
        return self


class Ready(Settings):
    """A command that must succeed on the machine before it counts as ready."""

    command: Text


class Ssh(Settings):
    """How to log in."""

    key: LocalPath | None = Field(None, description="A private key file. Default: the environment's own key.")
    port: PortNumber | None = None
    jump: Word | None = Field(None, description="A machine's name, or `user@host:port`.")
    options: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9]+$")], Line] = Field(
        default_factory=dict, description="OpenSSH options."
    )


class Sync(Settings):
    """A folder to mirror on a machine."""

    source: Line = Field(alias="from", description="A folder, from this file's.")
    target: Line = Field(alias="to", description="A folder on the machine. A relative one starts at the user's home.")
    exclude: Lines = Field((), description="As in .gitignore, which is honoured too.")

    @field_validator("source", "target")
    @classmethod
    def _is_known(cls, path: str) -> str:
        if is_pending(path):
            raise ValueError("can hold variables, but no reference to a resource")
        return path

    @field_validator("target")
    @classmethod
    def _is_not_the_root(cls, target: str) -> str:
        if not posixpath.normpath(target).strip("/"):
            raise ValueError("cannot be /, where it would overwrite the system; name a folder, such as /srv/app")
        return target


class Range(Settings):
    """As many hosts as are free, up to `max`, and no fewer than `min`."""

    min: Annotated[Count, Field(ge=1)]
    max: Count

    @model_validator(mode="after")
    def _in_order(self) -> Range:
        if self.max < self.min:
            raise ValueError("`max` is less than `min`; swap them")
        return self


def bounds(count: int | Range) -> tuple[int, int]:
    """The least and the most that a `count` allows."""
    return (count.min, count.max) if isinstance(count, Range) else (count, count)


def _requirement_text(value: object) -> object:
    return json.dumps(value) if isinstance(value, list) else value


Where = Annotated[Text, BeforeValidator(_requirement_text), WithJsonSchema({"type": ["string", "array"]})]


class Booking(Declaration):
    """Hypervisors from the pool, or room on them for instances, kept for the machines that name this booking."""

    count: Annotated[Count, Field(ge=1)] | Range = Field(1, description="A number, or {min, max}.")
    where: Where = Field("", description="What the hosts must have, such as `vcpus >= 16`.")
    size: Line | None = Field(None, description="Makes `count` one of instances of this flavor, which share hosts.")
    cpus: Annotated[Count, Field(ge=1, lt=2**31)] | None = Field(None, description="With `memory`, in place of `size`.")
    memory: Size | None = None
    disk: Size | None = Field(None, description="Each instance's root disk. Default: none, to boot from a volume.")
    affinity: Literal["together", "apart"] | None = Field(None, description="All on one host, or one on each.")
    floating_network: Line | None = Field(None, description="Makes `count` one of floating IPs on this network's id.")

    @model_validator(mode="after")
    def _asks_for_one_thing(self) -> Booking:
        is_spelt_out = bool(self.cpus or self.memory or self.disk)
        if sum(map(bool, (self.size, is_spelt_out, self.floating_network))) > 1:
            raise ValueError("give only one of `size`, `cpus` with `memory`, and `floating_network`")
        if is_spelt_out and not (self.cpus and self.memory):
            raise ValueError("instances need both `cpus` and `memory`, or else a `size`")
        if self.affinity and not (self.size or is_spelt_out):
            raise ValueError("`affinity` is for instances; add a `size`, or `cpus` and `memory`")
        if is_pending(self.size) or is_pending(self.floating_network):
            raise ValueError("is booked before anything is made, so it can hold no reference to a resource")
        return self


class Stack(Declaration):
    """A stack of the cloud's own orchestration service."""

    template: Line | None = Field(None, description="The template's file.")
    parameters: Data = Field(default_factory=dict)
    environment_files: Lines = ()


class Release(Declaration):
    """A Helm chart, installed on a Kubernetes cluster."""

    name: Line | None = Field(None, description="The release's name in Helm. Default: ENVIRONMENT-KEY.")
    chart: Line | None = Field(None, description="A folder, an archive, a URL, or a chart's name in `repository`.")
    repository: Line | None = Field(None, description="Its URL, or the name that `helm repo add` gave it.")
    version: Line | None = Field(None, description="Of a chart that is fetched. Default: the latest.")
    namespace: Line | None = Field(None, description="It is made if it is missing. Default: the provider's.")
    values: Data = Field(default_factory=dict, description="They win over those of `values_files`.")
    values_files: Lines = ()
    wait: bool = Field(True, description="It is ready only once its objects are.")
    needs: Names = Field((), description="Releases that are installed before it, and uninstalled after it.")

    @property
    def is_fetched(self) -> bool:
        return bool(self.repository or re.match(r"\w+://", self.chart or ""))

    @field_validator("values", mode="before")
    @classmethod
    def _is_no_file(cls, values: object) -> object:
        if isinstance(values, str | list):
            raise ValueError("must be a mapping; name files under `values_files`")
        return values

    @field_validator("chart", "repository")
    @classmethod
    def _holds_no_login(cls, address: str | None) -> str | None:
        if address and re.match(r"\w+://[^/]*@", address):
            raise ValueError(
                "a login here would be on helm's command line; use `helm repo add` or `helm registry login`"
            )
        return address

    @field_validator("repository")
    @classmethod
    def _is_no_path(cls, repository: str | None) -> str | None:
        if repository and not re.fullmatch(r"(https?|oci)://.+|\w[\w.-]*", repository):
            raise ValueError(f"{repository!r} must be an https:// or oci:// URL, or a name from `helm repo list`")
        return repository


class LoadedRelease(Release):
    """A release as providers receive it."""

    files: dict[str, str]  # in base64: those of the chart's folder, or its archive. Empty for one that is fetched


class Machine(Declaration):
    """A machine, or with `count` a numbered group of them."""

    count: Count | Range | None = Field(None, description="Makes NAME-1 to NAME-N, with ${index} set in each.")
    where: Where = Field("", description="What hosts from the pool must have, such as `memory_mb >= 64GiB`.")
    booking: Name | None = Field(None, description="Places it on the hypervisors of this booking.")
    image: Line | None = None
    size: Line | None = Field(None, description="The flavor or instance type.")
    cpus: Amount | None = None
    memory: Size | None = None
    user: Word | None = Field(None, description="Who to log in as.")
    address: Word | None = Field(None, description="Where a static machine is.")
    hostname: Word | None = None
    domain: Word | None = None
    groups: Names = Field((), description="Inventory groups, beside the machine's own key.")
    role: Line | None = None
    os: Line | None = None
    vars: Data = Field(default_factory=dict, description="Inventory variables.")
    networks: Annotated[tuple[Annotated[Interface, _short_for("network")], ...], BeforeValidator(as_list)] = ()
    volumes: Annotated[tuple[Annotated[Disk, _short_for("volume")], ...], BeforeValidator(as_list)] = ()
    security_groups: Lines = ()
    public_ip: bool | IpAddress = Field(False, union_mode="left_to_right")
    ports: Annotated[tuple[Port, ...], BeforeValidator(as_list)] = ()
    entrypoint: tuple[Text, ...] | None = Field(None, description="Replaces the image's entrypoint; [] removes it.")
    command: tuple[Text, ...] | None = Field(None, description="Replaces the image's command.")
    environment: dict[str, Text] = Field(default_factory=dict)
    user_data: Annotated[Content, _short_for("text")] | None = None
    connection: Literal["ssh", "winrm", "exec"] = "ssh"
    password: Text | None = Field(None, description="For `winrm`: a password, or `generated`.")
    ssh: Ssh = Field(default_factory=Ssh)
    ready: Literal["login", "cloud-init", "none"] | Ready = "login"
    resolve_names: bool = Field(True, description="In a virtual machine: keep its host name and /etc/hosts.")
    sync: Annotated[tuple[Sync, ...], BeforeValidator(as_list)] = Field((), description="Folders to mirror on it.")
    artifacts: Lines = Field((), description="Files and folders on it, as globs, for `encamp collect`.")
    fallback: tuple[dict[str, Any], ...] = Field((), description="Settings to try when out of capacity.")

    @property
    def named_disks(self) -> dict[str, Disk]:
        """Its disks but the root, by their names in `devices`: a volume's own, and else disk1, disk2 ..."""
        numbers = itertools.count(1)
        return {disk.volume or f"disk{next(numbers)}": disk for disk in self.volumes if not disk.boot}

    @field_validator("artifacts")
    @classmethod
    def _are_plain_globs(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            if "**" in pattern:
                raise ValueError(f"{pattern!r} has **, which no sh knows; name the folder, to get all that is in it")
            if ".." in pattern.split("/") or not pattern.strip("/."):
                raise ValueError(f"{pattern!r} must name files or folders, with no `..`, as /var/log/*.log does")
        return patterns

    @model_validator(mode="after")
    def _has_a_shell(self) -> Machine:
        if self.connection == "winrm" and (self.sync or self.artifacts):
            raise ValueError("`sync` and `artifacts` need a POSIX shell, which WinRM lacks; use a playbook")
        return self

    @field_validator("entrypoint", "command", mode="before")
    @classmethod
    def _split_command(cls, value: object) -> object:
        try:
            return shlex.split(value) if isinstance(value, str) else value
        except ValueError:
            raise ValueError("ends inside quotes or after a backslash; close them, or write a list of words") from None


SECTIONS: dict[str, tuple[str, type[Declaration]]] = {
    "networks": ("network", Network),
    "volumes": ("volume", Volume),
    "security_groups": ("security_group", SecurityGroup),
    "stacks": ("stack", Stack),
    "releases": ("release", Release),
    "bookings": ("booking", Booking),
    "machines": ("machine", Machine),
}
"""Each section of the file, with the provider kind that makes its entries and the model that reads them."""
