"""The HTTP application. `app.state` has the `server` and the `scheduler`, for routers that are added to it."""

from __future__ import annotations

import asyncio
import hmac
from collections.abc import Iterable
from http import HTTPStatus

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException

import encamp
from encamp.errors import EncampError, InputError, Problem
from encamp.server import metrics, middleware, web
from encamp.server.routes import access, environments, evidence, housekeeping, operations, pool, sessions
from encamp.server.scheduler import Scheduler
from encamp.server.server import SERVER, Server
from encamp.service import wire
from encamp.store.database import UnavailableError

_CODES = {400: "invalid", 404: "not_found", 413: "too_large", 503: "unavailable"}
_MOST_PROBLEMS = 50
_SECONDS_TO_BE_HEALTHY = 2.0


def create_app(server: Server, scheduler: Scheduler, routers: Iterable[APIRouter], most_requests: int) -> FastAPI:
    """Makes the application. One owner may have `most_requests` under way."""
    app = FastAPI(
        title="Encamp",
        version=encamp.__version__,
        description="Environments of machines, and the pool of bookable hosts.",
        docs_url=None,  # those pages load their scripts from elsewhere
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
    )
    app.state.server, app.state.scheduler = server, scheduler
    app.add_middleware(middleware.Middleware, server=server, most_requests=most_requests)
    app.exception_handler(EncampError)(_on_refusal)
    app.exception_handler(RequestValidationError)(_on_bad_request)
    app.exception_handler(HTTPException)(_on_http_error)

    @app.get("/healthz", tags=["health"], responses={503: {"model": wire.Failure}})
    async def health() -> dict[str, str]:
        """Answers if the database does. Needs no token."""
        try:
            async with asyncio.timeout(_SECONDS_TO_BE_HEALTHY):
                await server.threads.reads.run(SERVER, server.tokens.get, "")
        except TimeoutError:
            raise UnavailableError("the database is slow to answer") from None
        return {"status": "ok"}

    @app.get("/metrics", include_in_schema=False)
    async def exposition(request: Request) -> Response:
        wanted = server.settings.metrics_token
        if wanted and not hmac.compare_digest(middleware.bearer(request.headers).encode("latin-1"), wanted.encode()):
            raise wire.UnauthorizedError("send the operator's `metrics_token` as `Authorization: Bearer TOKEN`")
        return Response(await server.threads.reads.run(SERVER, _metrics, server), media_type=CONTENT_TYPE_LATEST)

    @app.get(middleware.SPECIFICATION, include_in_schema=False)
    async def specification() -> Response:
        return await server.threads.files.run(SERVER, lambda: JSONResponse(app.openapi()))

    for module in (environments, evidence, sessions, operations, pool, housekeeping, access):
        app.include_router(module.router)
    for router in (web.router, *routers):
        app.include_router(router, include_in_schema=False)
    return app


def _metrics(server: Server) -> bytes:
    statuses = [status for _, _, status in server.store.epochs().values()]
    return metrics.exposition(statuses, [status for _, _, status in server.queue.unfinished()])


async def _on_refusal(request: Request, error: EncampError) -> Response:
    return middleware.refusal(error)


async def _on_bad_request(request: Request, error: RequestValidationError) -> Response:
    """Lists what is wrong with a request. FastAPI's own answer would quote the input, and so its secrets."""
    said = (
        f"{'.'.join(map(str, each['loc']))[:200]}: {each['msg'].removeprefix('Value error, ')[:400]}"
        for each in error.errors()[:_MOST_PROBLEMS]
    )
    return middleware.refusal(InputError(Problem(each.encode(errors="replace").decode()) for each in said))


async def _on_http_error(request: Request, error: HTTPException) -> Response:
    code = _CODES.get(error.status_code) or HTTPStatus(error.status_code).name.lower()
    described = wire.Error(code=code, message=str(error.detail), exit_code=InputError.exit_code)
    return middleware.failure(error.status_code, described, dict(error.headers or {}))
