"""What all kinds share, and what Neutron's kinds and the links between resources share."""

from __future__ import annotations

import dataclasses
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from encamp.provider import (
    Declared,
    Kind,
    Label,
    Lookups,
    Observed,
    PermanentError,
    Query,
    Request,
    Resource,
    SettingError,
)
from encamp.providers.openstack import labels
from encamp.providers.openstack.api import Api, Item
from encamp.providers.openstack.names import Listing
from encamp.providers.openstack.refusals import NoServiceError, RefusalError

if TYPE_CHECKING:
    from encamp.providers.openstack import OpenStackProvider  # noqa: F401 (named as text below)

Expected = Mapping[str, Request]  # by token
_NOT_OFFERED = (403, 404, 501)


class Base(Kind["OpenStackProvider"]):
    @property
    def api(self) -> Api:
        return self.provider.api

    async def resolve(self, request: Request, lookups: Lookups) -> Mapping[str, Any]:
        """As `check`. Under "needs", it says what the resource takes of each quota."""
        return {}

    @abstractmethod
    async def look(self, query: Query, expected: Expected) -> Iterable[Observed]:
        """As `observe`."""

    async def check(self, request: Request, lookups: Lookups) -> Mapping[str, Any]:
        try:
            return {"project": await self.api.project(), **await self.resolve(request, lookups)}
        except NoServiceError as error:
            raise SettingError("", str(error)) from error

    async def observe(self, query: Query) -> Iterable[Observed]:
        project = await self.api.project()
        for made_in in {request.resolved.get("project", project) for request in query.expected} - {project}:
            # Another project's listing would show it as gone, and `down` would forget it.
            raise PermanentError(f"it is in OpenStack project {made_in}; log in to that, not to {project}")
        try:
            return await self.look(query, {request.token: request for request in query.expected})
        except RefusalError as error:
            # A sweep asks for every kind, and a cloud need not offer them all to everybody.
            if query.expected or error.status not in _NOT_OFFERED or self.is_everywhere:
                raise
            return []

    is_everywhere: ClassVar[bool] = False  # no cloud lacks it, so a refused listing is a fault


class Named(Base):
    """A kind that can be external."""

    outputs: ClassVar[frozenset[str]] = frozenset({"managed"})

    @property
    @abstractmethod
    def listing(self) -> Listing: ...

    @abstractmethod
    async def describe(self, item: Item, request: Request) -> Observed:
        """One that somebody else made."""

    def adopt(self, declared: Declared[Any], itself: Resource) -> Iterable[Resource]:
        return [dataclasses.replace(itself, spec={**itself.spec, "required": True})]

    async def find(self, request: Request) -> Observed | None:
        search = self.listing.require if request.spec.get("required") else self.listing.find
        if (item := await search(request.spec["name"], request.spec.get("setting", "name"))) is None:
            return None
        found = await self.describe(item, request)
        return dataclasses.replace(found, outputs={**(found.outputs or {}), "managed": False})


class InNeutron(Named):
    """Neutron takes no tags in a create call, so the labels are its description."""

    relabels = True
    noun: ClassVar[str]
    path: ClassVar[str]
    name_field: ClassVar[str] = "name"

    @property
    def key(self) -> str:
        return self.path.strip("/").replace("-", "_")

    @property
    def listing(self) -> Listing:
        return Listing(self.api.neutron, self.noun, self.path, self.key, name_field=self.name_field)

    @abstractmethod
    def read(self, item: Item, request: Request | None) -> Observed: ...

    async def advance(self, request: Request, observed: Observed) -> Observed | None:
        """As `update`, for all but labels."""
        return observed

    async def describe(self, item: Item, request: Request) -> Observed:
        return self.read(item, None)

    async def ours(self, query: Query) -> list[Item]:
        items = await self.listing.all(project_id=await self.api.project())
        return [item for item in items if (found := labels_of(item)) and query.labels.items() <= found.items()]

    async def look(self, query: Query, expected: Expected) -> Iterable[Observed]:
        return [self.read(item, expected.get(labels_of(item)[Label.TOKEN])) for item in await self.ours(query)]

    async def make(self, request: Request, **fields: Any) -> Item:
        name = {"name": request.name} if self.name_field == "name" else {}
        body = {**name, "description": labels.packed(request.labels), **given(fields)}
        made: Item = (await self.api.neutron.call("POST", self.path, {self.key[:-1]: body}))[self.key[:-1]]
        return made

    async def put(self, item_id: str, **fields: Any) -> None:
        await self.api.neutron.call("PUT", f"{self.path}/{item_id}", {self.key[:-1]: fields})

    async def update(self, request: Request, observed: Observed) -> Observed | None:
        if request.changed == {"labels"}:
            await self.put(observed.id, description=labels.packed(request.labels))
            return None
        return await self.advance(request, observed)

    async def delete(self, observed: Observed) -> None:
        # What held it lets go a little after it is itself gone.
        await self.api.neutron.attempt("DELETE", f"{self.path}/{observed.id}", passing=[409])


class Link(Base):
    """Joins something to a server. It takes no labels: it is found on its two ends, and ends with either.

    Its spec has "server", and under "managed" whether each end is ours.
    """

    ends_with_machine = True
    relabels = True  # it has none to change, and so needs no marker
    missing: ClassVar[str]  # what to say when two external ends are not joined
    setting: ClassVar[str]

    @abstractmethod
    async def links(self, requests: list[Request]) -> Iterable[Observed]: ...

    async def look(self, query: Query, expected: Expected) -> Iterable[Observed]:
        return await self.links(list(query.expected)) if query.expected else []

    async def update(self, request: Request, observed: Observed) -> Observed | None:
        return None

    async def find(self, request: Request) -> Observed | None:
        """Between two external ends, it is external too. None has it made."""
        if any(end is not False for end in request.spec["managed"]):
            return None
        for found in await self.links([request]):
            return found
        raise SettingError(
            self.setting, f"{self.missing}, and Encamp changes neither; attach it yourself".format(**request.spec)
        )


def labels_of(item: Item) -> dict[str, str]:
    return labels.unpacked(item.get("description"))


def given(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def unchanged_since(item: Item) -> dict[str, str]:
    """Makes Neutron answer 412, which is tried again, if somebody has changed it since we read it."""
    return {"If-Match": f"revision_number={item['revision_number']}"} if "revision_number" in item else {}


async def ports_of(api: Api, servers: Iterable[str]) -> dict[str, list[Item]]:
    found: dict[str, list[Item]] = {server: [] for server in servers}
    for port in await api.neutron.pages_for("/ports", "ports", "device_id", found):
        found[port["device_id"]].append(port)
    return found


def address_of(port: Item, version: int = 4) -> str | None:
    """Its fixed address of that family, or else of the other."""
    addresses = [str(fixed["ip_address"]) for fixed in port["fixed_ips"]]
    return min(addresses, key=lambda address: (":" in address) != (version == 6), default=None)
