"""Elastic IPs, and their associations with machines."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypedDict

from encamp.provider import Observed, PermanentError, Phase, Query, Request
from encamp.providers.aws.api import Item
from encamp.providers.aws.base import AwsKind, TaggedKind, TaggedSpec, tags_of

_NOT_ASSOCIATED = ("InvalidAssociationID.NotFound",)


class Address(TaggedKind):
    outputs = frozenset({"address"})
    resource_type = "elastic-ip"
    listing = ("describe_addresses", "Addresses")
    id_filter = ("eipalloc-", "allocation-id")
    name_filter = "public-ip"
    not_found = "InvalidAllocationID.NotFound"

    def observed(self, item: Item, request: Request[TaggedSpec] | None) -> Observed:
        outputs = {"address": item["PublicIp"]}
        return Observed(item["AllocationId"], Phase.READY, tags_of(item), outputs, raw=item.get("AssociationId"))

    async def create(self, request: Request[TaggedSpec]) -> Observed:
        made = await self.api.call("allocate_address", Domain="vpc", TagSpecifications=self.tag_specifications(request))
        return Observed(made["AllocationId"], Phase.READY, request.labels, {"address": made["PublicIp"]})

    async def delete(self, observed: Observed) -> None:
        if observed.raw:  # with no records, nothing else knows of its link to an external machine
            await self.api.try_call("disassociate_address", _NOT_ASSOCIATED, AssociationId=observed.raw)
        # Releasing it twice is an AuthFailure once another account has it. Bad credentials fail the next listing.
        gone = [self.not_found, "AuthFailure"]
        await self.api.try_call("release_address", gone, transient=["InvalidIPAddress.InUse"], AllocationId=observed.id)


class AssociationSpec(TypedDict):
    allocation: str
    address: str
    interface: str
    on_external: bool


class Association(AwsKind):
    """An Elastic IP on a machine. It takes no tags, and is found on its address."""

    ends_with_machine = True

    async def observe(self, query: Query) -> Iterable[Observed]:
        expected: Sequence[Request[AssociationSpec]] = query.expected
        wanted = {request.spec["allocation"] for request in expected}
        addresses = await self.api.describe_each(*Address.listing, "allocation-id", wanted)
        return [
            _observed(request, address["AssociationId"])
            for request in expected
            for address in addresses
            if address["AllocationId"] == request.spec["allocation"]
            and address.get("NetworkInterfaceId") == request.spec["interface"]
        ]

    async def create(self, request: Request[AssociationSpec]) -> Observed:
        if request.spec["on_external"]:  # EC2 would take the address that it has away, unasked
            for held in await self.api.describe(*Address.listing, {"network-interface-id": request.spec["interface"]}):
                if held["AllocationId"] != request.spec["allocation"]:
                    raise PermanentError(f"the machine has the Elastic IP {held['PublicIp']} already; drop `public_ip`")
        made = await self.api.call(
            "associate_address",
            transient=[Address.not_found, "InvalidNetworkInterfaceID.NotFound", "IncorrectInstanceState"],
            AllocationId=request.spec["allocation"],
            NetworkInterfaceId=request.spec["interface"],
            AllowReassociation=False,  # by default, EC2 takes it from whichever machine has it
        )
        return _observed(request, made["AssociationId"])

    async def delete(self, observed: Observed) -> None:
        await self.api.try_call("disassociate_address", _NOT_ASSOCIATED, AssociationId=observed.id)


def _observed(request: Request[AssociationSpec], association: str) -> Observed:
    address = request.spec["address"]
    return Observed(association, Phase.READY, request.labels, {"address": address, "addresses": {"public": address}})
