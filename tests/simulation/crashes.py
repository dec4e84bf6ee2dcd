"""Kills `up` and `down` at each of their steps on a cloud in bad weather, runs either, and audits the cloud.

A story is a seed: the weather, and the command to kill. A schedule is a story, a step, and the command that follows.
"""

import random
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from encamp.engine import making
from encamp.model import Label
from encamp.service import executor, runtime
from encamp.service.service import Service, UpOptions
from encamp.store import tables
from encamp.store.store import Store
from encamp.testing._cloud import MemoryCloud, Weather
from encamp.testing._memory import MemoryProvider, provider_for
from encamp.testing._time import VirtualTime
from tests.simulation.process import Process

FILE = """
name: sim
ttl: {ttl}
defaults: {{provider: memory, ready: none}}
networks: {{net: {{}}, shared: {{external: true}}}}
volumes: {{data: {{}}}}
machines:
  db: {{networks: [net, shared], volumes: [data]}}
  {other}: {{networks: [net]}}
"""
COMMON = ["networks.net", "volumes.data", "machines.db", "attachments.db-data"]
# What has happened before, and the command that is killed. `change` swaps a machine and moves the expiry.
PLOTS = [((), "up"), (("up",), "down"), ((), "up"), (("up",), "change")]


@dataclass(frozen=True)
class Schedule:
    seed: int
    step: int | None  # None lets the command finish
    then: str


@dataclass
class Outcome:
    steps: int = 0  # that the command to kill took
    killed: bool = False
    faults: dict = field(default_factory=dict)  # leak, twin, foreign or stuck, with what was seen


class World:
    def __init__(self, bench, seed):
        chance = random.Random(seed)
        random.seed(seed)  # the engine's jitter
        # A stalled call and a late listing together stay within the grace period, as a provider promises.
        lag = chance.uniform(0.1, 0.9) * MemoryProvider.grace
        weather = Weather(
            latency=0.2,
            build=chance.choice([0, 4]),
            lag=lag,
            stall=MemoryProvider.grace - lag,
            stalls=chance.choice([0, 0.05, 0.15]),
            throttles=chance.choice([0, 0.1]),
            outages=chance.choice([0, 0.1]),
            lost_replies=chance.choice([0.05, 0.2]),
            failed_builds=chance.choice([0, 0, 0.3]),
            ignores_filters=chance.random() < 0.5,
            repeats=chance.choice(["twin", "twin", "replay", "refuse"]),
        )
        self.bench, self.time = bench, VirtualTime()
        self.cloud = MemoryCloud(self.time, weather, seed, on_create=self._plant_look_alikes)
        self.provider = provider_for({"relabels": chance.random() < 0.3}, main=self.cloud)
        self.foreign = [self.cloud.plant("network", "shared")]

    def _plant_look_alikes(self, thing):
        for labels in ({}, {**thing.labels, Label.ID: "another"}, {**thing.labels, Label.STORE: "another"}):
            self.foreign.append(self.cloud.plant(thing.kind, thing.name, labels))

    def run(self, command, kill_at=None):
        process = Process(self.time, kill_at)
        self.cloud.on_step = self.bench.on_step = process.step
        service = Service(self.bench.home, None, {"memory": self.provider}, self.time)
        work = service.down("sim") if command == "down" else service.up(self.bench.files[command], UpOptions())
        with mock.patch.object(executor, "write_outputs", process.unless_dead(executor.write_outputs)):
            return process, process.run(service, work)

    def audit(self, command, error, faults):
        self.time.elapsed += 10 * MemoryProvider.grace  # whatever was in flight has landed
        alive = self.cloud.alive()
        stored = self.bench.store.environment(runtime.default_owner(), "sim")
        known = {record.id for record in self.bench.store.records(stored.id).values()} if stored else set()
        if leaks := [thing.key for thing in alive if command == "down" or thing.id not in known]:
            faults["leak"] = f"after {command}: {leaks}"
        if self.cloud.twins:
            faults["twin"] = str([thing.key for thing in self.cloud.twins])
        if touched := [thing.id for thing in self.foreign if thing.doomed]:
            faults["foreign"] = str(touched)
        made = sorted(thing.key for thing in alive if thing.kind != "marker")
        wanted = sorted([*COMMON, "machines.web" if command == "up" else "machines.app"])
        if error and "the build failed" not in str(error):
            faults["stuck"] = f"{command}: {error}"
        elif not error and command != "down" and not set(wanted) <= set(made):
            faults["stuck"] = f"{command} reported success with {made}"


class Bench:
    """The files and the real SQLite store. Its connections stay open between processes, to save time."""

    def __init__(self, folder):
        self.home = folder / "state"
        self.files = {"up": folder / "up.yaml", "change": folder / "change.yaml"}
        self.files["up"].write_text(FILE.format(ttl="4h", other="web"))
        self.files["change"].write_text(FILE.format(ttl="8h", other="app"))
        self.store = Store(self.home)
        self.on_step = lambda: None
        self._writing, self.store.database.writing = self.store.database.writing, self._stepped_writing

    @contextmanager
    def _stepped_writing(self, **options):
        self.on_step()
        with self._writing(**options) as connection:
            yield connection
        self.on_step()

    def play(self, schedule):
        with self._writing() as connection:
            connection.execute(tables.environments.delete())
        world = World(self, schedule.seed)
        before, victim = PLOTS[schedule.seed % len(PLOTS)]
        for command in before:
            world.run(command)
        process, _ = world.run(victim, schedule.step)
        outcome = Outcome(process.steps, process.dead)
        again = "change" if victim == "change" else "up"
        for command in [again, "down"] if schedule.then == "up" else ["down"]:
            world.audit(command, world.run(command)[1], outcome.faults)
        return outcome

    def schedules(self, seed):
        """Every step of one story, each followed by `up` and by `down`."""
        steps = self.play(Schedule(seed, None, "down")).steps
        return [Schedule(seed, step, then) for step in range(steps) for then in ("up", "down")]


@contextmanager
def bench():
    with ExitStack() as stack:
        try:  # in memory where there is such a place: every transaction waits for the disk
            folder = tempfile.TemporaryDirectory(dir="/dev/shm")
        except OSError:
            folder = tempfile.TemporaryDirectory()
        made = Bench(Path(stack.enter_context(folder)))
        stack.callback(made.store.close)
        stack.enter_context(mock.patch.object(runtime, "Store", return_value=made.store))
        stack.enter_context(mock.patch.dict("os.environ", XDG_CONFIG_HOME=folder.name))
        stack.callback(random.setstate, random.getstate())
        yield made


def without_rule_2():
    """Acts, and records afterwards."""

    async def store_nothing(run, record):
        run.environment.kinds.setdefault(record.site, []).append(record.kind)
        run.journal.save_environment()

    return mock.patch.object(making, "store_intent", store_nothing)


def without_rule_3():
    """Still looks for the token, but does not wait for the listings to catch up."""
    hear = making._hear

    async def hasty(context, record, settled):
        try:
            return await hear(context, record, settled)
        finally:
            record.settles = 0.0

    return mock.patch.object(making, "_hear", hasty)
