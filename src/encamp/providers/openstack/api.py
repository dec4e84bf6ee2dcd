"""Plain JSON requests to the services. No call is repeated here: the reconciler does that."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any
from urllib.parse import parse_qs, urlsplit

from encamp.provider import PermanentError, TransientError
from encamp.providers.openstack import refusals
from encamp.providers.openstack.login import Login
from encamp.providers.openstack.options import OpenStackOptions
from encamp.providers.openstack.refusals import NoServiceError, RefusalError
from encamp.threads import aside

Item = Mapping[str, Any]

# From Pike, which filters by the tags of a create call, to the newest whose replies this code was written for.
_OLDEST_NOVA, _NEWEST_NOVA = 53, 94
_MOST_FILTER_VALUES = 100  # keeps a URL under the usual 8 KiB


class _Learnt:
    """Something that is asked once, by whoever needs it first."""

    def __init__(self, ask: Callable[[], Awaitable[Any]]) -> None:
        self._ask, self._lock = ask, asyncio.Lock()
        self._value: Any = None

    async def __call__(self) -> Any:
        async with self._lock:
            if self._value is None:
                self._value = await self._ask()
        return self._value


class Service:
    def __init__(self, login: Login, name: str, service_type: str, version: str = "") -> None:
        self.name, self._login, self._type, self._version = name, login, service_type, version
        self._root = _Learnt(self._find_root)

    async def _find_root(self) -> str:
        url = await aside(lambda: self._login.endpoint(self._type))
        if url is None:
            raise NoServiceError(f"this cloud has no {self.name} ({self._type}) in this region; check `region`")
        if not self._version:
            return url.rstrip("/")
        return re.sub(r"/v\d[\d.]*(/[0-9a-f-]{32,36})?/?$|/$", "", url) + self._version

    async def headers(self) -> dict[str, str]:
        return {}

    async def call(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        passing: Collection[int] = (),
    ) -> Any:
        """`passing` are the statuses that, for this call, mean "not yet"."""
        try:
            return await self._send(method, path, body, query, {**await self.headers(), **(headers or {})})
        except RefusalError as error:
            if error.status in passing:
                raise TransientError(str(error), refused=True) from error
            raise

    async def attempt(
        self, method: str, path: str, body: Any = None, harmless: Collection[int] = (404,), **given: Any
    ) -> Any:
        """As `call`, but None when it is refused with a `harmless` status."""
        try:
            return await self.call(method, path, body, **given)
        except RefusalError as error:
            if error.status not in harmless:
                raise
            return None

    async def pages(self, path: str, key: str, query: Mapping[str, Any] | None = None) -> list[Item]:
        page = await self.call("GET", path, query=query)
        found = list(page[key])
        while page[key] and (link := _next_link(page, key)):
            # Only the link's marker is used: behind a proxy, its host may be one that we cannot reach.
            place = {
                name: value for name, value in parse_qs(urlsplit(link).query).items() if name in ("marker", "limit")
            }
            # The marker may have been deleted since, and then the listing starts again.
            page = await self.call("GET", path, query={**(query or {}), **place}, passing=(400, 404))
            found += page[key]
        return found

    async def pages_for(self, path: str, key: str, name: str, values: Collection[str]) -> list[Item]:
        """Those whose `name` is one of `values`."""
        ordered, found = sorted(values), []
        for start in range(0, len(ordered), _MOST_FILTER_VALUES):
            found += await self.pages(path, key, {name: ordered[start : start + _MOST_FILTER_VALUES]})
        return [item for item in found if item[name] in values]

    async def _send(self, method: str, path: str, body: Any, query: Any, headers: dict[str, str]) -> Any:
        url, headers = await self._root() + path, {"Accept": "application/json", **headers}
        reply = await aside(lambda: self._login.send(self.name, method, url, json=body, params=query, headers=headers))
        if reply.status_code >= 400:
            raise refusals.sort(self.name, reply.status_code, reply.text, reply.headers.get("Retry-After"))
        try:
            return reply.json()
        except ValueError:
            if reply.status_code in (202, 204) or (not reply.content and method != "GET"):
                return {}  # Heat accepts an update with a page of text
            raise TransientError(f"{self.name} answered with no JSON: {refusals.words_in(reply.text)}") from None


class Nova(Service):
    def __init__(self, login: Login) -> None:
        super().__init__(login, "Nova", "compute", "/v2.1")
        self.microversion = _Learnt(self._negotiate)

    async def _negotiate(self) -> int:
        offer = (await self._send("GET", "/", None, None, {})).get("version", {})
        newest = int((offer.get("version") or "2.0").partition(".")[2])
        if newest < _OLDEST_NOVA:
            raise PermanentError(
                f"this Nova speaks up to 2.{newest}, and Encamp needs 2.{_OLDEST_NOVA} (Pike) or later"
            )
        return min(newest, _NEWEST_NOVA)

    async def headers(self, at_most: int = _NEWEST_NOVA) -> dict[str, str]:
        return {"OpenStack-API-Version": f"compute 2.{min(await self.microversion(), at_most)}"}


class Api:
    def __init__(self, options: OpenStackOptions, cloud: str | None) -> None:
        login = self._login = Login(options, cloud)
        self.nova = Nova(login)
        self.neutron = Service(login, "Neutron", "network", "/v2.0")
        self.glance = Service(login, "Glance", "image", "/v2")
        self.cinder = Service(login, "Cinder", "block-storage")
        self.heat = Service(login, "Heat", "orchestration")
        self.placement = Service(login, "Placement", "placement")
        self.identity = _Learnt(lambda: aside(login.identity))

    async def project(self) -> str:
        return str((await self.identity())["project"])

    def close(self) -> None:
        self._login.close()


def _next_link(page: Item, key: str) -> str | None:
    links = page.get(f"{key}_links") or page.get("links") or ()
    return page.get("next") or next((link["href"] for link in links if link.get("rel") == "next"), None)
