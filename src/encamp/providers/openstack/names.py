"""From a name or an id in the file to one thing in the cloud."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from encamp.provider import SettingError
from encamp.providers.openstack.api import Item, Service
from encamp.text import listed, suggest

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")


@dataclass(frozen=True)
class Listing:
    """One collection of a service."""

    service: Service
    noun: str
    path: str
    key: str
    scope: Mapping[str, Any] = field(default_factory=dict)
    name_field: str = "name"
    filters_by_name: bool = True

    async def all(self, **query: Any) -> list[Item]:
        return await self.service.pages(self.path, self.key, {**self.scope, **query})

    async def by_id(self, item_id: str) -> Item | None:
        answer = await self.service.attempt("GET", f"{self.path.removesuffix('/detail')}/{item_id}")
        return answer.get(self.key.removesuffix("s"), answer) if answer else None

    async def find(self, name: str, setting: str) -> Item | None:
        if _UUID.fullmatch(name) and (found := await self.by_id(name)):
            return found
        # A service may match parts of a name, or ignore the filter.
        items = await self.all(**({self.name_field: name} if self.filters_by_name else {}))
        named = [item for item in items if item.get(self.name_field) == name]
        return self._only(named or [item for item in items if item["id"] == name], name, setting)

    async def require(self, name: str, setting: str) -> Item:
        if found := await self.find(name, setting):
            return found
        known = {item.get(self.name_field) or item["id"] for item in await self.all()}
        raise SettingError(setting, f"there is no {self.noun} {name!r}; {suggest(name, known)}")

    def _only(self, found: Sequence[Item], name: str, setting: str) -> Item | None:
        if len(found) > 1:
            ids = listed(sorted(item["id"] for item in found), 20)
            raise SettingError(setting, f"{name!r} could mean the {self.noun}s {ids}; give the id")
        return found[0] if found else None
