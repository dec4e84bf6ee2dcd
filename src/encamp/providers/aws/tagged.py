"""What the kinds that take tags in their create call share: listing, finding by name, and retagging."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from encamp.provider import Kind, Label, Lookups, Observed, PermanentError, Query, Request, SettingError
from encamp.providers.aws.api import Api, Item
from encamp.text import digest, listed

if TYPE_CHECKING:
    from encamp.providers.aws import AwsProvider  # noqa: F401 (named as text below)

# Names the tags that came from the file, so that one that leaves it can be told from one that somebody else added.
_FROM_THE_FILE = "encamp.tags"


def _mark(key: str) -> str:
    return digest(key)[:8]


def tags_of(item: Item) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in item.get("Tags") or ()}


def only(found: Sequence[Observed], name: str, setting: str = "name") -> Observed | None:
    if len(found) > 1:
        raise SettingError(setting, f"{name!r} could mean {listed(sorted(each.id for each in found))}; give the id")
    return found[0] if found else None


class Tagged(Kind["AwsProvider"]):
    relabels = True
    updatable: ClassVar[frozenset[str]] = frozenset({"tags"})

    resource_type: ClassVar[str]  # as TagSpecifications names it
    listing: ClassVar[tuple[str, str]]  # the call, and the key of its answer
    id_filter: ClassVar[tuple[str, str]]  # how its ids start, and the filter that takes one
    name_filter: ClassVar[str] = "tag:Name"
    not_found: ClassVar[str]  # the error code for one that is gone, or not known yet

    @property
    def api(self) -> Api:
        return self.provider.api

    @abstractmethod
    def read(self, item: Item, request: Request | None) -> Observed | None:
        """None for one that is gone, but still listed."""

    async def resolve(self, request: Request, lookups: Lookups) -> Mapping[str, Any]:
        return {}

    async def advance(self, request: Request, observed: Observed) -> Observed | None:
        """As `update`, for all but tags."""
        return None

    async def items(self, wanted: Mapping[str, str | Sequence[str]]) -> list[Item]:
        return await self.api.describe(*self.listing, wanted)

    async def check(self, request: Request, lookups: Lookups) -> Mapping[str, Any]:
        account = await lookups.once("account", self.api.account)
        return {"account": account, **await self.resolve(request, lookups)}

    async def find(self, request: Request) -> Observed | None:
        return await self.named(request.spec["name"])

    async def named(self, name: str, setting: str = "name") -> Observed | None:
        prefix, id_filter = self.id_filter
        is_id = name.startswith(prefix) and all(digit in "0123456789abcdef" for digit in name.removeprefix(prefix))
        literal = name.replace("\\", "\\\\").replace("*", "\\*").replace("?", "\\?")
        items = await self.items({id_filter if is_id else self.name_filter: literal})
        return only([found for item in items if (found := self.read(item, None))], name, setting)

    async def observe(self, query: Query) -> Iterable[Observed]:
        wanted = {f"tag:{name}": value for name, value in query.labels.items()} or {"tag-key": Label.ID}
        expected = {request.token: request for request in query.expected}
        items = [(tags_of(item).get(Label.TOKEN, ""), item) for item in await self.items(wanted)]
        for token in expected.keys() - {token for token, _ in items}:
            await self._check_account(expected[token])
        return [found for token, item in items if (found := self.read(item, expected.get(token)))]

    async def _check_account(self, request: Request) -> None:
        """Another account's listing would show it as gone, and `down` would forget it."""
        made_in = request.resolved.get("account")
        if made_in and made_in != (account := await self.api.account()):
            raise PermanentError(f"it is in AWS account {made_in}; use credentials for that, not for {account}")

    async def update(self, request: Request, observed: Observed) -> Observed | None:
        if request.changed & {"labels", "tags"}:
            tags = self.tags(request, request.labels)
            ours, wanted = observed.labels.get(_FROM_THE_FILE, "").split(), {tag["Key"] for tag in tags}
            stale = [key for key in observed.labels.keys() - wanted if key == _FROM_THE_FILE or _mark(key) in ours]
            if stale:
                await self.api.call("delete_tags", Resources=[observed.id], Tags=[{"Key": key} for key in stale])
            await self.api.call("create_tags", passing=[self.not_found], Resources=[observed.id], Tags=tags)
        return None if request.changed == {"labels"} else await self.advance(request, observed)

    def tags(self, request: Request, labels: Mapping[str, str]) -> list[dict[str, str]]:
        own = request.spec.get("tags", {})
        tags = {"Name": request.name, **self.provider.options.tags, **own, **labels}
        if own and labels:
            tags[_FROM_THE_FILE] = " ".join(sorted(map(_mark, own)))
        # Sorted, because a repeated ClientToken must come with the very same request.
        return [{"Key": key, "Value": str(value)} for key, value in sorted(tags.items())]

    def tagging(self, request: Request) -> list[dict[str, Any]]:
        return [{"ResourceType": self.resource_type, "Tags": self.tags(request, request.labels)}]

    async def remove(self, action: str, **given: Any) -> None:
        """What held it lets go a little after it is itself gone."""
        await self.api.attempt(action, [self.not_found], passing=["DependencyViolation"], **given)
