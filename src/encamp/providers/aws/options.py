"""What only AWS understands: the provider's options, and each kind's under `aws:`."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from botocore.exceptions import BotoCoreError
from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from encamp.provider import Amount, Cidr, Duration, Line, Lines, Settings, Text, Word

_MOST_TAGS = 20  # twice this and the labels stay within EC2's 50


def _check_tags(tags: dict[str, str]) -> dict[str, str]:
    if len(tags) > _MOST_TAGS:
        raise ValueError(f"has more than the limit of {_MOST_TAGS} tags")
    for key, value in tags.items():
        if key.lower().startswith(("aws:", "encamp.")):
            raise ValueError(f"{key!r} is reserved, as is all that starts with `aws:` or `encamp.`; rename it")
        if not 0 < len(key) <= 128 or len(value) > 256:
            raise ValueError(f"{key[:40]!r}: EC2 takes 1 to 128 characters in a tag's key, and 256 in its value")
    return tags


Tags = Annotated[dict[str, Text], AfterValidator(_check_tags)]


class AwsOptions(Settings):
    """The region and profile to use. Credentials are never stored: they come from the SDK's usual sources."""

    region: Word | None = Field(None, description="Default: $AWS_REGION, $AWS_DEFAULT_REGION, or the profile's.")
    profile: Line | None = Field(None, description="A profile of ~/.aws/config. Default: $AWS_PROFILE.")
    endpoint: Line | None = Field(None, description="Another URL for EC2. Default: $AWS_ENDPOINT_URL_EC2.")
    tags: Tags = Field(default_factory=dict, description="Put on everything as it is made.")
    login_from: Cidr = Field("0.0.0.0/0", description="Who may log in to a machine with no `security_groups`.")
    spread: Literal["always", "if-needed", "never"] = Field(
        "always", description="When machines with one `one_of` may go to several of its subnets."
    )
    listing_lag: Duration = Field(30.0, description="How long a new resource may be missing from listings.")

    @model_validator(mode="before")
    @classmethod
    def _from_this_shell(cls, written: Any, info: ValidationInfo) -> Any:
        if not isinstance(written, dict) or (info.context or {}).get("stored"):
            return written
        variable = os.environ.get
        # Keys in the environment win over $AWS_PROFILE, as they do in the SDK.
        profile = written.get("profile") or (None if variable("AWS_ACCESS_KEY_ID") else variable("AWS_PROFILE"))
        region = written.get("region") or variable("AWS_REGION") or variable("AWS_DEFAULT_REGION")
        found = {
            "profile": profile,
            "region": region or _region_of(profile),
            "endpoint": variable("AWS_ENDPOINT_URL_EC2") or variable("AWS_ENDPOINT_URL"),
        }
        return {**{key: value for key, value in found.items() if value}, **written}

    @field_validator("endpoint")
    @classmethod
    def _is_a_url(cls, endpoint: str | None) -> str | None:
        parts = urlsplit(endpoint or "")
        if endpoint and not (parts.scheme in ("http", "https") and parts.hostname):
            raise ValueError(f"{endpoint!r} is not a URL; write one such as https://ec2.eu-west-1.amazonaws.com")
        return endpoint


def _region_of(profile: object) -> str | None:
    from botocore.session import Session  # slow to load, and most shells name their region

    with suppress(BotoCoreError):  # the first call says what is wrong with the profile
        region: str | None = Session(profile=str(profile) if profile else None).get_config_variable("region")
        return region
    return None


class TagOptions(Settings):
    """What an AWS resource alone understands."""

    tags: Tags = Field(default_factory=dict)


class ZoneOptions(TagOptions):
    """What an AWS resource in one zone alone understands."""

    zone: Word | None = Field(None, description="An availability zone, such as eu-west-1b.")


class VolumeOptions(ZoneOptions):
    """What an EBS volume alone understands."""

    type: Word = Field("gp3", description="The EBS volume type.")
    iops: int | None = Field(None, gt=0, description="For gp3, io1 and io2. The last two need it.")


class MachineOptions(ZoneOptions):
    """What an EC2 instance alone understands."""

    spot: bool = False
    max_price: Amount | None = Field(None, description="For `spot`: dollars an hour. Default: the on-demand price.")
    instance_profile: Line | None = Field(None, description="The name or ARN of an IAM instance profile.")
    imdsv1: bool = Field(False, description="Lets the metadata service answer without a token.")
    image_owners: Lines = Field((), description="Whose images a name or tag may mean. For a name: self and amazon.")
    keep_root_disk: bool = Field(False, description="The root disk outlives the machine, and `down`.")
    default_security_group: bool = Field(False, description="With no `security_groups`, use the VPC's own.")
    key_pair: Line | None = Field(None, description="A key pair that exists already. Its key goes in `ssh.key`.")
    auto_public_ip: bool | None = Field(None, description="A public address that is no Elastic IP.")
