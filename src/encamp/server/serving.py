"""Runs the application on a socket, beside the scheduler and the periodic checks."""

from __future__ import annotations

import asyncio
import gc
import ipaddress
import os
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import APIRouter
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.wsproto_impl import WSProtocol

from encamp.engine.pacing import cancel
from encamp.errors import InputError, OperationError
from encamp.playbooks import sandbox
from encamp.server.app import create_app
from encamp.server.connections import Acceptor, most_connections
from encamp.server.periodic import run_periodic_checks
from encamp.server.scheduler import Scheduler
from encamp.server.server import Server, log
from encamp.threads import aside

_LARGEST_MESSAGE = 2**20
_SECONDS_TO_END = 2  # for requests under way. Operations need none: they are stored, and the next start goes on


@dataclass(frozen=True)
class Listener:
    socket: socket.socket
    certificate: Path | None = None
    key: Path | None = None

    @classmethod
    def open(cls, host: str, port: int, certificate: Path | None = None, key: Path | None = None) -> Listener:
        if key and not certificate:
            raise InputError("--tls-key goes with --tls-cert")
        try:
            if certificate:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
        except OSError as error:
            fix = "give a PEM certificate, and with --tls-key its key, which must have no passphrase"
            raise InputError(f"cannot use {certificate} for TLS: {error.strerror}; {fix}") from None
        try:
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            bound = socket.create_server(address, family=family, backlog=2048)
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or "that is no host name"
            raise OperationError(f"cannot listen on {host}:{port}: {cause}; choose another --listen") from None
        bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return cls(bound, certificate, key)

    @property
    def url(self) -> str:
        host, port, *_ = self.socket.getsockname()
        return f"{'https' if self.certificate else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


class _WebSocket(WSProtocol):
    def data_received(self, data: bytes) -> None:
        if self.transport.get_write_buffer_size() > _LARGEST_MESSAGE:  # it sends pings, and reads no answer
            self.transport.abort()
        else:
            super().data_received(data)


class _Server(uvicorn.Server):
    """An HTTP server that listens on no socket, and gets its connections from the acceptor."""

    def __init__(self, config: uvicorn.Config, acceptor: Acceptor) -> None:
        super().__init__(config)
        self._acceptor = acceptor

    async def main_loop(self) -> None:
        accepting = asyncio.create_task(self._acceptor.run())
        try:
            await super().main_loop()
        finally:
            await cancel([accepting])

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the command's


@asynccontextmanager
async def serving(
    server: Server, scheduler: Scheduler, listener: Listener, routers: Iterable[APIRouter] = ()
) -> AsyncIterator[None]:
    def protocol() -> asyncio.Protocol:
        return H11Protocol(config, http.server_state, {})

    async def serve(connection: socket.socket) -> None:
        await asyncio.get_running_loop().connect_accepted_socket(protocol, connection, ssl=config.ssl)

    capacity = server.settings.capacity
    acceptor = Acceptor(listener.socket, most_connections(capacity.connections), capacity.patience, serve)
    if acceptor.most < capacity.connections:
        log.warning("the limit on open files allows only %d connections; raise it, as `ulimit -n` does", acceptor.most)
    app: Any = create_app(server, scheduler, routers, most_requests=acceptor.most // 2)
    # Inside the acceptor, which knows a connection by the address that a proxy's headers replace.
    app = ProxyHeadersMiddleware(app, os.environ.get("FORWARDED_ALLOW_IPS", "127.0.0.1"))
    config = uvicorn.Config(
        acceptor.watching(app),
        proxy_headers=False,
        log_config=None,
        access_log=False,
        server_header=False,
        lifespan="off",
        ws=_WebSocket,
        ws_max_size=_LARGEST_MESSAGE,
        ws_per_message_deflate=False,
        ws_ping_interval=None,  # the answer would wait behind input that a command is not reading
        timeout_graceful_shutdown=_SECONDS_TO_END,
        ssl_certfile=listener.certificate,
        ssl_keyfile=listener.key,
    )
    http = _Server(config, acceptor)

    server.threads.work_loop = asyncio.get_running_loop()
    async with scheduler:
        checks = asyncio.create_task(run_periodic_checks(server))
        answering = asyncio.create_task(aside(lambda: asyncio.run(http.serve([]))))
        log.info("listening on %s", listener.url, extra={"fields": {"url": listener.url}})
        try:
            yield
        finally:
            http.should_exit = server.stopping = True
            await cancel([checks])
            await answering


def shorten_pauses() -> None:
    """Makes a process that has started collect garbage often, and its threads take short turns."""
    gc.freeze()  # what start-up made lives for ever
    gc.set_threshold(1_000, 5, 2000)
    sys.setswitchinterval(0.0001)  # a request waits this long for a busy thread, after each of its dozens of calls


def warn_of_risks(server: Server, listener: Listener) -> None:
    if not listener.certificate and not ipaddress.ip_address(listener.socket.getsockname()[0]).is_loopback:
        log.warning("tokens and secrets cross the network in the clear; give --tls-cert, or put a TLS proxy in front")
    if not server.offer.sites:
        log.warning("no provider is offered but the pool; declare some under `providers` in the --config file")
    types = {site.type for site in server.offer.sites.values()}
    for name in sorted({*types, *server.open_types()}):
        if server.clouds.catalog.provider_class(name).server_risk:
            log.warning("the %s provider is offered, so every token's holder can act as this server's user", name)
    try:
        sandbox.require()
    except sandbox.SandboxError as error:
        log.warning("files with playbooks will be refused: %s", error)
