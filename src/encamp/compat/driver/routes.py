"""The protocol's routes, under one base path for each driver."""

from __future__ import annotations

import hmac
import ipaddress
from collections.abc import Awaitable, Callable
from contextvars import ContextVar

from aiohttp import web

from encamp.compat.driver import archive
from encamp.compat.driver.base import log
from encamp.compat.driver.queue import DRIVERS, RequestQueue
from encamp.compat.driver.wire import VERSION, Request
from encamp.errors import EncampError, InputError

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_LARGEST_BODY = archive.MAX_PACKED * 3 // 2  # in base64, with room for the properties
_TRACE = "x-tracectx-"
_REQUEST: ContextVar[Request] = ContextVar("request")  # whose secrets an error must not show


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def application(queue: RequestQueue, token: str | None, *, is_open: bool) -> web.Application:
    """The routes. If it `is_open`, callers prove nothing, so only programs on this machine are answered."""

    async def execute(call: web.Request) -> web.Response:
        request = await _read(call)
        name, topology = await queue.accept(call.match_info["driver"], request)
        headers = {"tenantId": request.tenant} if request.tenant else {}
        answer = {"requestId": name, "associatedTopology": topology, "version": VERSION}
        return web.json_response(answer, status=202, headers=headers)

    async def find(call: web.Request) -> web.Response:
        return web.json_response({"result": await queue.find(call.match_info["driver"], await _read(call))})

    async def status(call: web.Request) -> web.Response:
        return web.json_response(queue.status(call.match_info["driver"], call.match_info["id"]))

    async def health(call: web.Request) -> web.Response:
        # The broker is no vital: results wait for it, and requests are as welcome as ever.
        try:
            unsent = queue.stored.count_unsent()
        except EncampError:
            return web.json_response({"vitals": {"app": {"status": "UNHEALTHY"}}}, status=503)
        return web.json_response({"vitals": {"app": {"status": "OK"}}, "unsent": unsent})

    @web.middleware
    async def guard(request: web.Request, handler: _Handler) -> web.StreamResponse:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        needs_token = token and request.match_info.handler != health
        if needs_token and not hmac.compare_digest(given, f"Bearer {token}".encode()):
            return _error(401, "send this listener's token as `Authorization: Bearer TOKEN`")
        # A web page can reach loopback through its visitor's browser.
        if is_open and ("Origin" in request.headers or not is_loopback(_host(request))):
            return _error(403, "this listener has no login, so it answers only programs that call it as localhost")
        return await handler(request)

    app = web.Application(middlewares=[_in_one_shape, guard], client_max_size=_LARGEST_BODY)
    base = f"/{{driver:{'|'.join(DRIVERS)}}}"
    app.router.add_post(f"{base}/api/driver/lifecycle/execute", execute)
    app.router.add_get(f"{base}/api/driver/lifecycle/requests/{{id}}", status)
    app.router.add_post(f"{base}/api/driver/references/find", find)
    for prefix in (base, ""):
        app.router.add_get(f"{prefix}/management/health", health)
    return app


def _host(call: web.Request) -> str:
    host = call.headers.get("Host", "localhost")
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


async def _read(call: web.Request) -> Request:
    named = {name.lower(): value for name, value in call.headers.items()}
    trace = {f"tracectx.{name.removeprefix(_TRACE)}": named[name] for name in named if name.startswith(_TRACE)}
    tenant = named.get("tenantid", "")
    if not tenant.isprintable():
        raise InputError("the header tenantId must be plain text")
    request = Request.posted(await call.read(), tenant or None, trace)
    _REQUEST.set(request)
    return request


@web.middleware
async def _in_one_shape(request: web.Request, handler: _Handler) -> web.StreamResponse:
    _REQUEST.set(Request({}))
    try:
        return await handler(request)
    except web.HTTPRequestEntityTooLarge:
        return _error(400, "the request is over the limit of 96 MiB")
    except web.HTTPException as error:
        return _error(error.status, f"{error.reason}; the routes start with /{', /'.join(DRIVERS)}")
    except Exception as error:
        asked = _REQUEST.get()
        if not isinstance(error, EncampError):
            log.exception("unexpected error", extra={"fields": asked.trace})
            return _error(500, "an unexpected error; the server's log has its place")
        status, said = 400 if isinstance(error, InputError) else 503, asked.redactor()(str(error))
        log.info("refused", extra={"fields": {**asked.trace, "status": status, "description": said}})
        return _error(status, said)


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"localizedMessage": message, "status": status}, status=status)
