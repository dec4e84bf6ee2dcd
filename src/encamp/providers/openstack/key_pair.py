"""The public key that machines let in. Its comment holds the labels, as a key pair has no other room for them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypedDict
from urllib.parse import quote

from encamp.provider import Observed, Phase, Query, Request, SettingError, suggest
from encamp.providers.openstack import labels
from encamp.providers.openstack.base import Expected, ExternalSpec, OpenStackKind


class KeyPairSpec(TypedDict):
    public_key: str


class KeyPair(OpenStackKind):
    outputs = frozenset({"name"})
    idempotent = relabels = deletes_at_once = always_offered = True

    async def _all(self) -> dict[str, str]:
        listed = await self.api.nova.pages("/os-keypairs", "keypairs")
        return {each["keypair"]["name"]: each["keypair"]["public_key"] for each in listed}

    async def find(self, request: Request[ExternalSpec]) -> Observed:
        name, known = request.spec["name"], await self._all()
        if name not in known:
            raise SettingError("openstack.key_pair", f"there is no key pair {name!r}; {suggest(name, known)}")
        return Observed(name, Phase.READY, outputs={"name": name})

    async def list_all(self, query: Query, expected: Expected[KeyPairSpec]) -> Iterable[Observed]:
        return [await self._observed(name, key) for name, key in (await self._all()).items()]

    async def observe_by_id(self, request: Request[KeyPairSpec]) -> Observed | None:
        answer = await self.api.nova.try_call("GET", _path(str(request.id)))
        return await self._observed(str(request.id), answer["keypair"]["public_key"]) if answer else None

    async def _observed(self, name: str, key: str) -> Observed:
        # A key pair is its user's in every project, and belongs to the environments of one.
        comment = key.partition(f" {await self.api.project()} ")[2]
        return Observed(name, Phase.READY, labels.from_text(comment), {"name": name})

    async def create(self, request: Request[KeyPairSpec]) -> Observed:
        key = f"{request.spec['public_key']} {await self.api.project()} {labels.to_text(request.labels)}"
        # A name that is taken was taken by an earlier call.
        body = {"keypair": {"name": request.name, "public_key": key}}
        await self.api.nova.try_call("POST", "/os-keypairs", body, ignore=[409])
        return Observed(request.name, Phase.READY, request.labels, {"name": request.name})

    async def update(self, request: Request[KeyPairSpec], observed: Observed) -> Observed:
        """Makes the pair anew, as it cannot change. Servers that have booted do not miss it."""
        await self.delete(observed)
        return await self.create(request)

    async def delete(self, observed: Observed) -> None:
        await self.api.nova.try_call("DELETE", _path(observed.id))


def _path(name: str) -> str:
    return f"/os-keypairs/{quote(name, safe='')}"
