"""Random sequences of every command, from states that are copied and restored, on a cloud that omits and lags.

A story is a seed: the weather, and a sequence of turns. In each turn something may happen to the file, the cloud or the
state, and then one command runs, which may be killed. A schedule is a story's first N turns followed by `down --purge`.
Every delete is held against the causes of rule 14, from what the user typed and what is really in the cloud.
"""

import copy
import math
import random
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

from encamp import model
from encamp.engine import guard
from encamp.engine.cloud import Cloud
from encamp.engine.expiry import end_in
from encamp.errors import InputError
from encamp.model import Label, Phase
from encamp.service import desired, executor
from encamp.service.collecting import GRACE_SECONDS, Collector
from encamp.service.commands.power import Start, Stop
from encamp.service.commands.scale import Scale
from encamp.service.commands.schedule import Extend
from encamp.service.providers import Directory
from encamp.service.service import Service, UpOptions
from encamp.spec.manifest import Source
from encamp.ssh import keys
from encamp.testing._cloud import MemoryCloud, Weather
from encamp.testing._memory import MemoryProvider, provider_for
from encamp.testing._time import VirtualTime
from tests.simulation.process import Process
from tests.simulation.states import MemoryStore

TURNS = 20
HOUR = 3600
LONG_LAG = 60.0
FAULTS = ("lost", "leak", "twin", "stuck")
COMMANDS = {"up": 8, "replace": 2, "scale": 3, "stop": 1, "start": 1, "extend": 2, "gc": 4, "down": 2, "run": 1}


@dataclass(frozen=True)
class File:
    web: int = 1
    size: int = 1
    image: str = "linux"
    has_db: bool = True
    retain: bool = False

    @property
    def text(self):
        db = f"db: {{image: {self.image}, volumes: [data]}}, " if self.has_db else ""
        volume = f"data: {{size: {self.size}GiB, retain: {self.retain}}}" if self.has_db else ""
        return (
            "name: sim\nttl: 4h\nproviders: {memory: {}}\ndefaults: {ready: none}\n"
            f"volumes: {{{volume}}}\nmachines: {{{db}web: {{count: {self.web}}}}}\n"
        )


@dataclass
class State:
    """A store, and what its user has asked for there."""

    store: MemoryStore
    given_up: set  # the ids that a command which was cut short had a cause to destroy
    fewest_web: float = math.inf  # the lowest count that `scale` was given

    def copy(self):
        return State(self.store.copy(), set(self.given_up), self.fewest_web)


