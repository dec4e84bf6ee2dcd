"""EC2 instances as machines, with their networks, firewalls, disks and addresses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from encamp.provider import Kind, Lookups, Provider, Request
from encamp.providers.aws import placing
from encamp.providers.aws.address import Address
from encamp.providers.aws.api import Api
from encamp.providers.aws.association import Association
from encamp.providers.aws.attachment import Attachment
from encamp.providers.aws.gateway import Gateway
from encamp.providers.aws.instance import Instance
from encamp.providers.aws.key_pair import KeyPair
from encamp.providers.aws.network import Subnet
from encamp.providers.aws.options import AwsOptions
from encamp.providers.aws.security_group import Group
from encamp.providers.aws.volume import EbsVolume
from encamp.providers.aws.vpc import Vpc


class AwsProvider(Provider):
    Options = AwsOptions
    kinds: ClassVar[dict[str, type[Kind[Any]]]] = {
        "key_pair": KeyPair,
        "vpc": Vpc,
        "gateway": Gateway,
        "network": Subnet,
        "security_group": Group,
        "volume": EbsVolume,
        "address": Address,
        "machine": Instance,
        "attachment": Attachment,
        "association": Association,
    }
    connections = frozenset({"ssh", "winrm"})
    pace = (1.0, 10.0)
    # EC2 refills its allowance for launches at two a second, so a large group queues for long.
    patience = 300.0

    def __init__(self, options: AwsOptions, home: Path) -> None:
        super().__init__(options, home)
        self.api = Api(options)
        self.grace = options.listing_lag

    @property
    def place(self) -> str:
        return f"{self.options.region} {self.options.profile} {self.options.endpoint}"

    async def diagnose(self) -> str:
        account = await self.api.account()
        vpcs = await self.api.describe(*Vpc.listing, {"is-default": "true"})
        return f"AWS account {account} in {self.options.region}, {'with' if vpcs else 'without'} a default VPC"

    async def admit(self, requests: Sequence[Request], lookups: Lookups) -> Mapping[str, Mapping[str, Any]]:
        return placing.spread(requests, self.options.spread)

    async def close(self) -> None:
        self.api.close()
