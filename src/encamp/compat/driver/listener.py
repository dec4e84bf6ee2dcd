"""The driver's own listener, and the tasks behind it."""

from __future__ import annotations

import asyncio
import importlib.util
import re
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from encamp.compat.driver.base import log
from encamp.compat.driver.queue import DRIVERS, RequestQueue
from encamp.compat.driver.routes import application, is_loopback
from encamp.engine.pacing import cancel
from encamp.errors import InputError, OperationError
from encamp.spec.restrictions import SandboxLimits
from encamp.store.store import Store
from encamp.text import suggest

_SHORTEST_TOKEN = 16


@dataclass(frozen=True)
class Settings:
    """The driver's options of `serve`. `read` checks them before the server has started anything."""

    address: tuple[str, int] | None = None
    token: str | None = None
    tls: ssl.SSLContext | None = None
    brokers: str | None = None
    topics: tuple[tuple[str, str], ...] = ()  # each with its driver

    @property
    def is_open(self) -> bool:
        return not (self.token or (self.tls and self.tls.verify_mode == ssl.CERT_REQUIRED))

    @classmethod
    def read(
        cls,
        *,
        driver_listen: str | None = None,
        driver_token_file: str | None = None,
        driver_tls_cert: str | None = None,
        driver_tls_key: str | None = None,
        driver_client_ca: str | None = None,
        kafka: str | None = None,
        kafka_requests: Sequence[str] = (),
    ) -> Settings:
        if not driver_listen and (driver_token_file or driver_tls_cert or driver_tls_key or driver_client_ca):
            raise InputError("the --driver options go with --driver-listen; add it")
        if not (driver_listen or kafka_requests):
            raise InputError("--kafka is for the resource driver; add --driver-listen or --kafka-requests")
        if kafka_requests and not kafka:
            raise InputError("--kafka-requests needs a broker; add --kafka HOST:PORT")
        if kafka and not importlib.util.find_spec("aiokafka"):
            raise InputError("--kafka needs the Python module aiokafka; run `pip install 'encamp[kafka]'`")
        if kafka:
            for broker in kafka.split(","):
                _address(broker, "--kafka")
        settings = cls(
            _address(driver_listen, "--driver-listen") if driver_listen else None,
            _token(driver_token_file) if driver_token_file else None,
            _tls(driver_tls_cert, driver_tls_key, driver_client_ca),
            kafka,
            tuple(map(_topic, kafka_requests)),
        )
        if settings.address and settings.is_open and not is_loopback(settings.address[0]):
            raise InputError(
                f"the resource-driver protocol has no login, so it cannot listen on {driver_listen} as it is; "
                "add --driver-client-ca for mutual TLS, or --driver-token-file"
            )
        return settings


@asynccontextmanager
async def serving(settings: Settings, store: Store, sandbox: SandboxLimits | None = None) -> AsyncIterator[int | None]:
    """Runs the driver, and gives the port that it listens on."""
    queue, port = RequestQueue(store, publishes=bool(settings.brokers), sandbox=sandbox), None
    async with AsyncExitStack() as stack:
        tasks: list[asyncio.Task[None]] = []
        stack.push_async_callback(cancel, tasks)
        if settings.address:
            app = application(queue, settings.token, is_open=settings.is_open)
            runner = web.AppRunner(app, access_log=None, shutdown_timeout=5)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            host, port = settings.address
            try:
                await web.TCPSite(runner, host, port, ssl_context=settings.tls).start()
            except OSError as error:
                fix = "Choose another --driver-listen"
                raise OperationError(f"cannot listen on {host}:{port}: {error}. {fix}") from None
            port = runner.addresses[0][1]
            url = f"{'https' if settings.tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
            log.info("the resource driver is listening", extra={"fields": {"url": url}})
            if not (settings.tls or is_loopback(host)):
                log.warning("the resource driver's token and its callers' credentials travel in clear; add TLS")
        tasks.append(asyncio.create_task(queue.work()))
        if settings.brokers:
            from encamp.compat.driver import kafka

            tasks.append(asyncio.create_task(kafka.publish(queue, settings.brokers)))
            if settings.topics:
                tasks.append(asyncio.create_task(kafka.consume(queue, settings.brokers, dict(settings.topics))))
        yield port


def _address(text: str, flag: str) -> tuple[str, int]:
    match = re.fullmatch(r"\s*(?:\[(.+)\]|([^:\s]+)):([0-9]{1,5})\s*", text)
    if not match or int(match[3]) > 65535:
        raise InputError(f"{flag}: {text!r} is not HOST:PORT, such as 127.0.0.1:8293")
    return match[1] or match[2], int(match[3])


def _token(file: str) -> str:
    try:
        token = Path(file).read_text(errors="replace").strip()
    except OSError as error:
        raise InputError(f"--driver-token-file: cannot read {file}: {error.strerror}") from None
    if not re.fullmatch(rf"[!-~]{{{_SHORTEST_TOKEN},}}", token):
        fix = "`openssl rand -hex 32` makes one"
        raise InputError(f"{file} must hold one word of {_SHORTEST_TOKEN} characters or more; {fix}")
    return token


def _tls(certificate: str | None, key: str | None, client_ca: str | None) -> ssl.SSLContext | None:
    if not certificate:
        if key or client_ca:
            raise InputError("--driver-tls-key and --driver-client-ca go with --driver-tls-cert; add it")
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)  # which trusts no authority but the one given
    try:
        context.load_cert_chain(certificate, key, password="")
        if client_ca:
            context.load_verify_locations(client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        raise InputError(f"cannot use the resource driver's TLS files: {error}; give unencrypted PEM files") from None
    return context


def _topic(written: str) -> tuple[str, str]:
    driver, _, topic = written.partition("=")
    if driver not in DRIVERS:
        raise InputError(f"--kafka-requests: there is no driver {driver!r}; {suggest(driver, DRIVERS)}")
    if not re.fullmatch(r"[\w.-]{0,240}", topic, re.ASCII):
        raise InputError(f"--kafka-requests: {topic!r} cannot be a topic; use letters, digits, '.', '_' and '-'")
    return topic or f"{driver}_lifecycle_request_queue", driver
