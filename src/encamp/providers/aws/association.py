"""An Elastic IP on a machine. It takes no tags: it is found on its address, and ends with its machine."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from encamp.provider import Kind, Observed, PermanentError, Phase, Query, Request
from encamp.providers.aws.address import NOT_ASSOCIATED, Address

if TYPE_CHECKING:
    from encamp.providers.aws import AwsProvider  # noqa: F401 (named as text below)


class Association(Kind["AwsProvider"]):
    ends_with_machine = True

    async def observe(self, query: Query) -> Iterable[Observed]:
        wanted = {request.spec["allocation"] for request in query.expected}
        addresses = await self.provider.api.describe_each(*Address.listing, "allocation-id", wanted)
        links = {(each["AllocationId"], each.get("NetworkInterfaceId")): each for each in addresses}
        return [
            _observed(request, link["AssociationId"])
            for request in query.expected
            if (link := links.get((request.spec["allocation"], request.spec["interface"])))
        ]

    async def create(self, request: Request) -> Observed:
        if request.spec["on_external"]:  # EC2 would take the address that it has away, unasked
            held = await self.provider.api.describe(
                *Address.listing, {"network-interface-id": request.spec["interface"]}
            )
            for other in (each for each in held if each["AllocationId"] != request.spec["allocation"]):
                raise PermanentError(f"the machine has the Elastic IP {other['PublicIp']} already; drop `public_ip`")
        made = await self.provider.api.call(
            "associate_address",
            passing=[Address.not_found, "InvalidNetworkInterfaceID.NotFound", "IncorrectInstanceState"],
            AllocationId=request.spec["allocation"],
            NetworkInterfaceId=request.spec["interface"],
            AllowReassociation=False,  # by default, EC2 takes it from whichever machine has it
        )
        return _observed(request, made["AssociationId"])

    async def delete(self, observed: Observed) -> None:
        await self.provider.api.attempt("disassociate_address", NOT_ASSOCIATED, AssociationId=observed.id)


def _observed(request: Request, association: str) -> Observed:
    address = request.spec["address"]
    return Observed(association, Phase.READY, request.labels, {"address": address, "addresses": {"public": address}})
