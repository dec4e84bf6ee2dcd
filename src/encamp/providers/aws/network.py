"""Networks, which are subnets. Those of one /16 share a VPC and its gateway, so that one machine can be on several."""

from __future__ import annotations

import dataclasses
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
    Query,
    Request,
    Resource,
    SettingError,
    TransientError,
    is_pending,
    listed,
    reference,
)
from encamp.providers.aws import guard_duty, zones
from encamp.providers.aws.api import Item
from encamp.providers.aws.base import TaggedKind, TaggedSpec, tags_of
from encamp.providers.aws.errors import StillInUseError
from encamp.providers.aws.options import ZoneOptions

_WIDEST, _NARROWEST = 16, 28
_ANYWHERE = "0.0.0.0/0"
_INTERFACES = ("describe_network_interfaces", "NetworkInterfaces")
_TABLES = ("describe_route_tables", "RouteTables")


class SubnetSpec(TaggedSpec):
    cidr: str
    vpc: str
    zone: str | None


class VpcSpec(TaggedSpec):
    cidr: str


class GatewaySpec(TaggedSpec):
    vpc: str


class Subnet(TaggedKind):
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
        spec = SubnetSpec(cidr=cidr, vpc=reference(vpc), zone=declared.options.zone, tags=declared.options.tags)
        return [
            Resource(vpc, "vpc", VpcSpec(cidr=str(around))),
            Resource(gateway, "gateway", GatewaySpec(vpc=reference(vpc)), uses=(vpc,)),
            # A gateway cannot be detached while a machine behind it has a public address.
            Resource(declared.key, "network", spec, uses=(vpc, gateway)),
        ]

    async def resolve(self, request: Request[SubnetSpec], lookups: Lookups) -> Mapping[str, Any]:
        return {"zone": await zones.choose(self.api, lookups, request.spec["zone"])}

    def observed(self, item: Item, request: Request[SubnetSpec] | None) -> Observed:
        outputs = {"cidr": item.get("CidrBlock"), "vpc": item["VpcId"], "zone": item["AvailabilityZone"]}
        phase = {"available": Phase.READY, "pending": Phase.PENDING}.get(item["State"], Phase.FAILED)
        message = "" if phase == Phase.READY else f"it is {item['State']}"
        return Observed(item["SubnetId"], phase, tags_of(item), outputs, message, raw=item["AvailableIpAddressCount"])

    async def create(self, request: Request[SubnetSpec]) -> Observed:
        made = await self.api.call(
            "create_subnet",
            transient=[Vpc.not_found],
            VpcId=request.spec["vpc"],
            CidrBlock=request.spec["cidr"],
            AvailabilityZone=request.resolved["zone"],
            TagSpecifications=self.tag_specifications(request),
        )
        # Not ready before it is listed, as what follows may look it up.
        return Observed(made["Subnet"]["SubnetId"], Phase.PENDING, request.labels)

    async def delete(self, observed: Observed) -> None:
        try:
            await self.remove("delete_subnet", SubnetId=observed.id)
        except StillInUseError as error:
            holders = await self.api.describe(*_INTERFACES, {"subnet-id": observed.id})
            for vpc in {each["VpcId"] for each in holders if each.get("InterfaceType") == "vpc_endpoint"}:
                await guard_duty.leave_subnet(self.api, vpc, observed.id)
            named = [
                f"{each['NetworkInterfaceId']} ({each.get('Description') or 'no description'})" for each in holders
            ]
            raise TransientError(f"{error}; it holds {listed(named)}" if named else str(error), refused=True) from error


class Vpc(TaggedKind):
    resource_type = "vpc"
    listing = ("describe_vpcs", "Vpcs")
    id_filter = ("vpc-", "vpc-id")
    not_found = "InvalidVpcID.NotFound"

    def observed(self, item: Item, request: Request[VpcSpec] | None) -> Observed:
        return Observed(item["VpcId"], Phase.READY if item["State"] == "available" else Phase.PENDING, tags_of(item))

    async def create(self, request: Request[VpcSpec]) -> Observed:
        made = await self.api.call(
            "create_vpc", CidrBlock=request.spec["cidr"], TagSpecifications=self.tag_specifications(request)
        )
        return Observed(made["Vpc"]["VpcId"], Phase.PENDING, request.labels)

    async def delete(self, observed: Observed) -> None:
        try:
            await self.remove("delete_vpc", VpcId=observed.id)
        except StillInUseError:
            await guard_duty.leave_vpc(self.api, observed.id)
            raise


class Gateway(TaggedKind):
    """A VPC's internet gateway, with the default route to it in the VPC's main table."""

    resource_type = "internet-gateway"
    listing = ("describe_internet_gateways", "InternetGateways")
    id_filter = ("igw-", "internet-gateway-id")
    not_found = "InvalidInternetGatewayID.NotFound"

    def observed(self, item: Item, request: Request[GatewaySpec] | None) -> Observed:
        vpcs = [link["VpcId"] for link in item.get("Attachments", ())]
        phase = Phase.READY if vpcs else Phase.INCOMPLETE
        return Observed(item["InternetGatewayId"], phase, tags_of(item), raw=vpcs)

    async def complete(self, found: list[Observed], query: Query) -> list[Observed]:
        if not query.outputs:
            return found
        tables = await self.api.describe_each(*_TABLES, "vpc-id", {vpc for each in found for vpc in each.raw})
        routed = {route.get("GatewayId") for table in tables for route in table["Routes"]}
        return [each if each.id in routed else dataclasses.replace(each, phase=Phase.INCOMPLETE) for each in found]

    async def create(self, request: Request[GatewaySpec]) -> Observed:
        made = await self.api.call("create_internet_gateway", TagSpecifications=self.tag_specifications(request))
        return Observed(made["InternetGateway"]["InternetGatewayId"], Phase.INCOMPLETE, request.labels, raw=[])

    async def update_settings(self, request: Request[GatewaySpec], observed: Observed) -> Observed:
        vpc, early = request.spec["vpc"], [self.not_found, Vpc.not_found, "InvalidGatewayID.NotFound"]
        await self.api.try_call(
            "attach_internet_gateway",
            ["Resource.AlreadyAssociated"],
            transient=early,
            InternetGatewayId=observed.id,
            VpcId=vpc,
        )
        tables = await self.api.describe(*_TABLES, {"vpc-id": vpc, "association.main": "true"})
        if not tables:
            raise TransientError(f"the route table of {vpc} is not listed yet")
        route = {"RouteTableId": tables[0]["RouteTableId"], "DestinationCidrBlock": _ANYWHERE, "GatewayId": observed.id}
        if await self.api.try_call("create_route", ["RouteAlreadyExists"], transient=early, **route) is None:
            await self.api.call("replace_route", transient=early, **route)  # it led to a gateway that is gone
        return Observed(observed.id, Phase.READY, request.labels, raw=[vpc])

    async def delete(self, observed: Observed) -> None:
        for vpc in observed.raw or ():
            await self.api.try_call(
                "detach_internet_gateway",
                [self.not_found, Vpc.not_found, "Gateway.NotAttached"],
                transient=["DependencyViolation"],
                InternetGatewayId=observed.id,
                VpcId=vpc,
            )
        await self.remove("delete_internet_gateway", InternetGatewayId=observed.id)
