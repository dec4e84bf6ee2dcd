"""Stores requests, and hands each to the executor in whichever process is alive."""

from __future__ import annotations

import asyncio
import json
import pkgutil
import time
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from encamp.compat.driver.base import Driver, log, note
from encamp.compat.driver.command import OWNER, RequestRuntime, RunStep
from encamp.compat.driver.wire import RESULTS_TOPIC, Code, Outcome, Request, parsed
from encamp.engine.pacing import cancel
from encamp.errors import BusyError, InputError
from encamp.playbooks.folders import private_folder
from encamp.playbooks.properties import Topology
from encamp.service import executor
from encamp.spec.restrictions import SandboxLimits
from encamp.store.driver_requests import DriverRequests, Message
from encamp.store.store import Store
from encamp.text import span

DRIVERS = {
    "ansible": "encamp.compat.driver.ansible:AnsibleDriver",
    "openstack": "encamp.compat.driver.heat:HeatDriver",
    "kubernetes": "encamp.compat.driver.kubernetes:KubernetesDriver",
}
_ANNOUNCING_SECONDS = 30.0
_LOOKING_SECONDS = 2.0  # for what a process that has died was doing
_KEPT_SECONDS = 7 * 86400.0
_LARGEST_RESULT = 1_000_000  # what a broker takes by default


