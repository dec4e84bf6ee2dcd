"""What every request passes first: its id, its token, the limits on its size, and its line in the log."""

from __future__ import annotations

import asyncio
import functools
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import Any

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from encamp.errors import EncampError, OverLimitError
from encamp.model import new_id
from encamp.server import logs, metrics
from encamp.server.intake import Intake
from encamp.server.room import CrowdedError
from encamp.server.server import Identity, Server, StoppingError, log
from encamp.server.turns import Turns
from encamp.service import wire
from encamp.store.database import UnavailableError

SPECIFICATION = f"{wire.PREFIX}/openapi.json"

_REQUEST_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


def failure(status: int, error: wire.Error, headers: dict[str, str] | None = None) -> Response:
    body = wire.Failure(error=error.model_copy(update={"request_id": logs.REQUEST_ID.get()})).model_dump_json()
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return Response(body, status, {**challenge, **(headers or {})}, "application/json")


def refusal(error: EncampError) -> Response:
    if isinstance(error, UnavailableError):  # its own words name the database
        log.error(str(error))
        return _away("the server cannot reach its database; try again shortly")
    if isinstance(error, StoppingError | CrowdedError):
        return _away(str(error))
    described = wire.Error.of(error)
    return failure(wire.CODES[described.code][1], described)


def _away(message: str) -> Response:
    return failure(503, wire.Error(code="unavailable", message=message), {"Retry-After": "2"})


class Middleware:
    def __init__(self, app: ASGIApp, server: Server, most_requests: int) -> None:
        self._app, self._server, self._most_requests = app, server, most_requests
        self._under_way: Counter[str] = Counter()
        self._turns = Turns(server.settings.capacity.rate)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, began, status = Headers(scope=scope), time.perf_counter(), 0
        given = headers.get("x-request-id", "")
        request_id = given if _REQUEST_ID.fullmatch(given) else new_id(16)
        logs.REQUEST_ID.set(request_id)

        async def marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "websocket.accept":
                status = 101
            elif message["type"] in ("http.response.start", "websocket.http.response.start"):
                status, reply = message["status"], MutableHeaders(scope=message)
                reply["X-Request-Id"], reply["X-Content-Type-Options"] = request_id, "nosniff"
                reply.setdefault("Cache-Control", "no-store")
            await send(message)

        try:
            async with AsyncExitStack() as held:
                state = scope.setdefault("state", {})
                admit = functools.partial(self._admit, state, held)
                state["admit"] = admit  # for routes outside the API that take a token
                held.callback(state.pop, "admit")  # it refers to the state, which would then wait for the collector
                caller = await admit(_token_of(headers)) if _needs_a_token(scope) else None
                is_http = scope["type"] == "http"  # a WebSocket has limits of its own
                await self._app(
                    scope, Intake(self._server, caller, headers, receive, held) if is_http else receive, marked
                )
        except asyncio.CancelledError:
            if not status:  # or the caller would get a 500, and give up
                await _away("the server is stopping; try again shortly")(scope, receive, marked)
            raise
        except Exception as error:
            if not isinstance(error, EncampError):
                log.exception("the request has failed unexpectedly")
            if not status:
                bug = wire.Error(code="internal", message=f"this is a bug in Encamp; the log has more on {request_id}")
                await (refusal(error) if isinstance(error, EncampError) else failure(500, bug))(scope, receive, marked)
        finally:
            _record(scope, status, time.perf_counter() - began)

    async def _admit(self, state: dict[str, Any], held: AsyncExitStack, token: str) -> Identity:
        """Checks a token, and counts the request against its owner's limits until `held` closes."""
        state["is_being_checked"] = True  # for the acceptor
        try:
            await held.enter_async_context(self._turns.taken(token))
            # Nobody is known yet, so each token has a share of the threads.
            state["caller"] = caller = await self._server.threads.reads.run(token, self._server.authenticate, token)
        finally:
            state["is_being_checked"] = False
        held.enter_context(self._counted(caller.owner))
        return caller

    @contextmanager
    def _counted(self, owner: str) -> Iterator[None]:
        if self._under_way[owner] >= self._most_requests:
            raise OverLimitError(f"{owner} has {self._most_requests} requests and streams open; close some")
        self._under_way[owner] += 1
        try:
            yield
        finally:
            self._under_way[owner] -= 1


def _needs_a_token(scope: Scope) -> bool:
    path = scope["path"].removeprefix(scope.get("root_path", ""))
    return bool(path.startswith("/api/") and path != SPECIFICATION)


def _token_of(headers: Headers) -> str:
    token = bearer(headers)
    if not token:
        raise wire.UnauthorizedError("there is no token; send `Authorization: Bearer TOKEN`, or set ENCAMP_TOKEN")
    return token


def bearer(headers: Headers) -> str:
    """Returns the token that a request shows, which is empty if there is none."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _record(scope: Scope, status: int, seconds: float) -> None:
    method = scope["method"] if scope.get("method") in _METHODS else "other"
    route = getattr(scope.get("route"), "path", "other")
    metrics.REQUESTS.labels(method, route, status).observe(seconds)
    if route not in ("/healthz", "/metrics") or status != 200:
        caller, client = scope.get("state", {}).get("caller"), scope.get("client")
        fields = {"method": method, "path": scope["path"][:256], "status": status, "seconds": round(seconds, 4)}
        log.info(
            "request", extra={"fields": {**fields, "owner": caller and caller.owner, "client": client and client[0]}}
        )
