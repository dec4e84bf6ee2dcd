"""The in-memory cloud, served on loopback so that processes share it, and the provider type `shared` for it."""

import asyncio
import os
import threading
import time
from types import SimpleNamespace

import aiohttp
from aiohttp import web

from encamp import errors
from encamp.provider import Observed, Phase, Provider, Settings
from encamp.testing import _memory

GRACE = 3.0
_LIFE = (os.getpid(), time.time())  # a worker that restarts itself keeps its pid


class CloudServer:
    """Serves from a thread. `ask` runs a function there, which is the safe way to look at the cloud."""

    def __init__(self, cloud):
        self.cloud = cloud
        self.calls = []  # of each: the caller's pid, when the caller started, and the verb
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.url = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()

    async def _start(self):
        application = web.Application()
        application.router.add_post("/", self._answer)
        self._runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}/"

    def ask(self, look):
        async def there():
            return look(self.cloud)

        return asyncio.run_coroutine_threadsafe(there(), self._loop).result()

    def close(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _answer(self, request):
        try:
            call = SimpleNamespace(**await request.json())
        except ConnectionError:  # its sender was killed half way
            return web.Response(status=400)
        self.calls.append((*call.process, call.verb))
        try:
            result = await self.cloud.call(call.verb, call.kind, "", lambda at: self._act(call, at))
        except errors.ProviderError as error:
            return web.json_response({"error": type(error).__name__, "message": str(error), "fields": vars(error)})
        return web.json_response({"result": result})

    def _act(self, call, at):
        cloud = self.cloud
        match call.verb:
            case "observe":
                return [_shown(*each) for each in cloud.listing(call.kind, call.labels, at)]
            case "get":
                found = cloud.get(call.id, at)
                return found and _shown(*found)
            case "create":
                return _shown(cloud.create(call, at), Phase.PENDING)
            case "update":
                return cloud.update(SimpleNamespace(**{**vars(call), "changed": set(call.changed)}), call.id, at)
            case "delete":
                return cloud.delete(call.id, at)


def _shown(thing, phase):
    seen = _memory._observed(thing, phase)
    return [seen.id, seen.phase, seen.labels, seen.outputs]


def _seen(shown):
    return Observed(shown[0], Phase(shown[1]), *shown[2:])


def _described(request):
    return {"name": request.name, **{name: dict(getattr(request, name)) for name in ("labels", "spec", "resolved")}}


class _Remote:
    async def check(self, request, lookups):
        return {}

    async def observe(self, query):
        return map(_seen, await self.provider.call("observe", self.name, labels=dict(query.labels)))

    async def observe_by_id(self, request):
        found = await self.provider.call("get", self.name, id=request.id)
        return found and _seen(found)

    async def create(self, request):
        return _seen(await self.provider.call("create", self.name, **_described(request)))

    async def update(self, request, observed):
        change = {"id": observed.id, "changed": list(request.changed), "running": request.running}
        await self.provider.call("update", self.name, **_described(request), **change)

    async def delete(self, observed):
        await self.provider.call("delete", self.name, id=observed.id)


class SharedProvider(Provider):
    """It has no idempotency keys, so only the reconciler stands between a repeated create and a twin."""

    class Options(Settings):
        url: str

    kinds = {  # noqa: RUF012
        kind.name: type(kind.__name__, (_Remote, kind), {"idempotent": False})
        for kind in (_memory._Marker, _memory._Network, _memory._Volume, _memory._Machine, _memory._Attachment)
    }
    grace = GRACE
    _session = None

    @property
    def place(self):
        return self.options.url

    async def diagnose(self):
        return self.place

    async def call(self, verb, kind, **arguments):
        self._session = self._session or aiohttp.ClientSession()
        body = {"process": _LIFE, "verb": verb, "kind": kind, **arguments}
        try:
            async with self._session.post(self.options.url, json=body) as response:
                answer = await response.json()
        except aiohttp.ClientError as error:
            raise errors.TransientError(str(error)) from error
        if "error" in answer:
            raise getattr(errors, answer["error"])(answer["message"], **answer["fields"])
        return answer["result"]

    async def close(self):
        if self._session:
            await self._session.close()
