"""Takes requests, and sees each stored one through to its one result, in whichever process is alive."""

from __future__ import annotations

import asyncio
import json
import logging
import pkgutil
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from encamp.compat.driver.contract import Driver, Job
from encamp.compat.driver.wire import RESULTS_TOPIC, Code, Outcome, Request, StepError, parsed
from encamp.engine.context import describe
from encamp.engine.pacing import cancel
from encamp.errors import EncampError, InputError, OperationError
from encamp.playbooks.folders import private_folder
from encamp.playbooks.properties import Topology
from encamp.store.locks import Lock
from encamp.store.operations import Message, Operations
from encamp.store.store import Store
from encamp.text import span

DRIVERS = {
    "ansible": "encamp.compat.driver.ansible:AnsibleDriver",
    "openstack": "encamp.compat.driver.heat:HeatDriver",
    "kubernetes": "encamp.compat.driver.kubernetes:KubernetesDriver",
}
STEP_SECONDS = 2 * 3600.0
_ANNOUNCING_SECONDS = 30.0
_LOOKING_SECONDS = 2.0  # for what a process that has died was doing
_KEPT_SECONDS = 7 * 86400.0
_LARGEST_RESULT = 1_000_000  # what a broker takes by default

log = logging.getLogger("encamp.driver")


