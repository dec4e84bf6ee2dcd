# Needs: bubblewrap
"""One member's `status` and leases, while others bring a server all that is hard on it. Exits 1 on a missed target."""

import argparse
import asyncio
import json
import multiprocessing
import os
import re
import resource
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing, closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.server import percentile
from tests.server.rig import ONE, Caller, bundle

OPEN_FILES, LEASES = 1024, 5
LOUD = """
- hosts: localhost
  gather_facts: false
  tasks:
    - shell: yes 0123456789012345678901234567890123456789 | head -c 50000000; false
"""


class Crowd:
    """Each public method is one owner, who repeats it a second after it has ended. It returns what it was answered."""

    def __init__(self, url, home, margin):
        self._url, self._home, self._margin = url, home, margin
        self._large = json.dumps({"file": ONE, "bundle": bundle(("zeros", bytes(250 * 10**6)))})
        self._values = json.dumps({"file": ONE, "vars": {"many": [[]] * 2_500_000}})
        self._streams, self._halves = [], []

    def long_variable(self, caller):
        machines = "machines: {web: {provider: lab, count: 1000, vars: {text: '${vars.text}'}}}"
        file = f"vars: {{text: '{'x' * 500_000}${{index}}'}}\n{machines}"
        return [caller("POST", "environments/long/plan", {"file": file}).status]

    def five_bundles(self, caller):
        with ThreadPoolExecutor(5) as pool:
            return list(pool.map(lambda n: caller("POST", f"environments/b{n}/plan", self._large).status, range(5)))

    def many_values(self, caller):
        return [caller("PUT", "environments/values", self._values).status]

    def half_requests(self, caller):
        for each in self._halves:
            each.close()
        place = urlsplit(self._url)
        # From an address of its own, as another computer's would be.
        self._halves = [
            socket.create_connection((place.hostname, place.port), 60, ("127.0.0.2", 0)) for _ in range(600)
        ]
        for each in self._halves:
            each.send(b"GET /api/v1/environments HTTP/1.1\r\nHost")
        time.sleep(4)
        return ["600 opened"]

    def locked_database(self, caller):
        with closing(sqlite3.connect(self._home / "state.db", timeout=60)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            time.sleep(0.4)
        time.sleep(2)
        return ["locked for 0.4 s"]

    def idle_streams(self, caller):
        if self._streams:
            return []
        caller.up("watched")
        self._streams = [caller.open("GET", "environments/watched/events/stream") for _ in range(200)]
        self._replies = [each.getresponse() for each in self._streams]
        return [each.status for each in self._replies]

    def long_queue(self, caller):
        lease = caller.up("queued", f"{ONE}lease: {{for: {self._margin + 4}s}}")
        for action in ["stop", "start"] * 50:
            caller("POST", "environments/queued/operations", {"action": action})
        return [lateness(caller, lease)]

    def loud_playbook(self, caller):
        file = "networks: {net: {provider: lab}}\non_failure: keep\nconfigure: [{playbook: loud.yml}]"
        operation = caller.submit("loud", "up", file=file, bundle=bundle(("loud.yml", LOUD.encode())))
        said = caller.ended(operation, "failed")["error"]["message"]
        assert "0123456789" in said, said
        return ["failed, quoting its output"]


CALLERS = [name for name in vars(Crowd) if not name.startswith("_")]


def throng(url, home, margin, tokens, has_begun, stop, results):
    """Runs in a process of its own and at the lowest priority, since real callers have their own computers."""
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    resource.setrlimit(resource.RLIMIT_NOFILE, (2048, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    crowd = Crowd(url, home, margin)

    def repeat(name):
        answers = []
        while not (answers and stop.wait(1)):
            answers += getattr(crowd, name)(Caller(url, tokens[name]))
        return answers

    has_begun.set()
    try:
        with ThreadPoolExecutor(len(tokens)) as pool:
            results.send(dict(zip(tokens, pool.map(repeat, tokens), strict=True)))
    finally:
        results.close()


async def serve(folder):
    """As `encamp serve` with its default limits, and the cloud in this process."""
    from encamp.server import logs
    from encamp.server.scheduler import InProcessScheduler
    from encamp.server.server import Server
    from encamp.server.serving import Listener, serving, shorten_pauses
    from encamp.store.store import Store
    from encamp.testing._cloud import MemoryCloud
    from encamp.testing._memory import provider_for

    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    (folder / "server.yaml").write_text("providers: {lab: {type: memory, defaults: {ready: none}}}")
    providers, listener = {"memory": provider_for(main=MemoryCloud())}, Listener.open("127.0.0.1", 0)
    core = Server(Store(folder / "state", seal=True), folder / "server.yaml", providers)
    logs.configure()
    async with aclosing(core), serving(core, InProcessScheduler(core), listener):
        shorten_pauses()
        tokens = {owner: core.tokens.create(owner, False, time.time(), None)[1] for owner in ("ann", *CALLERS)}
        print(json.dumps([listener.url, tokens]), flush=True)
        await asyncio.to_thread(sys.stdin.read)


def statuses(caller, seconds, rate):
    """Milliseconds for each. They are sent on a schedule, and timed from when they were due."""
    began = time.perf_counter()

    def one(turn):
        due = began + turn / rate
        time.sleep(max(due - time.perf_counter(), 0))
        assert caller.state("shop") == "ready"
        return (time.perf_counter() - due) * 1000

    with ThreadPoolExecutor(25) as pool:
        return list(pool.map(one, range(seconds * rate)))


def lateness(caller, lease):
    """Seconds from a lease's end to the start of its teardown."""
    while caller.state(lease["name"]) != "down":
        time.sleep(0.5)
    began = next(
        each for each in caller.events(lease["name"]) if (each["resource"], each["status"]) == ("", "deleting")
    )
    return began["time"] - datetime.fromisoformat(lease["expires"]).timestamp()


def children_at_peak(pid, has_ended):
    """KiB. It is the most that the server's processes that unpack had at once, by each one's own peak."""
    most = 0
    while not has_ended.wait(0.05):
        with suppress(OSError, TypeError):  # one has just ended
            children = " ".join(each.read_text() for each in Path(f"/proc/{pid}/task").glob("*/children")).split()
            unpacking = [each for each in children if b"unpacking" in Path(f"/proc/{each}/cmdline").read_bytes()]
            most = max(most, sum(map(peak_of, unpacking)))
    return most


def peak_of(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


@contextmanager
def a_server():
    """Yields its process, its folder, its URL and its tokens."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        words, pipe = [sys.executable, "-m", "benchmarks.crowd", "--serve", folder], subprocess.PIPE
        environ = {**os.environ, "XDG_CONFIG_HOME": folder}
        with subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=log, env=environ) as server:
            url, tokens = json.loads(server.stdout.readline() or sys.exit(Path(log.name).read_text()))
            yield server, Path(folder), url, tokens


def measure(url, home, tokens, asker, given):
    """`asker` is whose statuses are timed."""
    ann, seconds, rate = Caller(url, tokens["ann"]), given.seconds, given.rate
    began = time.perf_counter()
    asker.up("shop", "networks: {net: {}}\nmachines: {web: {provider: lab, count: 9, networks: [net]}}")
    margin = round(5 + 5 * (time.perf_counter() - began))  # so that a lease is up before it ends
    statuses(asker, 1, rate)
    idle = statuses(asker, seconds, rate)
    spawning = multiprocessing.get_context("spawn")  # a fork would keep the server's input open
    has_begun, stop, (answers, results) = spawning.Event(), spawning.Event(), spawning.Pipe(False)
    theirs = {name: tokens[name] for name in given.only}
    crowd = spawning.Process(target=throng, args=(url, home, margin, theirs, has_begun, stop, results), daemon=True)
    # Booked beforehand, so that only their ends fall among the statuses.
    lengths = [margin + number * seconds // (LEASES + 2) for number in range(LEASES)]
    leases = [ann.up(f"lease-{n}", f"{ONE}lease: {{for: {length}s}}") for n, length in enumerate(lengths)]
    crowd.start()
    results.close()
    has_begun.wait()
    crowded = statuses(asker, seconds, rate)
    late = [lateness(ann, lease) for lease in leases]
    stop.set()
    answered = answers.recv()
    crowd.join()
    late += answered.pop("long_queue", [])
    for name, each in answered.items():
        print(f"{name.replace('_', ' ')}: {dict(Counter(each))}")
    for what, samples in (("idle", idle), ("in the crowd", crowded)):
        median, p99 = percentile(samples, 0.5), percentile(samples, 0.99)
        print(f"status {what}: median {median:.1f} ms, p99 {p99:.1f} ms, worst {max(samples):.1f} ms")
    return [
        ("times the idle p99 of status", percentile(crowded, 0.99) / percentile(idle, 0.99), 3),
        (f"s from a lease's end to its teardown, the worst of {len(late)}", max(late), 1),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=30, help="of asking for statuses, idle and again in the crowd")
    parser.add_argument("--rate", type=int, default=25, help="statuses a second; fewer for a busy machine")
    parser.add_argument("--only", nargs="+", choices=CALLERS, default=CALLERS, help="the callers to bring")
    floor = "ask a second server, which has no other caller, to see what sharing this computer costs"
    parser.add_argument("--apart", action="store_true", help=floor)
    parser.add_argument("--serve", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.serve:
        return asyncio.run(serve(given.serve))
    print(f"load average at the start: {os.getloadavg()[0]:.1f}, on {os.cpu_count()} cores", flush=True)
    with ExitStack() as stack:
        server, folder, url, tokens = stack.enter_context(a_server())
        asked_url, asked_tokens = stack.enter_context(a_server())[2:] if given.apart else (url, tokens)
        with ThreadPoolExecutor(1) as pool:
            children = pool.submit(children_at_peak, server.pid, has_ended := threading.Event())
            try:
                targets = measure(url, folder / "state", tokens, Caller(asked_url, asked_tokens["ann"]), given)
            finally:
                has_ended.set()
        what = f"MiB at the server's peak, with {children.result() / 1024:.0f} for its children that unpack"
        targets.append((what, (peak_of(server.pid) + children.result()) / 1024, 600))
        server.communicate()
        errors = [line for line in (folder / "log").read_text().splitlines() if '"level": "error"' in line]
        targets.append((f"errors in its log {errors[:1] or ''}".strip(), len(errors), 0))
    for what, value, most in targets:
        print(f"{value:7.2f} {what} (at most {most}): {'met' if value <= most else 'MISSED'}")
    return int(any(value > most for _, value, most in targets))


if __name__ == "__main__":
    sys.exit(main())
