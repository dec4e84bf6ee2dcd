"""The specs of libvirt's kinds."""

from __future__ import annotations

from typing import Any, TypedDict

# In both, "as" is the name in the file.
AttachmentSpec = TypedDict("AttachmentSpec", {"as": str, "machine": str, "path": str, "serial": str})
Membership = TypedDict(
    "Membership", {"as": str, "address": str | None, "name": str, "cidr": str, "gateway": str, "maker": str}
)


class NetworkSpec(TypedDict):
    cidr: str | None
    internal: bool


class VolumeSpec(TypedDict):
    size: int


class Drive(TypedDict):
    path: str
    serial: str


class SnapshotSpec(TypedDict):
    machine: str
    volumes: list[str]  # the paths of those that are rolled back with it
    memory: bool
    flush: bool
    keeps_disks: bool  # it has others, which never are
    room: int  # the bytes of memory in all parts


class GuestSpec(TypedDict):
    image: str
    folder: str
    cpus: int
    memory: int
    root_size: int | None
    networks: list[Membership]
    first_volumes: list[Drive]
    hostname: str | None
    user: str
    ssh: str | None  # the public key
    user_data: str | None
    libvirt: dict[str, Any]  # MachineOptions, where they differ from the defaults
