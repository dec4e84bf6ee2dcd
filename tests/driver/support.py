"""Requests as an orchestrator sends them, and a listener in this process."""

import asyncio
import base64
import http.client
import io
import json
import threading
import zipfile
from contextlib import closing, contextmanager

from encamp.compat.driver import listener
from encamp.store.store import Store
from tests.support import eventually

EXECUTE = "/api/driver/lifecycle/execute"


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return base64.b64encode(packed.getvalue()).decode()


def request(step="Install", files=None, location=None, resource="r-1", **more):
    return {
        "lifecycleName": step,
        "driverFiles": zipped(files or {"scripts/Install.yaml": "- hosts: all"}),
        "systemProperties": {"resourceId": {"type": "string", "value": resource}, "resourceName": "shop__web"},
        "deploymentLocation": {"name": "edge", "type": "Any", "properties": location or {}},
        **more,
    }


class Caller:
    def __init__(self, port, tls=None):
        self.port, self._tls = port, tls

    def call(self, path, body=None, **headers):
        options = {"context": self._tls} if self._tls else {}
        kind = http.client.HTTPSConnection if self._tls else http.client.HTTPConnection
        with closing(kind("localhost", self.port, timeout=200, **options)) as connection:
            data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
            # A list is sent in chunks, as the orchestrator sends it.
            connection.request("GET" if body is None else "POST", path, data and iter([data]), headers)
            response = connection.getresponse()
            self.headers = response.headers
            return response.status, json.loads(response.read())

    def submit(self, driver, body, **headers):
        status, answer = self.call(f"/{driver}{EXECUTE}", body, **headers)
        assert status == 202, answer
        return answer

    def status(self, driver, name):
        return self.call(f"/{driver}/api/driver/lifecycle/requests/{name}")[1]

    def result(self, driver, name):
        eventually(lambda: self.status(driver, name)["status"] in ("COMPLETE", "FAILED"), 250)
        return self.status(driver, name)

    def execute(self, driver, body, **headers):
        return self.result(driver, self.submit(driver, body, **headers)["requestId"])

    def refusal(self, driver, body, path=EXECUTE):
        status, answer = self.call(f"/{driver}{path}", body)
        assert (status, answer.get("status")) == (400, 400), answer
        return answer["localizedMessage"]


@contextmanager
def listening(home, **options):
    settings = listener.Settings.read(**{"driver_listen": "127.0.0.1:0", **options})
    ready, stop = [], threading.Event()

    async def serve():
        with closing(Store(home, key_file=home / "key", seal=True)) as store:
            async with listener.serving(settings, store) as port:
                ready.append(port)
                await asyncio.to_thread(stop.wait)

    thread = threading.Thread(target=lambda: asyncio.run(serve()))
    thread.start()
    try:
        eventually(lambda: ready or not thread.is_alive())
        yield Caller(ready[0])
    finally:
        stop.set()
        thread.join()