class RequestQueue:
    def __init__(self, store: Store, *, publishes: bool, sandbox: SandboxLimits | None = None) -> None:
        self._sandbox = sandbox
        self.stored = DriverRequests(store)
        self.finished = asyncio.Event()  # there is something new in the outbox
        self._store, self._publishes, self._scratch = store, publishes, store.home / "driver"
        self._scratch.mkdir(0o700, exist_ok=True)
        self._running: dict[str, tuple[str, asyncio.Task[None]]] = {}
        self._waiting: dict[str, asyncio.Future[Topology]] = {}  # HTTP calls, for the topology of their 202
        self._changed = asyncio.Event()

    async def accept(self, driver_name: str, request: Request) -> tuple[str, Topology]:
        """Checks and stores a request, and returns its id and topology. If it raises, nothing has been made."""
        name, driver = str(uuid.uuid4()), _driver(driver_name)
        await asyncio.to_thread(request.check)
        async with self._runtime(name, driver, request) as runtime:
            plan = await driver.plan(runtime.job(runtime.reading(runtime.stored_or_new(name))))
        self._enter(name, driver_name, request, plan)
        if not driver.announces:
            return name, {}
        self._waiting[name] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(_ANNOUNCING_SECONDS):
                return name, await self._waiting[name]
        except TimeoutError:
            return name, {}  # the result has the topology too
        finally:
            del self._waiting[name]

    async def consume(self, driver_name: str, topic: str, key: bytes | None, value: bytes, fallback: str) -> None:
        """Stores a request from Kafka, or the failure of a malformed one. A repeated one changes nothing."""
        request, name = Request({}), _usable(key and key.decode(errors="replace")) or fallback
        try:
            request = Request(parsed(value))
            given = _usable(request.fields.get("request_id"))
            if not given:
                raise InputError("the request has no usable `request_id`")
            name = given
            await asyncio.to_thread(request.check)
            self._enter(name, driver_name, request, None)
        except InputError as error:
            result = Outcome().failure(name, Code.INTERNAL, request.redactor()(str(error)))
            self._finish(name, driver_name, request, result, Message(f"{topic}_failed", value, name))

    async def find(self, driver_name: str, request: Request) -> Mapping[str, Any] | None:
        await asyncio.to_thread(lambda: (request.instance_name, request.location, request.files))
        name, driver = str(uuid.uuid4()), _driver(driver_name)
        async with self._runtime(name, driver, request) as runtime:
            return await driver.find(runtime.job(runtime.reading(runtime.stored_or_new(name))))

    def status(self, driver_name: str, name: str) -> Mapping[str, Any]:
        stored = self.stored.get(name) if _usable(name) else None
        if stored is None or stored.driver != driver_name:
            raise InputError(f"there is no request {name!r}; results are kept for {span(_KEPT_SECONDS)}")
        return stored.result or Outcome().result(name, "IN_PROGRESS")

    async def work(self) -> None:
        """Runs stored requests until it is cancelled. What it was doing then is taken up again at the next start."""
        tidied = 0.0
        try:
            while True:
                self._changed.clear()
                try:
                    self._start_what_is_due()
                    if time.time() > tidied + 3600:
                        self._tidy()
                        tidied = time.time()
                except Exception:
                    log.exception("cannot look for stored requests")
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LOOKING_SECONDS):
                        await self._changed.wait()
        finally:
            await cancel([task for _, task in self._running.values()])

    def _tidy(self) -> None:
        self.stored.forget(time.time() - _KEPT_SECONDS, unsent_too=not self._publishes)
        with private_folder(self._scratch):  # making a folder removes those that a kill left
            pass

    def _enter(self, name: str, driver_name: str, request: Request, plan: Mapping[str, Any] | None) -> None:
        subject = _driver(driver_name).subject(request) or name
        self.stored.add(name, driver_name, subject, {"fields": request.fields, "plan": plan})
        note("accepted", name, request, driver=driver_name, step=request.step)
        self._changed.set()

    def _start_what_is_due(self) -> None:
        busy = Counter(driver_name for driver_name, _ in self._running.values())
        for subject, (name, driver_name) in self.stored.next_by_subject().items():
            has_room = name not in self._running and busy[driver_name] < _driver(driver_name).most_at_once
            if has_room and not self._store.lock(OWNER, subject).holder():
                busy[driver_name] += 1
                self._running[name] = (driver_name, asyncio.create_task(self._execute(subject, name)))

    async def _execute(self, subject: str, name: str) -> None:
        try:
            stored = self.stored.get(name)
            if stored and stored.request:  # else another process has finished it meanwhile
                driver, request = _driver(stored.driver), Request(stored.request["fields"])
                announce, finish = partial(self._announce, name), partial(self._finish, name, stored.driver, request)
                command = RunStep(name, driver, request, stored.request["plan"], announce, finish)
                async with self._runtime(name, driver, request) as runtime:
                    await executor.execute(runtime, subject, command)
            self._changed.set()
        except BusyError:
            pass  # another process was quicker
        except Exception:
            log.exception("cannot store a result, so its step runs again", extra={"fields": {"requestId": name}})
        finally:
            del self._running[name]

    def _announce(self, name: str, topology: Topology) -> None:
        if name in self._waiting and not self._waiting[name].done():
            self._waiting[name].set_result(dict(topology))

    def _finish(self, name: str, driver: str, request: Request, result: dict[str, Any], *more: Message) -> None:
        if len(json.dumps(result)) > _LARGEST_RESULT:
            result = Outcome().failure(name, Code.INTERNAL, "its result is over the limit of 1 MB; report less")
        message = Message(RESULTS_TOPIC, json.dumps(result).encode(), tenant=request.tenant)
        self.stored.finish(name, driver, result, [message, *more])
        note("ended", name, request, status=result["status"], **result.get("failureDetails", {}))
        self.finished.set()

    @asynccontextmanager
    async def _runtime(self, name: str, driver: Driver, request: Request) -> AsyncIterator[RequestRuntime]:
        with private_folder(self._scratch) as held:
            # One level down: the runner locks its scratch folder for a moment, and `held` is locked all along.
            (held / "job").mkdir(0o700)
            runtime = RequestRuntime(self._store, name, driver, request, held / "job")
            runtime.clouds.catalog.restrictions.sandbox = self._sandbox
            try:
                yield runtime
            finally:
                await runtime.disconnect()


def _usable(name: Any) -> str | None:
    return name if isinstance(name, str) and 0 < len(name) <= 255 and name.isprintable() else None


def _driver(name: str) -> Driver:
    driver: type[Driver] = pkgutil.resolve_name(DRIVERS[name])
    return driver()
