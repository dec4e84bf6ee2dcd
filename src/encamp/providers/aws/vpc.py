"""The VPC around the networks of one /16."""

from __future__ import annotations

from encamp.provider import Observed, Phase, Request
from encamp.providers.aws.api import Item
from encamp.providers.aws.tagged import Tagged, tags_of


class Vpc(Tagged):
    resource_type = "vpc"
    listing = ("describe_vpcs", "Vpcs")
    id_filter = ("vpc-", "vpc-id")
    not_found = "InvalidVpcID.NotFound"

    def read(self, item: Item, request: Request | None) -> Observed:
        return Observed(item["VpcId"], Phase.READY if item["State"] == "available" else Phase.PENDING, tags_of(item))

    async def create(self, request: Request) -> Observed:
        made = await self.api.call(
            "create_vpc", CidrBlock=request.spec["cidr"], TagSpecifications=self.tagging(request)
        )
        return Observed(made["Vpc"]["VpcId"], Phase.PENDING, request.labels)

    async def delete(self, observed: Observed) -> None:
        await self.remove("delete_vpc", VpcId=observed.id)