class Story:
    def __init__(self, folder, sources, seed):
        self.chance = chance = random.Random(seed)
        random.seed(seed)  # the engine's jitter, and its ids
        self.lags_long = chance.random() < 0.3
        lag = LONG_LAG if self.lags_long else chance.choice([0, 0.5, 0.8]) * MemoryProvider.grace
        self.weather = Weather(
            latency=chance.choice([0, 0.2]),
            build=chance.choice([0, 0, 2]),
            lag=lag,
            id_lag=chance.choice([0, LONG_LAG]) if self.lags_long else 0,
            omissions=chance.choice([0, 0.1, 0.4]),
            outages=chance.choice([0, 0.05]),
            lost_replies=chance.choice([0, 0.1]),
            failed_builds=chance.choice([0, 0.2, 0.5]),
            repeats=chance.choice(["twin", "twin", "replay", "refuse"]),
        )
        self.time = VirtualTime()
        self.cloud = MemoryCloud(self.time, self.weather, seed)
        self.provider = provider_for({"relabels": chance.random() < 0.5}, main=self.cloud)
        self.provider.pace = (2.0, 15.0)  # fewer listings make a cheaper schedule
        for kind in ("machine", "volume"):
            self.provider.kinds[kind].delete = self._judged(self.provider.kinds[kind].delete)
        self.folder, self.sources = folder, sources
        self.file = File(retain=chance.random() < 0.4)
        self.state = State(MemoryStore(folder, "first"), set())
        self.others = []  # backups, and states that the user has turned away from
        self.has_many_states = chance.random() < 0.6
        self.has_switched = False
        self.ready = set()  # the ids of all that a command has left ready
        self.dead_runs = set()  # the lock scope and the name of each
        self.has_cause = lambda thing: False
        self.log, self.faults = [], {}

    def schedules(self):
        """Plays the story, and yields each schedule's faults."""
        for turn in range(TURNS):
            self.faults = {}
            self._something_happens()
            self._command(self._choose(first=turn == 0), self.chance.choice([None, None, self.chance.randrange(40)]))
            self._end_aside()
            yield self.faults

    def _something_happens(self):
        chance = self.chance
        if chance.random() < 0.3:
            edits = {
                "web": chance.randrange(3),
                "size": self.file.size % 2 + 1,
                "image": "other" if chance.random() < 0.3 else "linux",
                "has_db": chance.random() < 0.6,
            }
            self.file = replace(self.file, **dict(chance.sample(sorted(edits.items()), 2)))
            self.log.append(self.file)
        if chance.random() < 0.15:
            self._damage_a_machine(chance.choice([Phase.FAILED, Phase.FAILED, None]))
        if chance.random() < 0.2:
            self.time.elapsed += chance.choice([60, HOUR, 3 * HOUR, 6 * HOUR])
        if self.has_many_states and chance.random() < 0.25:
            self._switch_states()

    def _damage_a_machine(self, phase):
        machines = [each for each in self.cloud.alive("machine") if each.id in self.ready and not each.doomed]
        if not machines:
            return
        machine = self.chance.choice(machines)
        self.log.append(f"{machine.id} becomes {phase}")
        self.cloud.force(machine, phase)
        for link in self.cloud.alive("attachment"):
            if phase is None and machine.id in link.spec["needs"]:
                self.cloud.force(link, None)

    def _switch_states(self):
        """Goes on from a backup, a copy, the original or a new state, once the cloud shows what this one did."""
        self.time.elapsed += 2 * LONG_LAG
        if self.others and self.chance.random() < 0.8:
            chosen = self.others.pop(self.chance.randrange(len(self.others)))
        else:
            chosen = State(MemoryStore(self.folder, f"new-{len(self.log)}"), set())
        self.others.append(self.state)
        self.state, self.has_switched = chosen, True
        self.log.append(f"switch to {chosen.store.id}/{chosen.store.lock_scope}")

    def _choose(self, first):
        is_up = any(each.status != "down" for each in self.state.store.environments(name="sim"))
        if first or not is_up:
            return self.chance.choice(["up", "up", "up", "gc", "down"])
        return self.chance.choices(list(COMMANDS), list(COMMANDS.values()))[0]

    def _command(self, command, kill_at, name="sim"):
        """Runs one command and audits it. Returns its error."""
        state, store = self.state, self.state.store
        service = Service(providers={"memory": self.provider}, clock=self.time, store=store)
        recorded = _recorded(store)
        work, self.has_cause = getattr(self, f"_{command}")(service, recorded, name)
        reached = {thing.id for thing in self.cloud.alive() if self.has_cause(thing)}
        process = Process(self.time, kill_at)
        self.cloud.on_step = store.on_step = process.step
        error = process.run(service, work)
        self.cloud.on_step = store.on_step = lambda: None
        self.log.append(f"{command}: {'killed' if process.dead else error or 'ok'}")

        after = _recorded(store)
        if process.dead or (error and not isinstance(error, InputError)):
            state.given_up |= reached
        elif not error and command in ("up", "replace", "scale", "start"):
            state.given_up -= {each for each, record in after.items() if record.state in ("ready", "stopped")}
            if self.has_many_states and self.chance.random() < 0.3:
                self.others.append(state.copy())
                self.log.append(f"backup {self.others[-1].store.lock_scope}")
        self.ready.update(each for each, record in after.items() if record.proven)
        forgotten = [each.id for each in self.cloud.alive() if each.id in recorded.keys() - after.keys()]
        if forgotten:
            self.faults["leak"] = f"{command} forgot {forgotten}"
        if self.cloud.twins and not (self.lags_long or self.has_switched):
            self.faults["twin"] = str([each.id for each in self.cloud.twins])
        if "unexpected" in str(error):
            self.faults["stuck"] = str(error)
        return error

    def _end_aside(self):
        """Takes down all that this state has, audits the cloud, and then goes back to before that."""
        before = (self.state, self.time.elapsed, set(self.ready), len(self.log))
        self.state = self.state.copy()
        with self.cloud.aside():
            for environment in self.state.store.environments():
                error = self._command("purge", None, environment.name)
                # A create that is listed later than its provider promised can keep something in use for a while.
                if error and self.lags_long:
                    error = self._command("purge", None, environment.name)
                if error and "which this state does not know, is using it" not in str(error):
                    self.faults["stuck"] = str(error)
                if not (error or self.lags_long or self.has_switched):
                    self.time.elapsed += LONG_LAG  # whatever was in flight has landed
                    left = [each.id for each in self.cloud.alive() if each.labels[Label.ID] == environment.id]
                    if left:
                        self.faults["leak"] = f"after down: {left}"
        self.state, self.time.elapsed, self.ready, lines = before
        if not self.faults:
            del self.log[lines:]

    def _judged(self, delete):
        async def judged(kind, observed):
            thing = next((each for each in self.cloud.alive() if each.id == observed.id), None)
            at_stake = thing and not thing.doomed and thing.id in self.ready
            if at_stake and not (thing.id in self.state.given_up or self.has_cause(thing)):
                self.faults["lost"] = f"{thing.key} ({thing.id})"
            await delete(kind, observed)

        return judged

    # Each command gives its work, and which things its user has given a cause to destroy.

    def _source(self):
        if self.file not in self.sources:
            path = self.folder / f"{len(self.sources)}.yaml"
            path.write_text(self.file.text)
            self.sources[self.file] = Source(path)
        return self.sources[self.file]

    def _up(self, service, recorded, name, named=None):
        file, own = self.file, _id_of(service, name)
        most_web = min(file.web, self.state.fewest_web)

        def has_cause(thing):
            if thing.labels[Label.ID] == own and thing.key == named:
                return True
            has_left = _number(thing) > most_web or (thing.key in ("machines.db", "volumes.data") and not file.has_db)
            return has_left and thing.id in recorded and thing.labels[Label.ID] == own and not _is_retained(thing)

        options = UpOptions(replace=[named] if named else [], keep_on_failure=self.chance.random() < 0.25)
        return service.up(self._source(), options), has_cause

    def _replace(self, service, recorded, name):
        return self._up(service, recorded, name, self.chance.choice(["machines.db", "machines.web-1"]))

    def _scale(self, service, recorded, name):
        count, own = self.chance.randrange(3), _id_of(service, name)
        self.state.fewest_web = min(self.state.fewest_web, count)
        self.log.append(f"web={count}")
        work = service.execute(name, Scale({"web": count}))
        return work, lambda thing: thing.labels[Label.ID] == own and thing.id in recorded and _number(thing) > count

    def _stop(self, service, recorded, name):
        return service.execute(name, Stop()), lambda thing: False

    def _start(self, service, recorded, name):
        return service.execute(name, Start()), lambda thing: False

    def _extend(self, service, recorded, name):
        return service.execute(name, Extend(4 * HOUR)), lambda thing: False

    def _down(self, service, recorded, name, purge=None):
        own = _id_of(service, name)
        purge = self.chance.random() < 0.4 if purge is None else purge
        others = [link for link in self.cloud.alive("attachment") if link.labels[Label.ID] != own]
        in_use = {link.spec["needs"][1] for link in others}

        def has_cause(thing):
            if _is_retained(thing):
                return purge and thing.id in recorded and thing.id not in in_use
            return thing.labels[Label.ID] == own

        return service.down(name, purge=purge), has_cause

    def _purge(self, service, recorded, name):
        return self._down(service, recorded, name, purge=True)

    def _run(self, service, recorded, name):
        """Starts an `encamp run`, which lives on or dies before its `down`."""
        path, store = self._source().path, service.store
        if len(store.environments()) > 1:  # one is enough, and more make every schedule dearer
            return self._gc(service, recorded, name)
        options = service.tether(path, UpOptions())
        if self.chance.random() < 0.5:
            store.lock(service.owner, options.name, "tether").release()
            self.dead_runs.add((store.lock_scope, options.name))
        return service.up(self._source(), options), lambda thing: False

    def _gc(self, service, recorded, name):
        known = {each.id: each for each in service.store.environments() if each.status != "down"}
        ends = {}
        for thing in self.cloud.alive():
            if not (thing.doomed or _is_retained(thing)):
                ends[thing.labels[Label.ID]] = max(ends.get(thing.labels[Label.ID], 0), end_in(thing.labels))

        def has_cause(thing):
            whose = thing.labels[Label.ID]
            if _is_retained(thing):
                return False
            if whose not in known:
                return self.time() > ends.get(whose, 0) + GRACE_SECONDS
            has_died = (service.store.lock_scope, known[whose].name) in self.dead_runs
            return has_died or self.time() >= max(ends.get(whose, 0), known[whose].expires or math.inf)

        collector = Collector(service, Directory(service, self._source().path))
        return collector.collect("memory", GRACE_SECONDS, remove=True), has_cause


