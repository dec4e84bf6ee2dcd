"""From a name or an id in the file to one thing in the cloud."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from encamp.provider import SettingError, listed, suggest
from encamp.providers.openstack.api import Item, Service

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")


@dataclass(frozen=True)
class ApiCollection:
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
        answer = await self.service.try_call("GET", f"{self.path.removesuffix('/detail')}/{item_id}")
        return answer.get(self.key.removesuffix("s"), answer) if answer else None

    async def find(self, name: str, setting: str) -> Item | None:
        """The one item that has this name or id, if there is one."""
        found = await self.by_id(name) if _UUID.fullmatch(name) else None
        if found:
            return found
        # A service may match parts of a name, or ignore the filter.
        items = await self.all(**({self.name_field: name} if self.filters_by_name else {}))
        named = [item for item in items if item.get(self.name_field) == name]
        named = named or [item for item in items if item["id"] == name]
        if len(named) > 1:
            ids = listed(sorted(item["id"] for item in named), 20)
            raise SettingError(setting, f"{name!r} could mean the {self.noun}s {ids}; give the id")
        return named[0] if named else None

    async def require(self, name: str, setting: str) -> Item:
        found = await self.find(name, setting)
        if found:
            return found
        known = {item.get(self.name_field) or item["id"] for item in await self.all()}
        raise SettingError(setting, f"there is no {self.noun} {name!r}; {suggest(name, known)}")
