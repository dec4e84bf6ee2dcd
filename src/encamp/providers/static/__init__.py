"""Machines that exist already. Encamp logs in to them and configures them, and never makes or removes one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, ClassVar, TypedDict

from encamp.provider import (
    Declared,
    Kind,
    Machine,
    Observed,
    PermanentError,
    Phase,
    Provider,
    Query,
    Request,
    Resource,
    SettingError,
)


class StaticSpec(TypedDict):
    address: str


class StaticMachine(Kind["StaticProvider"]):
    understands = frozenset({"address"})
    timeout = 120.0

    def expand(self, declared: Declared[Machine]) -> Iterable[Resource]:
        if not declared.settings.address:
            raise SettingError("address", "a static machine needs one, such as `address: host.example.test`")
        return [Resource(declared.key, "machine", StaticSpec(address=declared.settings.address), external=True)]

    def adopt(self, declared: Declared[Machine], itself: Resource) -> Iterable[Resource]:
        return self.expand(declared)

    async def find(self, request: Request[StaticSpec]) -> Observed:
        return Observed(request.spec["address"], Phase.READY, outputs={"address": request.spec["address"]})

    async def observe(self, query: Query) -> Iterable[Observed]:
        return []  # none of them is Encamp's

    async def create(self, request: Request) -> Observed:
        raise PermanentError("a static machine cannot be made")

    async def delete(self, observed: Observed) -> None:
        raise PermanentError("a static machine cannot be deleted")


class StaticProvider(Provider):
    kinds: ClassVar[dict[str, type[Kind[Any]]]] = {"machine": StaticMachine}
    server_risk = "would log in with the server's own SSH identity"
    grace = 0.0

    async def diagnose(self) -> str:
        return "needs no set-up"
