"""EC2 instances as machines, with their networks, firewalls, disks and addresses."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from encamp.provider import Kind, Label, Lookups, Provider, Request, Resource
from encamp.providers.aws import placement, snapshot, zones
from encamp.providers.aws.address import Address, Association
from encamp.providers.aws.api import Api
from encamp.providers.aws.built_image import BuiltImage
from encamp.providers.aws.instance import Instance
from encamp.providers.aws.key_pair import KeyPair
from encamp.providers.aws.network import Gateway, Subnet, Vpc
from encamp.providers.aws.options import AwsOptions
from encamp.providers.aws.security_group import Ec2SecurityGroup
from encamp.providers.aws.volume import Attachment, EbsVolume


class AwsProvider(Provider):
    Options = AwsOptions
    kinds: ClassVar[dict[str, type[Kind[Any]]]] = {
        "key_pair": KeyPair,
        "vpc": Vpc,
        "gateway": Gateway,
        "network": Subnet,
        "security_group": Ec2SecurityGroup,
        "volume": EbsVolume,
        "address": Address,
        "machine": Instance,
        "attachment": Attachment,
        "association": Association,
        "snapshot": snapshot.EbsSnapshot,
        "image": BuiltImage,
    }
    connections = frozenset({"ssh", "winrm"})
    harmless_options = frozenset(
        {"tags", "zone", "type", "spot", "max_price", "imdsv1", "image_owners", "auto_public_ip"}
    )
    pace = (1.0, 10.0)
    # EC2 refills its allowance for launches at two a second, so a large group queues for long.
    patience = 300.0

    def __init__(self, options: AwsOptions, home: Path) -> None:
        super().__init__(options, home)
        self.api = Api(options)
        self.grace = options.listing_lag
        self.id_lag = 10 * options.listing_lag  # EC2 gives no bound, and is usually seconds late

    @property
    def place(self) -> str:
        return f"{self.options.region} {self.options.profile} {self.options.endpoint}"

    async def cloud_identity(self) -> str:
        stand_in = f" at {self.api.stand_in}" if self.api.stand_in else ""
        return f"AWS account {await self.api.account()} in {self.options.region}{stand_in}"

    async def diagnose(self) -> str:
        account = await self.api.account()
        vpcs = await self.api.describe(*Vpc.listing, {"is-default": "true"})
        return f"AWS account {account} in {self.options.region}, {'with' if vpcs else 'without'} a default VPC"

    async def admit(self, requests: Sequence[Request], lookups: Lookups) -> Mapping[str, Mapping[str, Any]]:
        return placement.spread(requests, self.options.spread) | await zones.place(self.api, requests, lookups)

    def snapshot(self, own: Sequence[Request], kept: Sequence[Request]) -> Iterable[Resource]:
        return snapshot.parts(own)

    async def labelled_ids(self, labels: Mapping[str, str]) -> list[str]:
        # Its filters take one tag. The environment's id is the narrowest, and the caller checks what it gets.
        wanted = {"key": Label.ID, "value": labels[Label.ID]}
        return [tag["ResourceId"] for tag in await self.api.describe("describe_tags", "Tags", wanted)]

    async def close(self) -> None:
        self.api.close()
