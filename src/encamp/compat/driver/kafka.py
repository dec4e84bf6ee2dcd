"""Empties the outbox into Kafka, and takes requests from it. The store has the truth, so an outage loses nothing."""

from __future__ import annotations

import asyncio
import dataclasses
import json
import logging
import uuid
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import MessageSizeTooLargeError

from encamp.compat.driver.base import log
from encamp.compat.driver.queue import RequestQueue
from encamp.compat.driver.wire import RESULTS_TOPIC, Code, Outcome
from encamp.engine.pacing import cancel
from encamp.errors import OperationError
from encamp.store.driver_requests import Message
from encamp.text import digest

_GROUP = "encamp-driver"
_CALL_SECONDS = 30.0
_LOOKING_SECONDS = 5.0  # for what other processes have put in the outbox
_LONGEST_PAUSE = 10.0
_LARGEST_MESSAGE = 100 * 2**20
_AT_ONCE = 50

# It logs every failed connection, ten times a second. `_for_ever` says it once.
logging.getLogger("aiokafka").setLevel(logging.CRITICAL)


async def publish(queue: RequestQueue, brokers: str) -> None:
    """Sends the outbox's messages, each at least once: it leaves only after the broker has acknowledged it.

    Each topic keeps its own order and has its own sender, so one that is missing or forbidden holds up no other.
    """
    news: dict[str, asyncio.Event] = {}
    senders = []
    try:
        while True:
            queue.finished.clear()
            with suppress(OperationError):  # the database is away, which the health check reports
                for topic in set(queue.stored.topics().values()):
                    if topic not in news:
                        news[topic] = asyncio.Event()
                        senders.append(asyncio.create_task(_publish_to(topic, news[topic], queue, brokers)))
                    news[topic].set()
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOKING_SECONDS):
                    await queue.finished.wait()
    finally:
        await cancel(senders)


async def _publish_to(topic: str, news: asyncio.Event, queue: RequestQueue, brokers: str) -> None:
    async def session(working: Callable[[], None]) -> None:
        producer = AIOKafkaProducer(bootstrap_servers=brokers, acks="all", max_request_size=_LARGEST_MESSAGE)
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                await producer.start()
            while True:
                news.clear()
                unsent = queue.stored.unsent(_AT_ONCE, topic)
                for name, message in unsent.items():
                    await _deliver(producer, message)
                    queue.stored.sent(name)
                working()
                if not unsent:
                    await news.wait()
        finally:
            await _stop(producer)

    await _for_ever(f"publishing to {topic}", session)


async def _deliver(producer: Any, message: Message) -> None:
    try:
        await _send(producer, message)
    except MessageSizeTooLargeError:  # it never will fit, and must not hold up the rest
        log.error("the broker refuses a message as too large", extra={"fields": {"topic": message.topic}})
        if message.topic == RESULTS_TOPIC:  # the orchestrator waits for one
            why = "its result is larger than the broker takes; report less, or raise the broker's message.max.bytes"
            failure = Outcome().failure(json.loads(message.value)["requestId"], Code.INTERNAL, why)
            await _send(producer, dataclasses.replace(message, value=json.dumps(failure).encode()))


async def _send(producer: Any, message: Message) -> None:
    headers = [("tenantId", message.tenant.encode())] if message.tenant else []
    key = message.key.encode() if message.key else None
    async with asyncio.timeout(_CALL_SECONDS):
        await producer.send_and_wait(message.topic, message.value, key, headers=headers)


async def consume(queue: RequestQueue, brokers: str, drivers: Mapping[str, str]) -> None:
    """Takes requests for `drivers`, which are by topic. An offset is committed only once its request is stored."""

    async def session(working: Callable[[], None]) -> None:
        consumer = AIOKafkaConsumer(
            *drivers,
            bootstrap_servers=brokers,
            group_id=_GROUP,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            metadata_max_age_ms=5000,  # a topic may not exist yet
            max_partition_fetch_bytes=_LARGEST_MESSAGE,
        )
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                await consumer.start()
            working()
            async for message in consumer:
                value = message.value or b""
                # The same for a message that comes twice, so that one with no id still gets just one result.
                place = f"{message.topic}/{message.partition}/{message.offset}/{digest(value)}"
                fallback = str(uuid.uuid5(uuid.NAMESPACE_URL, place))
                await queue.consume(drivers[message.topic], message.topic, message.key, value, fallback)
                async with asyncio.timeout(_CALL_SECONDS):
                    await consumer.commit()
        finally:
            await _stop(consumer)

    await _for_ever("taking requests", session)


async def _stop(client: Any) -> None:
    with suppress(Exception):  # with the broker away, its goodbyes fail or hang
        async with asyncio.timeout(5):
            await client.stop()


async def _for_ever(what: str, session: Callable[[Callable[[], None]], Awaitable[None]]) -> None:
    failures = 0

    def working() -> None:
        nonlocal failures
        if failures:
            log.info(f"{what} again")
        failures = 0

    while True:
        try:
            await session(working)
        except Exception as error:
            if not failures:
                log.warning(f"{what} has stopped, and is tried again until it works: {error!r}")
            failures += 1
        await asyncio.sleep(min(failures / 2, _LONGEST_PAUSE))
