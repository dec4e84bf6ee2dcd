"""What the file says under a libvirt provider, and under `libvirt` in its entries."""

from __future__ import annotations

import ipaddress
import os
import re
from typing import Literal
from urllib.parse import unquote, urlsplit

from pydantic import Field, field_validator

from encamp.provider import Cidr, Line, Settings, Word

OWN_POOL = "encamp"


class LibvirtOptions(Settings):
    """How to reach libvirt."""

    uri: Line = Field(
        default_factory=lambda: os.environ.get("LIBVIRT_DEFAULT_URI") or "qemu:///system",
        validate_default=True,
        description="Default: $LIBVIRT_DEFAULT_URI, then qemu:///system.",
    )
    pool: Word = Field(OWN_POOL, description="The storage pool for disks and images. The default is made on first use.")
    subnets: Cidr = Field("192.168.128.0/17", description="Where a network with no `cidr` gets its /24.")

    @field_validator("uri")
    @classmethod
    def _is_system_qemu(cls, uri: str) -> str:
        parts = urlsplit(uri)
        if parts.path == "/session":
            raise ValueError(
                f"{uri} cannot make networks, so its guests could reach neither each other nor be logged in to; "
                "set `uri: qemu:///system`, and join the group `libvirt`"
            )
        _ = parts.port  # which raises unless it is a number
        if parts.scheme.partition("+")[0] != "qemu" or parts.path != "/system":
            raise ValueError(f"{uri!r} is not a system QEMU; write qemu:///system or qemu+ssh://USER@HOST/system")
        return uri

    @field_validator("subnets")
    @classmethod
    def _holds_a_subnet(cls, cidr: str) -> str:
        network = ipaddress.ip_network(cidr)
        if network.version != 4 or not 8 <= network.prefixlen <= 24:
            raise ValueError("must be an IPv4 range from /8 to /24, such as 10.77.0.0/16")
        return cidr

    @property
    def host(self) -> str | None:
        """None for this computer."""
        return urlsplit(self.uri).hostname

    @property
    def jump(self) -> str | None:
        """The remote host as a jump host, if libvirt itself is reached by SSH."""
        parts = urlsplit(self.uri)
        return unquote(parts.netloc) if "ssh" in parts.scheme else None


class MachineOptions(Settings):
    """What a libvirt machine alone understands."""

    checksum: Line | None = Field(None, description="What the image's file must have: sha256:HEX or sha512:HEX.")
    firmware: Literal["bios", "uefi"] | None = Field(None, description="Default: bios on x86, and else uefi.")

    @field_validator("checksum")
    @classmethod
    def _names_its_algorithm(cls, checksum: str | None) -> str | None:
        if checksum and not re.fullmatch("sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}", checksum.lower()):
            raise ValueError("write sha256: and 64 hex digits, or sha512: and 128")
        return checksum and checksum.lower()


class NetworkOptions(Settings):
    """What a libvirt network alone understands."""

    internal: bool = Field(False, description="Its machines cannot reach anything beyond the host.")
