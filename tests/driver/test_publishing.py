"""The outbox, against a producer that refuses as a broker can. tests/real/driver has the real one."""

import asyncio
import json
from contextlib import closing

import pytest

from encamp.compat.driver.queue import RequestQueue
from encamp.compat.driver.wire import RESULTS_TOPIC
from encamp.engine.pacing import cancel
from encamp.store.driver_requests import Message
from encamp.store.store import Store

errors = pytest.importorskip("aiokafka.errors")


@pytest.mark.parametrize("refusal", ["forbidden", "unanswered"])
def test_a_topic_that_takes_nothing_holds_up_no_other_and_no_result_is_lost_to_its_size(tmp_path, monkeypatch, refusal):
    from encamp.compat.driver import kafka

    sent = []

    class Producer:
        def __init__(self, **settings):
            self.start = self.stop = lambda: asyncio.sleep(0)

        async def send_and_wait(self, topic, value, key, headers):
            if topic != RESULTS_TOPIC:
                await asyncio.sleep(0 if refusal == "forbidden" else 3600)
                raise errors.TopicAuthorizationFailedError(topic)
            if len(value) > 1000:
                raise errors.MessageSizeTooLargeError
            sent.append(json.loads(value))

    async def main(store):
        queue = RequestQueue(store, publishes=True)
        for name, size in (("a", 0), ("b", 2000), ("c", 0)):
            result = json.dumps({"requestId": name, "status": "COMPLETE", "outputs": "x" * size}).encode()
            queue.stored.finish(name, "ansible", {}, [Message("queue_failed", b"?"), Message(RESULTS_TOPIC, result)])
        publishing = asyncio.create_task(kafka.publish(queue, ""))
        async with asyncio.timeout(25):
            while queue.stored.count_unsent() > 3:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        await cancel([publishing])
        assert set(queue.stored.topics().values()) == {"queue_failed"}

    monkeypatch.setattr(kafka, "AIOKafkaProducer", Producer)
    with closing(Store(tmp_path)) as store:
        asyncio.run(main(store))
    assert [(each["requestId"], each["status"]) for each in sent] == [
        ("a", "COMPLETE"),
        ("b", "FAILED"),
        ("c", "COMPLETE"),
    ]
