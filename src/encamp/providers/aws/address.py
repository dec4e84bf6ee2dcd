"""Elastic IPs."""

from __future__ import annotations

from encamp.provider import Observed, Phase, Request
from encamp.providers.aws.api import Item
from encamp.providers.aws.tagged import Tagged, tags_of

NOT_ASSOCIATED = ("InvalidAssociationID.NotFound",)


class Address(Tagged):
    outputs = frozenset({"address"})
    resource_type = "elastic-ip"
    listing = ("describe_addresses", "Addresses")
    id_filter = ("eipalloc-", "allocation-id")
    name_filter = "public-ip"
    not_found = "InvalidAllocationID.NotFound"

    def read(self, item: Item, request: Request | None) -> Observed:
        outputs = {"address": item["PublicIp"]}
        return Observed(item["AllocationId"], Phase.READY, tags_of(item), outputs, raw=item.get("AssociationId"))

    async def create(self, request: Request) -> Observed:
        made = await self.api.call("allocate_address", Domain="vpc", TagSpecifications=self.tagging(request))
        return Observed(made["AllocationId"], Phase.READY, request.labels, {"address": made["PublicIp"]})

    async def delete(self, observed: Observed) -> None:
        if observed.raw:  # with no records, nothing else knows of its link to an external machine
            await self.api.attempt("disassociate_address", NOT_ASSOCIATED, AssociationId=observed.raw)
        # Releasing it twice is an AuthFailure once another account has it. Bad credentials fail the next listing.
        gone = [self.not_found, "AuthFailure"]
        await self.api.attempt("release_address", gone, passing=["InvalidIPAddress.InUse"], AllocationId=observed.id)
