"""What all kinds share, and what Neutron's kinds and the links between resources share."""

from __future__ import annotations

import dataclasses
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NotRequired, TypedDict, TypeVar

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
from encamp.providers.openstack.collection import ApiCollection
from encamp.providers.openstack.errors import NoServiceError, RefusalError

if TYPE_CHECKING:
    from encamp.providers.openstack import OpenStackProvider  # noqa: F401 (named as text below)

S = TypeVar("S", bound=Mapping[str, Any])
Expected = Mapping[str, Request[S]]  # by token, and by id for what has lost its labels
_NOT_OFFERED = (403, 404, 501)
# "as" is its name in messages and outputs. "managed" says of the server, and then of the other end, whether it is ours.
LinkSpec = TypedDict("LinkSpec", {"as": str, "server": str, "managed": list[bool | str]})


class ExternalSpec(TypedDict):
    name: str
    required: NotRequired[bool]
    setting: NotRequired[str]  # the one to blame if it is missing


class OpenStackKind(Kind["OpenStackProvider"]):
    holds_data: ClassVar[bool] = False
    always_offered: ClassVar[bool] = False  # no cloud lacks it, so a refused listing is a fault

    @property
    def api(self) -> Api:
        return self.provider.api

    async def resolve(self, request: Request, lookups: Lookups) -> Mapping[str, Any]:
        """Resolves the spec's names. Under "needs", it says what the resource takes of each quota."""
        return {}

    @abstractmethod
    async def list_all(self, query: Query, expected: Expected[Any]) -> Iterable[Observed]:
        """Lists everything of this kind that may carry the query's labels."""

    async def check(self, request: Request, lookups: Lookups) -> Mapping[str, Any]:
        try:
            return {"project": await self.api.project(), **await self.resolve(request, lookups)}
        except NoServiceError as error:
            raise SettingError("", str(error)) from error

    async def observe(self, query: Query) -> Iterable[Observed]:
        project = await self.api.project()
        for request in query.expected:
            # For a record too old to have the cloud's identity.
            made_in = request.resolved.get("project", project)
            if made_in != project:
                raise PermanentError(f"it is in OpenStack project {made_in}; log in to that, not to {project}")
        try:
            return await self.list_all(query, {request.token: request for request in query.expected})
        except RefusalError as error:
            # A sweep asks for every kind, and a cloud need not offer them all to everybody.
            if query.expected or error.status not in _NOT_OFFERED or self.always_offered:
                raise
            return []


class NamedKind(OpenStackKind):
    """A kind that can be found by name, and so can be external."""

    outputs: ClassVar[frozenset[str]] = frozenset({"managed"})

    @property
    @abstractmethod
    def collection(self) -> ApiCollection: ...

    @abstractmethod
    async def ours(self, query: Query) -> list[Item]:
        """Lists the items that may carry the query's labels."""

    @abstractmethod
    async def translate(self, items: list[Item], expected: Expected[Any], outputs: bool) -> Iterable[Observed]:
        """Translates items of ours. Only with `outputs` does it make further calls to complete them."""

    async def describe(self, item: Item, request: Request) -> Observed:
        """Translates an item that somebody else made."""
        [found] = await self.translate([item], {}, outputs=True)
        return found

    async def list_all(self, query: Query, expected: Expected[Any]) -> Iterable[Observed]:
        return await self.translate(await self.ours(query), expected, query.outputs)

    async def observe_by_id(self, request: Request) -> Observed | None:
        item = await self.collection.by_id(str(request.id))
        if item is None:
            return None
        expected = {request.token: request, item["id"]: request}
        return next(iter(await self.translate([item], expected, outputs=True)), None)

    def adopt(self, declared: Declared[Any], itself: Resource) -> Iterable[Resource]:
        return [dataclasses.replace(itself, spec={**itself.spec, "required": True})]

    async def find(self, request: Request) -> Observed | None:
        spec: ExternalSpec = request.spec
        search = self.collection.require if spec.get("required") else self.collection.find
        item = await search(spec["name"], spec.get("setting", "name"))
        if item is None:
            return None
        found = await self.describe(item, request)
        return dataclasses.replace(found, outputs={**(found.outputs or {}), "managed": False})


