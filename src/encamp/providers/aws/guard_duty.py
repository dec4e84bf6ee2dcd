"""GuardDuty's runtime monitoring adds an endpoint and a group to each VPC. They go only as a VPC of ours does."""

from __future__ import annotations

from encamp.providers.aws.api import Api

_ITS_TAG = {"tag:GuardDutyManaged": "true"}


async def leave_subnet(api: Api, vpc: str, subnet: str) -> None:
    """Takes its endpoint out of a subnet that is being deleted. It stays in the VPC's others."""
    for endpoint in await api.describe("describe_vpc_endpoints", "VpcEndpoints", {"vpc-id": vpc, **_ITS_TAG}):
        if endpoint["SubnetIds"] == [subnet]:
            await api.call("delete_vpc_endpoints", VpcEndpointIds=[endpoint["VpcEndpointId"]])
        elif subnet in endpoint["SubnetIds"]:
            await api.call(
                "modify_vpc_endpoint",
                transient=["InvalidParameter", "InvalidState"],  # another subnet is leaving it at the same time
                VpcEndpointId=endpoint["VpcEndpointId"],
                RemoveSubnetIds=[subnet],
            )


async def leave_vpc(api: Api, vpc: str) -> None:
    for group in await api.describe("describe_security_groups", "SecurityGroups", {"vpc-id": vpc, **_ITS_TAG}):
        await api.try_call(
            "delete_security_group",
            ["InvalidGroup.NotFound"],
            transient=["DependencyViolation"],
            GroupId=group["GroupId"],
        )
