"""A server on a thread of this process, with a cloud in memory, and plain HTTP to call it with."""

import asyncio
import base64
import http.client
import io
import json
import ssl
import tarfile
import threading
import time
from contextlib import aclosing, closing
from dataclasses import dataclass
from urllib.parse import urlsplit

import yaml

from encamp.server.scheduler import InProcessScheduler
from encamp.server.server import Server as Core
from encamp.server.serving import Listener, serving
from encamp.store.store import Store
from encamp.testing._cloud import MemoryCloud
from encamp.testing._memory import provider_for

LAB = {"lab": {"type": "memory", "defaults": {"ready": "none"}}}
ONE = "machines: {box: {provider: lab}}\n"


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def error(self):
        return self.json["error"]


class Caller:
    def __init__(self, url, token, trusting=None):
        self.url, self.token, self._trusting = url, token, trusting

    def open(self, method, path, body=None, headers=None):
        place = urlsplit(self.url).netloc
        if self._trusting:
            connection = http.client.HTTPSConnection(place, context=ssl.create_default_context(cafile=self._trusting))
        else:
            connection = http.client.HTTPConnection(place, timeout=120)
        sent = {"Content-Type": "application/json", **({"Authorization": f"Bearer {self.token}"} if self.token else {})}
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path if path.startswith("/") else f"/api/v1/{path}", data, sent | (headers or {}))
        return connection

    def __call__(self, method, path, body=None, headers=None, status=None):
        with closing(self.open(method, path, body, headers)) as connection:
            answer = connection.getresponse()
            reply = Reply(answer.status, answer.headers, answer.read().decode())
        assert status in (None, reply.status), f"{method} {path}: {reply.status} {reply.text}"
        return reply

    def get(self, path):
        return self("GET", path, status=200).json

    def submit(self, name, action, **body):
        return self("POST", f"environments/{name}/operations", {"action": action, **body}, status=202).json

    def ended(self, operation, status="succeeded"):
        while not (found := self.get(f"operations/{operation['id']}?wait=60"))["finished"]:
            pass
        assert found["status"] == status, found
        return found

    def do(self, name, action, **body):
        return self.ended(self.submit(name, action, **body))["result"]

    def up(self, name, file=ONE, **body):
        return self.do(name, "up", file=file, **body)

    def state(self, name):
        return self.get(f"environments/{name}")["status"]

    def events(self, name):
        return self.get(f"environments/{name}/events?limit=1000")["items"]


class Server:
    def __init__(self, base, providers=LAB, routers=lambda core: (), **settings):
        base.mkdir(parents=True, exist_ok=True)
        self.home, self.cloud, self.port = base / "home", MemoryCloud(), 0
        self.ahead = 0  # seconds by which its clock has been put forward
        self._config, self._routers = base / "server.yaml", routers
        self._config.write_text(yaml.safe_dump({"providers": providers, **settings}))

    def __enter__(self):
        provider = type("Quick", (provider_for(main=self.cloud),), {"pace": (0.01, 0.1), "grace": 0.1})
        self.core = Core(
            Store(self.home, seal=True), self._config, {"memory": provider}, lambda: time.time() + self.ahead
        )
        listener, started = Listener.open("127.0.0.1", self.port), threading.Event()
        self.url, self.port = listener.url, listener.socket.getsockname()[1]

        async def main():
            self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
            scheduler = InProcessScheduler(self.core)
            async with aclosing(self.core), serving(self.core, scheduler, listener, self._routers(self.core)):
                started.set()
                await self._stop.wait()

        self._thread = threading.Thread(target=lambda: asyncio.run(main()), daemon=True)
        self._thread.start()
        assert started.wait(60)
        return self

    def __exit__(self, *exception):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(60)

    def caller(self, owner, admin=False, ttl=None):
        return Caller(self.url, self.core.tokens.create(owner, admin, time.time(), ttl)[1])


def bundle(*members):
    """Each member is a name and its bytes, and may add what else its header says."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        for name, content, *header in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            for field, value in (header[0] if header else {}).items():
                setattr(member, field, value)
            archive.addfile(member, io.BytesIO(content))
    return base64.b64encode(packed.getvalue()).decode()
