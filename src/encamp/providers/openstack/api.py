"""Plain JSON requests to the services. No call is repeated here: the reconciler does that."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, Generic, TypeVar
from urllib.parse import parse_qs, urlsplit

from encamp.provider import PermanentError, TransientError, in_thread
from encamp.providers.openstack import errors
from encamp.providers.openstack.errors import NoServiceError, RefusalError
from encamp.providers.openstack.login import Login
from encamp.providers.openstack.options import OpenStackOptions

T = TypeVar("T")
Item = Mapping[str, Any]

# From Pike, which filters by the tags of a create call, to the newest whose replies this code was written for.
_OLDEST_NOVA, _NEWEST_NOVA = 53, 94
_MOST_FILTER_VALUES = 100  # keeps a URL under the usual 8 KiB


class _AskedOnce(Generic[T]):
    """Something that is asked once, by whoever needs it first."""

    def __init__(self, ask: Callable[[], Awaitable[T]]) -> None:
        self._ask, self._lock = ask, asyncio.Lock()
        self._value: T | None = None

    async def __call__(self) -> T:
        async with self._lock:
            if self._value is None:
                self._value = await self._ask()
        return self._value


class Service:
    def __init__(self, login: Login, name: str, service_type: str, version: str = "") -> None:
        self.name, self._login, self._type, self._version = name, login, service_type, version
        self._root = _AskedOnce(self._find_root)

    async def _find_root(self) -> str:
        url = await in_thread(lambda: self._login.endpoint(self._type))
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
        transient: Collection[int] = (),
    ) -> Any:
        """Sends one request. `transient` are the statuses that, for this call, mean "not yet"."""
        try:
            return await self._send(method, path, body, query, {**await self.headers(), **(headers or {})})
        except RefusalError as error:
            if error.status in transient:
                raise TransientError(str(error), refused=True) from error
            raise

    async def try_call(
        self, method: str, path: str, body: Any = None, ignore: Collection[int] = (404,), **given: Any
    ) -> Any:
        """Makes a call, and returns None when it is refused with a status in `ignore`."""
        try:
            return await self.call(method, path, body, **given)
        except RefusalError as error:
            if error.status not in ignore:
                raise
            return None

    async def pages(self, path: str, key: str, query: Mapping[str, Any] | None = None) -> list[Item]:
        page = await self.call("GET", path, query=query)
        found = list(page[key])
        while page[key] and _next_page(page, key):
            # The marker may have been deleted since, and then the listing starts again.
            page = await self.call("GET", path, query={**(query or {}), **_next_page(page, key)}, transient=(400, 404))
            found += page[key]
        return found

    async def pages_for(self, path: str, key: str, name: str, values: Collection[str]) -> list[Item]:
        """Lists the items whose field `name` has one of `values`."""
        ordered, found = sorted(values), []
        for start in range(0, len(ordered), _MOST_FILTER_VALUES):
            found += await self.pages(path, key, {name: ordered[start : start + _MOST_FILTER_VALUES]})
        return [item for item in found if item[name] in values]

    async def _send(self, method: str, path: str, body: Any, query: Any, headers: dict[str, str]) -> Any:
        url, headers = await self._root() + path, {"Accept": "application/json", **headers}
        reply = await in_thread(
            lambda: self._login.send(self.name, method, url, json=body, params=query, headers=headers)
        )
        if reply.status_code >= 400:
            raise errors.classify(self.name, reply.status_code, reply.text, reply.headers.get("Retry-After"))
        try:
            return reply.json()
        except ValueError:
            if reply.status_code in (202, 204) or (not reply.content and method != "GET"):
                return {}  # Heat accepts an update with a page of text
            raise TransientError(f"{self.name} answered with no JSON: {errors.message_in(reply.text)}") from None


class Nova(Service):
    def __init__(self, login: Login) -> None:
        super().__init__(login, "Nova", "compute", "/v2.1")
        self.microversion = _AskedOnce(self._negotiate)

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
        self.keystone = Service(login, "Keystone", "identity", "/v3")
        self.neutron = Service(login, "Neutron", "network", "/v2.0")
        self.glance = Service(login, "Glance", "image", "/v2")
        self.cinder = Service(login, "Cinder", "block-storage")
        self.heat = Service(login, "Heat", "orchestration")
        self.placement = Service(login, "Placement", "placement")
        self.identity = _AskedOnce(lambda: in_thread(login.identity))

    async def project(self) -> str:
        return (await self.identity()).project

    def close(self) -> None:
        self._login.close()


def _next_page(page: Item, key: str) -> dict[str, list[str]]:
    """The query for the next page, if there is one. Its link will not do: behind a proxy, it may lead nowhere."""
    links = page.get(f"{key}_links") or page.get("links") or ()
    url = page.get("next") or next((link["href"] for link in links if link.get("rel") == "next"), "")
    return {name: value for name, value in parse_qs(urlsplit(url).query).items() if name in ("marker", "limit")}
