# Needs:
"""One server with 1,000 live environments of 10 resources, on the cloud in memory. Exits 1 on a missed target."""

import argparse
import asyncio
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from datetime import datetime
from pathlib import Path

from tests.server.rig import Caller

OWNERS, AT_ONCE = 10, 50
SECONDS_OF_LOOKING = 30
# Far more often than by default, so that the measured requests meet several rounds of each.
DRIFT_SECONDS = 10
SETTINGS = (
    "providers: {lab: {type: memory, defaults: {ready: none}}}\n"
    f"drift_every: {DRIFT_SECONDS}s\nsweep_every: {2 * DRIFT_SECONDS}s\n"
)
FILE = """
networks: {net: {}}
volumes: {data-1: {}, data-2: {}}
machines:
  db: {provider: lab, count: 2, networks: [net], volumes: ["data-${index}"]}
  web: {provider: lab, count: 3, networks: [net]}
"""


async def serve(folder):
    """As `encamp serve`, with the cloud in this process and routes to count its calls.

    They are under /api, as a slow request with no token is dropped.
    """
    from fastapi import APIRouter

    from encamp.server import drift, logs, periodic
    from encamp.server.scheduler import InProcessScheduler
    from encamp.server.server import Server
    from encamp.server.serving import Listener, serving, shorten_pauses
    from encamp.store.store import Store
    from encamp.testing._cloud import MemoryCloud
    from encamp.testing._memory import provider_for

    (folder / "server.yaml").write_text(SETTINGS)
    cloud, router, listener = MemoryCloud(), APIRouter(), Listener.open("127.0.0.1", 0)
    core = Server(Store(folder / "state", seal=True), folder / "server.yaml", {"memory": provider_for(main=cloud)})

    rounds = core.store.lock("server", "checks", "duty")
    assert rounds.acquire("the benchmark")  # or the server's own rounds would be counted too

    @router.get("/api/begin-rounds")
    async def begin_rounds():
        rounds.release()
        await asyncio.sleep(DRIFT_SECONDS)  # by when it has tried the lock again

    @router.get("/api/figures")
    async def figures():
        cloud.calls.clear()
        await core.threads.at_work(drift.notice(core))
        await core.threads.at_work(periodic.sweep(core))
        reads = cloud.count("observe").total()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return {"reads": reads, "peak": peak, "resources": len(cloud.alive())}

    logs.configure()
    async with aclosing(core), serving(core, InProcessScheduler(core), listener, [router]):
        shorten_pauses()
        tokens = [core.tokens.create(f"owner-{number}", False, time.time(), None)[1] for number in range(OWNERS)]
        print(json.dumps([listener.url, tokens]), flush=True)
        await asyncio.to_thread(sys.stdin.read)


def percentile(samples, share):
    return sorted(samples)[min(int(len(samples) * share), len(samples) - 1)]


def look(callers, environments, seconds, query=""):
    """Milliseconds for each status. They are sent on a schedule, and timed from when they were due."""
    began = time.perf_counter()

    def one(turn):
        due, number = began + turn / 50, random.randrange(environments)
        time.sleep(max(due - time.perf_counter(), 0))
        assert len(callers[number % OWNERS].get(f"environments/e{number}{query}")["resources"]) == 10
        return (time.perf_counter() - due) * 1000

    with ThreadPoolExecutor(AT_ONCE) as pool:
        return list(pool.map(one, range(seconds * 50)))


def measure(callers, environments, seconds):
    def bring_up(numbers):
        with ThreadPoolExecutor(AT_ONCE) as pool:
            list(pool.map(lambda number: callers[number % OWNERS].up(f"e{number}", FILE), numbers))
        return callers[0].get("/api/figures")

    def book(number):
        length = margin + number * seconds / leased
        return callers[0].up(f"lease-{number}", f"{FILE}lease: {{for: {length:.0f}s}}")

    began = time.perf_counter()
    few, all_up = bring_up(range(environments // 10)), bring_up(range(environments // 10, environments))
    assert all_up["resources"] == environments * 10
    print(f"{environments} environments up in {time.perf_counter() - began:.0f} s", flush=True)
    leased = environments // 20
    margin = 5 + 2 * leased * (time.perf_counter() - began) / environments  # so that they are up before they end
    callers[0].get("/api/begin-rounds")
    with ThreadPoolExecutor(AT_ONCE) as pool:
        leases = list(pool.map(book, range(leased)))
    recorded, observed = look(callers, environments, seconds), look(callers, environments, 5, "?observe=true")
    late = {"deleting": [], "down": []}
    for lease in leases:
        while callers[0].state(lease["name"]) != "down":
            time.sleep(0.2)
        for event in (
            each for each in callers[0].events(lease["name"]) if each["status"] in late and not each["resource"]
        ):
            late[event["status"]].append(event["time"] - datetime.fromisoformat(lease["expires"]).timestamp())
    print(f"status: median {percentile(recorded, 0.5):.1f} ms, worst {max(recorded):.0f} ms, at 50 a second")
    print(f"status with ?observe=true, which waits for the next listing: p99 {percentile(observed, 0.99):.0f} ms")
    print(f"leases: all resources observed gone at most {max(late['down']):.2f} s after the end")
    return [
        ("MiB at the peak, the cloud included", callers[0].get("/api/figures")["peak"], 500),
        ("ms for status, p99", percentile(recorded, 0.99), 100),
        (f"s from a lease's end to its teardown, the worst of {leased}", max(late["deleting"]), 1),
        (
            f"cloud reads a round, against those for {environments // 10} environments",
            all_up["reads"],
            few["reads"],
        ),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--environments", type=int, default=1000)
    parser.add_argument("--seconds", type=int, default=SECONDS_OF_LOOKING, help="of asking for statuses")
    parser.add_argument("--serve", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.serve:
        return asyncio.run(serve(given.serve))
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        words, pipe = [sys.executable, "-m", "benchmarks.server", "--serve", folder], subprocess.PIPE
        environ = {**os.environ, "XDG_CONFIG_HOME": folder}
        with subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=log, env=environ) as server:
            url, tokens = json.loads(server.stdout.readline() or sys.exit(Path(log.name).read_text()))
            targets = measure([Caller(url, token) for token in tokens], given.environments, given.seconds)
    for what, value, most in targets:
        print(f"{value:7.2f} {what} (at most {most}): {'met' if value <= most else 'MISSED'}")
    return int(any(value > most for _, value, most in targets))


if __name__ == "__main__":
    sys.exit(main())
