"""What AWS's kinds share: listing by tags, finding by name or id, and retagging."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NotRequired, TypedDict

from encamp.provider import Kind, Label, Lookups, Observed, PermanentError, Query, Request, SettingError, digest, listed
from encamp.providers.aws.api import Api, Item, filters
from encamp.providers.aws.errors import FORBIDDEN, RefusalError

if TYPE_CHECKING:
    from encamp.providers.aws import AwsProvider  # noqa: F401 (named as text below)

# Names the tags that came from the file, so that one that leaves it can be told from one that somebody else added.
_FROM_THE_FILE = "encamp.tags"


class TaggedSpec(TypedDict):
    tags: NotRequired[dict[str, str]]  # the file's. What several entries share has none


def _mark(key: str) -> str:
    return digest(key)[:8]


def tags_of(item: Item) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in item.get("Tags") or ()}


def by_tags(labels: Mapping[str, str]) -> dict[str, str]:
    """The filters for what Encamp has made with these labels."""
    return {f"tag:{name}": value for name, value in labels.items()} or {"tag-key": Label.ID}


class AwsKind(Kind["AwsProvider"]):
    holds_data: ClassVar[bool] = False

    @property
    def api(self) -> Api:
        return self.provider.api


class TaggedKind(AwsKind):
    """A kind that takes its labels as tags in the create call."""

    relabels = True
    id_batch = 200  # the most values that a filter takes
    updatable: ClassVar[frozenset[str]] = frozenset({"tags"})

    resource_type: ClassVar[str]  # as TagSpecifications names it
    listing: ClassVar[tuple[str, str]]  # the call, and the key of its answer
    id_filter: ClassVar[tuple[str, str]]  # how its ids start, and the filter that takes one
    name_filter: ClassVar[str] = "tag:Name"
    not_found: ClassVar[str]  # the error code for one that is gone, or not known yet

    @abstractmethod
    def observed(self, item: Item, request: Request | None) -> Observed | None:
        """Translates an item of a listing. None for one that is gone, but still listed."""

    async def resolve(self, request: Request, lookups: Lookups) -> Mapping[str, Any]:
        return {}

    async def update_settings(self, request: Request, observed: Observed) -> Observed | None:
        """Takes the next step towards `request`, in everything but tags."""
        return None

    async def items(self, wanted: Mapping[str, str | Sequence[str]]) -> list[Item]:
        return await self.api.describe(*self.listing, wanted)

    async def check(self, request: Request, lookups: Lookups) -> Mapping[str, Any]:
        account = await lookups.once("account", self.api.account)
        return {"account": account, **await self.resolve(request, lookups)}

    async def find(self, request: Request) -> Observed | None:
        return await self.by_name(request.spec["name"])

    async def by_name(self, name: str, setting: str = "name") -> Observed | None:
        """Finds the one resource that has this name or id."""
        prefix, id_filter = self.id_filter
        is_id = re.fullmatch(f"{prefix}[0-9a-f]*", name)
        without_wildcards = re.sub(r"([\\*?])", r"\\\1", name)
        items = await self.items({id_filter if is_id else self.name_filter: without_wildcards})
        found = list(filter(None, (self.observed(item, None) for item in items)))
        if len(found) > 1:
            raise SettingError(setting, f"{name!r} could mean {listed(sorted(each.id for each in found))}; give the id")
        return found[0] if found else None

    async def observe(self, query: Query) -> Iterable[Observed]:
        items = await self.items(by_tags(query.labels))
        tokens = {tags_of(item).get(Label.TOKEN) for item in items}
        for request in query.expected:
            if request.token not in tokens:
                await self._check_account(request)
        expected = {request.token: request for request in query.expected}
        found = [self.observed(item, expected.get(tags_of(item).get(Label.TOKEN, ""))) for item in items]
        return await self.complete(list(filter(None, found)), query)

    async def observe_many_by_id(self, requests: Sequence[Request]) -> Iterable[Observed]:
        by_id, id_filter = {str(request.id): request for request in requests}, self.id_filter[1]
        id_field = id_filter.title().replace("-", "")  # "volume-id" filters by "VolumeId"
        found = [self.observed(item, by_id[item[id_field]]) for item in await self.items({id_filter: list(by_id)})]
        return await self.complete(list(filter(None, found)), Query({}, requests))

    async def complete(self, found: list[Observed], query: Query) -> list[Observed]:
        """Adds what only further calls can tell."""
        return found

    async def _check_account(self, request: Request) -> None:
        """Refuses another account, for a record too old to have the cloud's identity."""
        made_in = request.resolved.get("account")
        account = await self.api.account() if made_in else None
        if made_in != account:
            raise PermanentError(f"it is in AWS account {made_in}; use credentials for that, not for {account}")

    async def update(self, request: Request, observed: Observed) -> Observed | None:
        if request.changed & {"labels", "tags"}:
            tags = self.tags(request, request.labels)
            ours, wanted = observed.labels.get(_FROM_THE_FILE, "").split(), {tag["Key"] for tag in tags}
            stale = [key for key in observed.labels.keys() - wanted if key == _FROM_THE_FILE or _mark(key) in ours]
            if stale:
                await self.api.call("delete_tags", Resources=[observed.id], Tags=[{"Key": key} for key in stale])
            await self.api.call("create_tags", transient=[self.not_found], Resources=[observed.id], Tags=tags)
        return None if request.changed == {"labels"} else await self.update_settings(request, observed)

    def tags(self, request: Request[TaggedSpec], labels: Mapping[str, str]) -> list[dict[str, str]]:
        own = request.spec.get("tags", {})
        tags = {"Name": request.name, **self.provider.options.tags, **own, **labels}
        if own and labels:
            tags[_FROM_THE_FILE] = " ".join(sorted(map(_mark, own)))
        # Sorted, because a repeated ClientToken must come with the very same request.
        return [{"Key": key, "Value": str(value)} for key, value in sorted(tags.items())]

    def tag_specifications(self, request: Request[TaggedSpec]) -> list[dict[str, Any]]:
        return [{"ResourceType": self.resource_type, "Tags": self.tags(request, request.labels)}]

    async def remove(self, action: str, **given: Any) -> None:
        """Sends a delete. What held the resource lets go of it a little after it is itself gone."""
        await self.api.try_call(action, [self.not_found], transient=["DependencyViolation"], **given)


class CapturedKind(TaggedKind):
    """Images and snapshots, on which credentials need no rights unless they make some."""

    timeout = 3600.0
    owners: ClassVar[str]  # the listing's argument that keeps it from searching all that is public

    async def items(self, wanted: Mapping[str, str | Sequence[str]]) -> list[Item]:
        action, key = self.listing
        return await self.api.pages(action, key, Filters=filters(wanted), **{self.owners: ["self"]})

    async def observe(self, query: Query) -> Iterable[Observed]:
        try:
            return await super().observe(query)
        except RefusalError as error:
            if query.expected or error.code not in FORBIDDEN:  # a sweep asks for every kind
                raise
            return []

    async def delete_snapshot(self, snapshot_id: str) -> None:
        in_use = ["InvalidSnapshot.InUse"]  # by an image that has only just gone
        await self.api.try_call(
            "delete_snapshot", ["InvalidSnapshot.NotFound"], transient=in_use, SnapshotId=snapshot_id
        )
