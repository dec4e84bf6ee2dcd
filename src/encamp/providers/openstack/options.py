"""What only OpenStack understands: the provider's options, and each kind's under `openstack:`."""

from __future__ import annotations

import os
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from encamp.provider import Cidr, Duration, IpAddress, Line, Lines, LocalPath, Settings, Text, as_list, is_pending

_FROM_THE_SHELL = {"cloud": "OS_CLOUD", "region": "OS_REGION_NAME", "clouds_file": "OS_CLIENT_CONFIG_FILE"}


class OpenStackOptions(Settings):
    """The cloud and region to use. Credentials are never stored: they stay in clouds.yaml or the OS_* variables."""

    cloud: Line | None = Field(None, description="An entry of clouds.yaml. Default: $OS_CLOUD, else OS_AUTH_URL.")
    region: Line | None = Field(None, description="Default: $OS_REGION_NAME, or the cloud's own.")
    clouds_file: LocalPath | None = Field(None, description="Default: $OS_CLIENT_CONFIG_FILE, or the usual places.")
    management_network: Line | None = Field(None, description="Every machine is on it, and is reached by it.")
    external_network: Line | None = Field(None, description="Where public addresses come from.")
    default_groups: Lines = Field(("default",), description="Security groups that every new machine gets.")
    spread: Literal["always", "if-needed", "never"] = Field(
        "if-needed", description="Whether machines with the same `one_of` may be on different networks."
    )
    admin_cloud: Line | None = Field(None, description="The entry of clouds.yaml that manages booked hypervisors.")
    free_pool: Line = Field("freepool", description="The aggregate of hypervisors that wait for a booking.")
    guest_project: Line | None = Field(
        None, description="The id of another project that gets the bookings, each under its key, as in Blazar."
    )
    listing_lag: Duration = Field(30.0, description="How long a new resource may be missing from listings.")
    call_timeout: Duration = Field(60.0, description="How long one request may go unanswered.")

    @model_validator(mode="before")
    @classmethod
    def _from_this_shell(cls, written: Any, info: ValidationInfo) -> Any:
        if not isinstance(written, dict) or (info.context or {}).get("stored"):
            return written
        found = {key: os.environ[variable] for key, variable in _FROM_THE_SHELL.items() if os.environ.get(variable)}
        if "clouds_file" in found:
            found["clouds_file"] = os.path.abspath(found["clouds_file"])  # noqa: PTH100 (it is from the shell's folder)
        if written.get("cloud") not in (None, found.get("cloud")):
            found.pop("region", None)  # that is the region of another cloud
        return {**found, **written}


def _check_metadata(metadata: dict[str, str]) -> dict[str, str]:
    for key, value in metadata.items():
        if key.startswith("encamp."):
            raise ValueError(f"{key!r} is reserved, as is all that starts with `encamp.`; rename it")
        if not 0 < len(key) <= 255 or len(value) > 255:
            raise ValueError(f"{key[:40]!r}: Nova takes up to 255 characters in a key, and 255 in its value")
    return metadata


class MachineOptions(Settings):
    """What a Nova server alone understands."""

    availability_zone: Line | None = None
    config_drive: bool = False
    metadata: Annotated[dict[str, Text], AfterValidator(_check_metadata)] = Field(default_factory=dict)
    scheduler_hints: dict[str, Text | list[Text]] = Field(default_factory=dict)
    key_pair: Line | None = Field(None, description="A key pair that exists already. Its key goes in `ssh.key`.")
    server_name: Line | None = Field(None, description="Its name in Nova. Default: ENVIRONMENT-NAME-TOKEN.")
    ip_version: Literal[4, 6] = Field(4, description="Which address to use where a network gives both.")
    public_to: Line | None = Field(None, description="The network or fixed address that `public_ip` leads to.")


class NetworkOptions(Settings):
    """What a Neutron network alone understands."""

    ipv6_cidr: Cidr | None = Field(None, description="A second subnet, for dual stack.")
    ipv6_mode: Literal["dhcpv6-stateful", "dhcpv6-stateless", "slaac"] = "dhcpv6-stateful"
    dns: Annotated[tuple[IpAddress, ...], BeforeValidator(as_list)] = Field((), description="Name servers.")
    router: bool = Field(False, description="Gives it a way out even when no machine on it has `public_ip`.")
    gateway: bool = Field(False, description="A new one names a default route even where it has no router.")

    @field_validator("ipv6_cidr")
    @classmethod
    def _is_ipv6(cls, cidr: str | None) -> str | None:
        if cidr and ":" not in cidr and not is_pending(cidr):
            raise ValueError(f"{cidr} is IPv4, which goes in `cidr`; write one such as fd00:10::/64")
        return cidr


class VolumeOptions(Settings):
    """What a Cinder volume alone understands."""

    type: Line | None = Field(None, description="The volume type.")
    availability_zone: Line | None = None
    image: Line | None = Field(None, description="Fills it. Default: that of the machine that boots from it.")