def _recorded(store):
    """The records that have an id, by that."""
    records = (record for each in store.environments() for record in store.records(each.id).values())
    return {record.id: record for record in records if record.id}


def _id_of(service, name):
    known = service.known(name)
    return known and known.id


def _number(thing):
    return int(thing.key[-1]) if thing.key.startswith("machines.web-") else 0


def _is_retained(thing):
    return Label.RETAIN in thing.labels


def _nothing(*arguments):
    return None


def _compiled_once():
    """Compiling is the dearest part of a command, and depends on nothing that a story does."""
    compile_manifest, compiled = desired.compile_manifest, {}

    def compile_once(manifest, catalog, public_key, scaled, stopped, booked):
        members = scaled("web", int(manifest.document["machines"]["web"]["count"]))
        key = repr([manifest.document, members, sorted(stopped)])
        if key not in compiled:
            compiled[key] = compile_manifest(manifest, catalog, public_key, scaled, stopped, booked)
        return copy.copy(compiled[key])

    return compile_once


@contextmanager
def stories():
    """Gives a function from a seed to its story."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        key_pair, sources = keys.generate(), {}
        stack.enter_context(mock.patch.dict("os.environ", XDG_CONFIG_HOME=str(folder), ENCAMP_OWNER="me"))
        stack.enter_context(mock.patch.object(keys, "generate", return_value=key_pair))
        stack.enter_context(mock.patch.object(model, "secrets", random))
        stack.enter_context(mock.patch.object(desired, "compile_manifest", _compiled_once()))
        stack.enter_context(mock.patch.object(executor, "write_outputs", _nothing))
        stack.callback(random.setstate, random.getstate())
        yield lambda seed: Story(folder, sources, seed)


def without_the_guard():
    return mock.patch.object(guard, "objection", _nothing)


def without_proof():
    """Believes that what a listing leaves out is gone."""

    async def gone(cloud, request):
        return None

    return mock.patch.object(Cloud, "observe_by_id", gone)
