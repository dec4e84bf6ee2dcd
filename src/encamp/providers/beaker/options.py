"""What the file says under a Beaker provider, and under `beaker` in its machines."""

from __future__ import annotations

import os
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from encamp.provider import Duration, Line, Lines, LocalPath, Settings, Text, Word, as_list
from encamp.providers.beaker import requirements
from encamp.providers.beaker.client_conf import USERS_FILE


def _fits_xml(text: str) -> str:
    if re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", text):
        raise ValueError("holds a control character, which a job cannot; remove it")
    return text


def _checked(group: str) -> AfterValidator:
    def check(written: str) -> str:
        requirements.parse(written, group)
        return written

    return AfterValidator(check)


Script = Annotated[Text, AfterValidator(_fits_xml)]
HostRequirement = Annotated[Text, _checked(requirements.HOST)]
DistroRequirement = Annotated[Text, _checked(requirements.DISTRO)]


class BeakerOptions(Settings):
    """How to reach Beaker."""

    config: LocalPath = Field(
        default_factory=lambda: os.environ.get("BEAKER_CLIENT_CONF") or USERS_FILE,
        validate_default=True,
        description="The file that `bkr` logs in with. Default: $BEAKER_CLIENT_CONF, then ~/.beaker_client/config.",
    )
    owner: Line | None = Field(None, description="Whose jobs they are, if you submit them as a delegate.")
    listing_lag: Duration = Field(60.0, description="How long an unanswered submission may take to be listed.")


class Task(Settings):
    """What Beaker runs between the installation and the reservation."""

    name: Line
    role: Line = "STANDALONE"
    params: dict[Line, Script] = Field(default_factory=dict)
    fetch: Line | None = Field(None, description="Its URL, if it is not in Beaker's library.")


class MachineOptions(Settings):
    """What a Beaker machine alone understands."""

    arch: Word = "x86_64"
    variant: Line | None = Field(None, description="Of the distro, such as Server or BaseOS.")
    distro_requires: Annotated[tuple[DistroRequirement, ...], BeforeValidator(as_list)] = Field(
        (), description="Conditions such as `tag = RELEASED`, or Beaker's XML."
    )
    host_requires: Annotated[tuple[HostRequirement, ...], BeforeValidator(as_list)] = Field(
        (), description="Conditions such as `cpu/flag = vmx`, or Beaker's XML."
    )
    force: Word | None = Field(None, description="The one system to take, whatever its condition.")
    duration: Duration | None = Field(None, description="Of the reservation, if there is no `ttl`. Default: 24h.")
    whiteboard: Line | None = Field(None, description="The job's description.")
    group: Line | None = Field(None, description="The Beaker group that shares the job.")
    priority: Literal["Low", "Medium", "Normal", "High", "Urgent"] = "Normal"
    retention_tag: Line | None = None
    product: Line | None = None
    ks_meta: Line | None = None
    kernel_options: Line | None = Field(None, description="For the installer.")
    kernel_options_post: Line | None = Field(None, description="For the installed system.")
    ks_append: Annotated[tuple[Script, ...], BeforeValidator(as_list)] = Field((), description="Kickstart text to add.")
    authorized_keys: Lines = Field((), description="More public keys that may log in.")
    ignore_panic: bool = Field(False, description="A kernel panic does not abort the job.")
    tasks: Annotated[tuple[Task, ...], BeforeValidator(as_list)] = Field(
        (), description="Default: /distribution/check-install."
    )

    @field_validator("whiteboard")
    @classmethod
    def _leaves_room(cls, text: str | None) -> str | None:
        if text and len(text) > 3000:
            raise ValueError("leaves no room for Encamp's labels; shorten it to 3,000 characters")
        return text

    @model_validator(mode="after")
    def _chooses_one_way(self) -> MachineOptions:
        if self.force and self.host_requires:
            raise ValueError("`force` names the system, so Beaker would pass over `host_requires`; remove one")
        return self
