"""A network is a subnet. Those of one /16 share a VPC, so that one machine can be on several."""

from __future__ import annotations

import ipaddress
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

from encamp.provider import (
    Declared,
    Lookups,
    Network,
    Observed,
    Phase,
    Request,
    Resource,
    SettingError,
    is_pending,
    reference,
)
from encamp.providers.aws import zones
from encamp.providers.aws.api import Item
from encamp.providers.aws.options import ZoneOptions
from encamp.providers.aws.tagged import Tagged, tags_of
from encamp.providers.aws.vpc import Vpc

_WIDEST, _NARROWEST = 16, 28


class Subnet(Tagged):
    understands = frozenset({"cidr"})
    Options = ZoneOptions
    outputs = frozenset({"cidr", "vpc", "zone"})
    resource_type = "subnet"
    listing = ("describe_subnets", "Subnets")
    id_filter = ("subnet-", "subnet-id")
    not_found = "InvalidSubnetID.NotFound"

    def expand(self, declared: Declared[Network]) -> Iterable[Resource]:
        cidr = declared.settings.cidr or f"10.99.{zlib.crc32(declared.name.encode()) % 256}.0/24"
        if is_pending(cidr):
            raise SettingError("cidr", "chooses the VPC, so it cannot refer to a resource; write it out")
        addresses = ipaddress.ip_network(cidr)
        if addresses.version != 4 or not _WIDEST <= addresses.prefixlen <= _NARROWEST:
            raise SettingError("cidr", "a subnet on AWS is IPv4, from /16 to /28; write one such as 10.10.0.0/24")
        around = addresses.supernet(new_prefix=_WIDEST)
        name = f"{'-'.join(str(around).split('.')[:2])}@{declared.provider}"
        vpc, gateway = f"vpcs.{name}", f"gateways.{name}"
        spec = {"cidr": cidr, "vpc": reference(vpc), "zone": declared.options.zone, "tags": declared.options.tags}
        return [
            Resource(vpc, "vpc", {"cidr": str(around)}),
            Resource(gateway, "gateway", {"vpc": reference(vpc)}, uses=(vpc,)),
            # A gateway cannot be detached while a machine behind it has a public address.
            Resource(declared.key, "network", spec, uses=(vpc, gateway)),
        ]

    async def resolve(self, request: Request, lookups: Lookups) -> Mapping[str, Any]:
        return {"zone": await zones.choose(self.api, lookups, request.spec["zone"])}

    def read(self, item: Item, request: Request | None) -> Observed:
        outputs = {"cidr": item.get("CidrBlock"), "vpc": item["VpcId"], "zone": item["AvailabilityZone"]}
        phase = {"available": Phase.READY, "pending": Phase.PENDING}.get(item["State"], Phase.FAILED)
        message = "" if phase == Phase.READY else f"it is {item['State']}"
        return Observed(item["SubnetId"], phase, tags_of(item), outputs, message, raw=item["AvailableIpAddressCount"])

    async def create(self, request: Request) -> Observed:
        made = await self.api.call(
            "create_subnet",
            passing=[Vpc.not_found],
            VpcId=request.spec["vpc"],
            CidrBlock=request.spec["cidr"],
            AvailabilityZone=request.resolved["zone"],
            TagSpecifications=self.tagging(request),
        )
        # Not ready before it is listed, as what follows may look it up.
        return Observed(made["Subnet"]["SubnetId"], Phase.PENDING, request.labels)

    async def delete(self, observed: Observed) -> None:
        await self.remove("delete_subnet", SubnetId=observed.id)