class NeutronKind(NamedKind):
    """A kind of Neutron's, which takes no tags in a create call. The labels are therefore its description."""

    relabels = deletes_at_once = True
    noun: ClassVar[str]
    path: ClassVar[str]
    name_field: ClassVar[str] = "name"

    @property
    def key(self) -> str:
        return self.path.strip("/").replace("-", "_")

    @property
    def collection(self) -> ApiCollection:
        return ApiCollection(self.api.neutron, self.noun, self.path, self.key, name_field=self.name_field)

    @abstractmethod
    def observed(self, item: Item, request: Request | None) -> Observed: ...

    async def update_settings(self, request: Request, observed: Observed) -> Observed | None:
        """Takes the next step towards `request`, in everything but labels."""
        return observed

    async def ours(self, query: Query) -> list[Item]:
        items = await self.collection.all(project_id=await self.api.project())
        return [item for item in items if labels_of(item) and query.labels.items() <= labels_of(item).items()]

    async def translate(self, items: list[Item], expected: Expected[Any], outputs: bool) -> Iterable[Observed]:
        return [self.observed(item, expected.get(token_of(item))) for item in items]

    async def make(self, request: Request, **fields: Any) -> Item:
        name = {"name": request.name} if self.name_field == "name" else {}
        body = {**name, "description": labels.to_text(request.labels), **without_none(fields)}
        made: Item = (await self.api.neutron.call("POST", self.path, {self.key[:-1]: body}))[self.key[:-1]]
        return made

    async def update(self, request: Request, observed: Observed) -> Observed | None:
        if request.changed == {"labels"}:
            body = {self.key[:-1]: {"description": labels.to_text(request.labels)}}
            await self.api.neutron.call("PUT", f"{self.path}/{observed.id}", body)
            return None
        return await self.update_settings(request, observed)

    async def delete(self, observed: Observed) -> None:
        # What held it lets go a little after it is itself gone.
        await self.api.neutron.try_call("DELETE", f"{self.path}/{observed.id}", transient=[409])


class ServerLink(OpenStackKind):
    """Joins something to a server. It takes no labels: it is found on its two ends, and ends with either."""

    ends_with_machine = True
    relabels = True  # it has none to change, and so needs no marker
    missing: ClassVar[str]  # what to say when two external ends are not joined
    setting: ClassVar[str]

    @abstractmethod
    async def links(self, requests: list[Request]) -> list[Observed]:
        """Those of the requested links that exist."""

    async def list_all(self, query: Query, expected: Expected[Any]) -> Iterable[Observed]:
        return await self.links(list(query.expected)) if query.expected else []

    async def update(self, request: Request, observed: Observed) -> Observed | None:
        return None

    async def find(self, request: Request) -> Observed | None:
        """Finds a link between two external ends. Any other is ours to make, and gives None."""
        spec: LinkSpec = request.spec
        if any(end is not False for end in spec["managed"]):
            return None
        found = await self.links([request])
        if not found:
            missing = self.missing.format(**spec)
            raise SettingError(self.setting, f"{missing}, and Encamp changes neither; attach it yourself")
        return found[0]


def labels_of(item: Item) -> dict[str, str]:
    return labels.from_text(item.get("description"))


def token_of(item: Item) -> str:
    """A Neutron item's key in `Expected`."""
    return labels_of(item).get(Label.TOKEN) or str(item["id"])


def without_none(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def if_match(item: Item) -> dict[str, str]:
    """Makes Neutron answer 412, which is tried again, if somebody has changed it since we read it."""
    return {"If-Match": f"revision_number={item['revision_number']}"} if "revision_number" in item else {}


async def ports_of(api: Api, servers: Iterable[str]) -> dict[str, list[Item]]:
    found: dict[str, list[Item]] = {server: [] for server in servers}
    for port in await api.neutron.pages_for("/ports", "ports", "device_id", found):
        found[port["device_id"]].append(port)
    return found


def address_of(port: Item, version: int = 4) -> str | None:
    """Returns a port's fixed address of that family, or else of the other."""
    addresses = [str(fixed["ip_address"]) for fixed in port["fixed_ips"]]
    return min(addresses, key=lambda address: (":" in address) != (version == 6), default=None)
