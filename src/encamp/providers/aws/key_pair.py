"""The public key that machines let in. All machines with one key share one pair."""

from __future__ import annotations

from encamp.provider import Observed, Phase, Request, TransientError
from encamp.providers.aws.api import Item
from encamp.providers.aws.tagged import Tagged, tags_of


class KeyPair(Tagged):
    idempotent = True
    outputs = frozenset({"name"})
    resource_type = "key-pair"
    listing = ("describe_key_pairs", "KeyPairs")
    id_filter = ("key-", "key-pair-id")
    name_filter = "key-name"
    not_found = "InvalidKeyPair.NotFound"

    def read(self, item: Item, request: Request | None) -> Observed:
        return Observed(item["KeyPairId"], Phase.READY, tags_of(item), {"name": item["KeyName"]}, raw=item["KeyName"])

    async def create(self, request: Request) -> Observed:
        made = await self.api.attempt(
            "import_key_pair",
            ["InvalidKeyPair.Duplicate"],
            KeyName=request.name,
            PublicKeyMaterial=request.spec["public_key"].encode(),
            TagSpecifications=self.tagging(request),
        )
        if made is None:
            raise TransientError("an earlier call has made it")
        return Observed(made["KeyPairId"], Phase.INCOMPLETE, request.labels, raw=request.name)

    async def advance(self, request: Request, observed: Observed) -> Observed | None:
        """It is ready once listed. Until then, every launch that names it would be refused and sent again."""
        return await self.named(observed.id)

    async def delete(self, observed: Observed) -> None:
        await self.remove("delete_key_pair", KeyName=observed.raw)