class Desk:
    def __init__(self, store: Store, *, publishes: bool) -> None:
        self.operations = Operations(store)
        self.finished = asyncio.Event()  # there is something new in the outbox
        self._store, self._publishes = store, publishes
        self._running: dict[str, tuple[str, asyncio.Task[None]]] = {}
        self._waiting: dict[str, asyncio.Future[Topology]] = {}  # HTTP calls, for the topology of their 202
        self._changed = asyncio.Event()

    async def accept(self, driver_name: str, request: Request) -> tuple[str, Topology]:
        """Returns once the request is stored. If it raises, nothing has been made."""
        name, driver = str(uuid.uuid4()), _driver(driver_name)
        await asyncio.to_thread(request.check)
        with self._job(name, request) as job:
            plan = await driver.plan(job)
        self._enter(name, driver_name, request, plan)
        if not driver.announces:
            return name, {}
        self._waiting[name] = asyncio.get_running_loop().create_future()
        try:
            return name, await asyncio.wait_for(self._waiting[name], _ANNOUNCING_SECONDS)
        except TimeoutError:
            return name, {}  # the result has the topology too
        finally:
            del self._waiting[name]

    async def consume(self, driver_name: str, topic: str, key: bytes | None, value: bytes, fallback: str) -> None:
        """Stores a request from Kafka, or the failure of a malformed one. A repeated one changes nothing."""
        request, name = Request({}), _usable(key and key.decode(errors="replace")) or fallback
        try:
            request = Request(parsed(value))
            if not (given := _usable(request.fields.get("request_id"))):
                raise InputError("the request has no usable `request_id`")
            name = given
            await asyncio.to_thread(request.check)
            self._enter(name, driver_name, request, None)
        except InputError as error:
            result = Outcome().failure(name, Code.INTERNAL, request.redactor()(str(error)))
            self._finish(name, driver_name, request, result, Message(f"{topic}_failed", value, name))

    async def find(self, driver_name: str, request: Request) -> Mapping[str, Any] | None:
        await asyncio.to_thread(lambda: (request.instance_name, request.location, request.files))
        with self._job(str(uuid.uuid4()), request) as job:
            return await _driver(driver_name).find(job)

    def status(self, driver_name: str, name: str) -> Mapping[str, Any]:
        operation = self.operations.get(name) if _usable(name) else None
        if operation is None or operation.driver != driver_name:
            raise InputError(f"there is no request {name!r}; results are kept for {span(_KEPT_SECONDS)}")
        return operation.result or Outcome().result(name, "IN_PROGRESS")

    async def work(self) -> None:
        """Until it is cancelled. What it was doing then is taken up again at the next start."""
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
        self.operations.forget(time.time() - _KEPT_SECONDS, unsent_too=not self._publishes)
        with self._job("", Request({})):  # making a folder removes those that a kill left
            pass

    def _enter(self, name: str, driver_name: str, request: Request, plan: Mapping[str, Any] | None) -> None:
        subject = _driver(driver_name).subject(request) or name
        self.operations.add(name, driver_name, subject, {"fields": request.fields, "plan": plan})
        _note("accepted", name, request, driver=driver_name, step=request.step)
        self._changed.set()

    def _start_what_is_due(self) -> None:
        busy = Counter(driver_name for driver_name, _ in self._running.values())
        for name, driver_name in self.operations.due():
            if name not in self._running and busy[driver_name] < _driver(driver_name).most_at_once:
                lock = self._store.lock("(driver)", name, "operation")
                if lock.acquire("encamp serve"):
                    busy[driver_name] += 1
                    self._running[name] = (driver_name, asyncio.create_task(self._see_through(name, lock)))

    async def _see_through(self, name: str, lock: Lock) -> None:
        try:
            operation = self.operations.get(name)
            if operation and operation.request:  # else another process has finished it meanwhile
                request = Request(operation.request["fields"])
                result = await self._carry_out(name, operation.driver, request, operation.request["plan"])
                self._finish(name, operation.driver, request, result)
            self._changed.set()
        except Exception:
            log.exception("cannot store a result, so its step runs again", extra={"fields": {"requestId": name}})
        finally:
            del self._running[name]
            lock.release()

    async def _carry_out(self, name: str, driver_name: str, request: Request, plan: Any) -> dict[str, Any]:
        with self._job(name, request) as job:
            announcing = asyncio.create_task(job.announced.wait())
            announcing.add_done_callback(lambda _: self._announce(job))
            try:
                async with asyncio.timeout(STEP_SECONDS):
                    driver = _driver(driver_name)
                    await asyncio.to_thread(request.check)
                    await driver.perform(job, await driver.plan(job) if plan is None else plan)
            except OperationError:  # the store is away, which is no fault of the step's
                raise
            except Exception as error:
                if not isinstance(error, StepError | EncampError | TimeoutError):
                    log.exception("unexpected error", extra={"fields": {"requestId": name, **request.trace}})
                said = f"timed out after {span(STEP_SECONDS)}" if isinstance(error, TimeoutError) else describe(error)
                code, said = (error.code, str(error)) if isinstance(error, StepError) else (Code.INTERNAL, said)
                return job.outcome.failure(name, code, request.redactor()(said))
            finally:
                announcing.cancel()
        return job.outcome.result(name)

    def _announce(self, job: Job) -> None:
        if (waiting := self._waiting.get(job.id)) and not waiting.done():
            waiting.set_result(dict(job.outcome.topology))

    def _finish(self, name: str, driver: str, request: Request, result: dict[str, Any], *more: Message) -> None:
        if len(json.dumps(result)) > _LARGEST_RESULT:
            result = Outcome().failure(name, Code.INTERNAL, "its result is over the limit of 1 MB; report less")
        message = Message(RESULTS_TOPIC, json.dumps(result).encode(), tenant=request.tenant)
        self.operations.finish(name, driver, result, [message, *more])
        _note("ended", name, request, status=result["status"], **result.get("failureDetails", {}))
        self.finished.set()

    @contextmanager
    def _job(self, name: str, request: Request) -> Iterator[Job]:
        scratch, hide = self._store.home / "driver", request.redactor()
        scratch.mkdir(0o700, exist_ok=True)
        with private_folder(scratch) as held:
            # One level down: the runner locks its scratch folder for a moment, and `held` is locked all along.
            (folder := held / "job").mkdir(0o700)
            yield Job(name, request, self._store, folder, lambda message: _note(hide(message), name, request))


def _usable(name: Any) -> str | None:
    return name if isinstance(name, str) and 0 < len(name) <= 255 and name.isprintable() else None


def _driver(name: str) -> Driver:
    driver: type[Driver] = pkgutil.resolve_name(DRIVERS[name])
    return driver()


def _note(message: str, name: str, request: Request, **fields: Any) -> None:
    tenant = {"tenantId": request.tenant} if request.tenant else {}
    log.info(message, extra={"fields": {"requestId": name, **request.trace, **tenant, **fields}})
