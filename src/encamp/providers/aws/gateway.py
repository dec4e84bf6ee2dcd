"""A VPC's internet gateway, with the default route to it in the VPC's main table."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from encamp.provider import Observed, Phase, Query, Request, TransientError
from encamp.providers.aws.api import Item
from encamp.providers.aws.tagged import Tagged, tags_of
from encamp.providers.aws.vpc import Vpc

_ANYWHERE = "0.0.0.0/0"
_TABLES = ("describe_route_tables", "RouteTables")


class Gateway(Tagged):
    resource_type = "internet-gateway"
    listing = ("describe_internet_gateways", "InternetGateways")
    id_filter = ("igw-", "internet-gateway-id")
    not_found = "InvalidInternetGatewayID.NotFound"

    def read(self, item: Item, request: Request | None) -> Observed:
        vpcs = [link["VpcId"] for link in item.get("Attachments", ())]
        phase = Phase.READY if vpcs else Phase.INCOMPLETE
        return Observed(item["InternetGatewayId"], phase, tags_of(item), raw=vpcs)

    async def observe(self, query: Query) -> Iterable[Observed]:
        found = list(await super().observe(query))
        if not query.outputs:
            return found
        tables = await self.api.describe_each(*_TABLES, "vpc-id", {vpc for each in found for vpc in each.raw})
        routed = {route.get("GatewayId") for table in tables for route in table["Routes"]}
        return [each if each.id in routed else dataclasses.replace(each, phase=Phase.INCOMPLETE) for each in found]

    async def create(self, request: Request) -> Observed:
        made = await self.api.call("create_internet_gateway", TagSpecifications=self.tagging(request))
        return Observed(made["InternetGateway"]["InternetGatewayId"], Phase.INCOMPLETE, request.labels, raw=[])

    async def advance(self, request: Request, observed: Observed) -> Observed:
        vpc, early = request.spec["vpc"], [self.not_found, Vpc.not_found, "InvalidGatewayID.NotFound"]
        await self.api.attempt(
            "attach_internet_gateway",
            ["Resource.AlreadyAssociated"],
            passing=early,
            InternetGatewayId=observed.id,
            VpcId=vpc,
        )
        tables = await self.api.describe(*_TABLES, {"vpc-id": vpc, "association.main": "true"})
        if not tables:
            raise TransientError(f"the route table of {vpc} is not listed yet")
        route = {"RouteTableId": tables[0]["RouteTableId"], "DestinationCidrBlock": _ANYWHERE, "GatewayId": observed.id}
        if await self.api.attempt("create_route", ["RouteAlreadyExists"], passing=early, **route) is None:
            await self.api.call("replace_route", passing=early, **route)  # it led to a gateway that is gone
        return Observed(observed.id, Phase.READY, request.labels, raw=[vpc])

    async def delete(self, observed: Observed) -> None:
        for vpc in observed.raw:
            await self.api.attempt(
                "detach_internet_gateway",
                [self.not_found, Vpc.not_found, "Gateway.NotAttached"],
                passing=["DependencyViolation"],
                InternetGatewayId=observed.id,
                VpcId=vpc,
            )
        await self.remove("delete_internet_gateway", InternetGatewayId=observed.id)
