"""The public key that machines let in. All machines with one key share one pair."""

from __future__ import annotations

from encamp.provider import Observed, Phase, Request, TransientError
from encamp.providers.aws.api import Item
from encamp.providers.aws.base import TaggedKind, TaggedSpec, tags_of


class KeyPairSpec(TaggedSpec):
    public_key: str


class KeyPair(TaggedKind):
    idempotent = deletes_at_once = True
    outputs = frozenset({"name"})
    resource_type = "key-pair"
    listing = ("describe_key_pairs", "KeyPairs")
    id_filter = ("key-", "key-pair-id")
    name_filter = "key-name"
    not_found = "InvalidKeyPair.NotFound"

    def observed(self, item: Item, request: Request[KeyPairSpec] | None) -> Observed:
        return Observed(item["KeyPairId"], Phase.READY, tags_of(item), {"name": item["KeyName"]})

    async def create(self, request: Request[KeyPairSpec]) -> Observed:
        made = await self.api.try_call(
            "import_key_pair",
            ["InvalidKeyPair.Duplicate"],
            KeyName=request.name,
            PublicKeyMaterial=request.spec["public_key"].encode(),
            TagSpecifications=self.tag_specifications(request),
        )
        if made is None:
            raise TransientError("an earlier call has made it")
        return Observed(made["KeyPairId"], Phase.INCOMPLETE, request.labels)

    async def update_settings(self, request: Request[KeyPairSpec], observed: Observed) -> Observed | None:
        """Looks whether it is listed yet. Until then, every launch that names it would be refused and sent again."""
        return await self.by_name(observed.id)

    async def delete(self, observed: Observed) -> None:
        # EC2 takes either. Emulators know only the name, which holds our token and so is as sure.
        name = (observed.outputs or {}).get("name")
        await self.remove("delete_key_pair", KeyName=name, KeyPairId=None if name else observed.id)
