"""The public key that machines let in. Its comment holds the labels, as a key pair has no other room for them."""

from __future__ import annotations

from collections.abc import Iterable
from urllib.parse import quote

from encamp.provider import Observed, Phase, Query, Request, SettingError
from encamp.providers.openstack import labels
from encamp.providers.openstack.base import Base, Expected
from encamp.text import suggest


class KeyPair(Base):
    outputs = frozenset({"name"})
    idempotent = relabels = is_everywhere = True

    async def _all(self) -> dict[str, str]:
        listed = await self.api.nova.pages("/os-keypairs", "keypairs")
        return {each["keypair"]["name"]: each["keypair"]["public_key"] for each in listed}

    async def find(self, request: Request) -> Observed:
        name, known = request.spec["name"], await self._all()
        if name not in known:
            raise SettingError("openstack.key_pair", f"there is no key pair {name!r}; {suggest(name, known)}")
        return Observed(name, Phase.READY, outputs={"name": name})

    async def look(self, query: Query, expected: Expected) -> Iterable[Observed]:
        # A key pair is its user's in every project, and belongs to the environments of one.
        mark = f" {await self.api.project()} "
        return [
            Observed(name, Phase.READY, labels.unpacked(key.partition(mark)[2]), {"name": name})
            for name, key in (await self._all()).items()
        ]

    async def create(self, request: Request) -> Observed:
        key = f"{request.spec['public_key']} {await self.api.project()} {labels.packed(request.labels)}"
        # A name that is taken was taken by an earlier call.
        await self.api.nova.attempt(
            "POST", "/os-keypairs", {"keypair": {"name": request.name, "public_key": key}}, [409]
        )
        return Observed(request.name, Phase.READY, request.labels, {"name": request.name})

    async def update(self, request: Request, observed: Observed) -> Observed:
        """A pair cannot change, and servers that have booted do not miss it."""
        await self.delete(observed)
        return await self.create(request)

    async def delete(self, observed: Observed) -> None:
        await self.api.nova.attempt("DELETE", f"/os-keypairs/{quote(observed.id, safe='')}")
