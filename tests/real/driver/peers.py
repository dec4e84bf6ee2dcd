"""The real server, Ignition's real client, and the broker as a consumer sees it."""

import asyncio
import json
import os
import subprocess
from contextlib import contextmanager

import yaml
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from tests.driver.support import Caller
from tests.support import eventually

RESULTS = "lm_vnfc_lifecycle_execution_events"


@contextmanager
def serve(project, broker, *options):
    log = project.folder / "log"
    listen = ["--listen", "127.0.0.1:0", "--driver-listen", "127.0.0.1:0", "--kafka", broker]
    with log.open("w") as file, project.start("serve", *listen, *options, stdout=file, stderr=file) as process:

        def listening():
            assert process.poll() is None, log.read_text()
            return [line for line in log.read_text().split("\n")[:-1] if "resource driver is listening" in line]

        try:
            caller = Caller(int(json.loads(eventually(listening, 120)[0])["url"].rpartition(":")[2]))
            caller.process, caller.log = process, log
            yield caller
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()
    assert "unexpected error" not in log.read_text()


class Ignition:
    def __init__(self, port, folder):
        self._port, self._folder = port, folder

    def _testdrive(self, command, driver, files, state, *options):
        for name, text in files.items():
            (file := self._folder / "Lifecycle" / driver / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        (self._folder / "state.yaml").write_text(json.dumps({"driverFilesDir": "Lifecycle", **state}))
        target = ["-r", "state.yaml", "-u", f"http://127.0.0.1:{self._port}/{driver}", "-d", driver]
        words = [os.environ["TESTBED_IGNITION"], "testdrive", command, *target, *options]
        done = subprocess.run(words, cwd=self._folder, capture_output=True, text=True, timeout=280)
        said = done.stdout + done.stderr
        assert done.returncode == 0, said
        # Each answer is printed as YAML under a heading.
        parts = (part.partition("---\n")[2].partition("\n\n")[0] for part in said.split("Response: ")[1:])
        return [yaml.safe_load(part) for part in parts]

    def execute(self, driver, step, files, state, *options):
        """The 202's body, and the result as it came from Kafka."""
        wait = ["--wait", "--kafka", os.environ["KAFKA_BOOTSTRAP_SERVERS"], "--max-wait", "120"]
        return self._testdrive("execlifecycle", driver, files, state, "-l", step, *wait, *options)

    def find(self, driver, name, files, state):
        return self._testdrive("findreference", driver, files, state, "-n", name)[0]["result"]


def messages(broker, topic, count):
    """All that the topic holds, once it has `count`."""

    async def read():
        found = []
        async with (
            asyncio.timeout(120),
            AIOKafkaConsumer(
                topic, bootstrap_servers=broker, auto_offset_reset="earliest", metadata_max_age_ms=500
            ) as consumer,
        ):
            while (batches := await consumer.getmany(timeout_ms=300)) or len(found) < count:
                found += [message for batch in batches.values() for message in batch]
        return found

    return asyncio.run(read())


def send(broker, topic, *values, compression=None):
    async def write():
        async with AIOKafkaProducer(bootstrap_servers=broker, compression_type=compression) as producer:
            for value in values:
                await producer.send_and_wait(topic, value, b"key")

    asyncio.run(write())
