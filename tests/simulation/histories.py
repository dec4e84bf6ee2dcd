"""Random sequences of every command, from states that are copied and restored, on a cloud that omits and lags.

A story is a seed: the weather, and a sequence of turns. In each turn something may happen to the file, the cloud or the
state, and then one command runs, which may be killed. A schedule is a story's first N turns followed by `down --purge`.
Every delete and forced detach is held against the causes in `commands`.
"""

import copy
import math
import random
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from encamp import model
from encamp.engine import guard
from encamp.engine.cloud import Cloud
from encamp.errors import InputError
from encamp.model import Label, Phase
from encamp.service import desired, executor
from encamp.service.service import Service
from encamp.ssh import keys
from encamp.testing._cloud import MemoryCloud, Weather
from encamp.testing._memory import MemoryProvider, provider_for
from encamp.testing._time import VirtualTime
from tests.simulation.commands import HOUR, QUERIES, WEIGHTS, Commands, is_retained, no_cause
from tests.simulation.process import Process
from tests.simulation.states import MemoryStore

TURNS = 20
LONG_LAG = 60.0
_READS = ("observe", "get", "find", "check", "admit")


@dataclass(frozen=True)
class File:
    web: int = 1
    size: int = 1
    image: str = "linux"
    has_db: bool = True
    retain: bool = False
    ready: str = "none"
    spares: int = 0
    step: str = ""  # if there is one, `web` comes from an image that is built with it

    @property
    def text(self):
        db = f"db: {{image: {self.image}, volumes: [data]}}, " if self.has_db else ""
        volume = f"data: {{size: {self.size}GiB, retain: {self.retain}}}" if self.has_db else ""
        image = f"base: {{from: linux, keep: 3h, configure: [{{shell: {self.step}}}]}}" if self.step else ""
        web = f"count: {self.web}" + (", image: '${images.base.id}'" if self.step else "")
        return (
            f"name: sim\nttl: 4h\nspares: {self.spares}\ndefaults: {{ready: {self.ready}}}\n"
            "providers: {memory: {}}\n"
            f"images: {{{image}}}\nvolumes: {{{volume}}}\nmachines: {{{db}web: {{{web}}}}}\n"
        )


@dataclass
class State:
    """A store, and what its user has asked for there."""

    store: MemoryStore
    given_up: set  # the ids that a command which was cut short had a cause to destroy
    ends: set = field(default_factory=set)  # every end that it has had. Labels may keep one that its user has cut
    fewest_web: float = math.inf  # the lowest count that `scale` was given
    claimed: frozenset = frozenset()  # the ids of the spares that jobs have got
    saved: dict = field(default_factory=dict)  # by a snapshot's name: its parts, and the contents by token
    restoring: dict | None = None  # the contents that a restore which has begun must bring back

    def copy(self):
        sets = {"given_up": set(self.given_up), "ends": set(self.ends), "saved": dict(self.saved)}
        return replace(self, store=self.store.copy(), **sets)


class Story:
    commands, weights, most_steps = Commands, WEIGHTS, 40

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
        links = self.provider.kinds["attachment"]
        links.force_detach = self._judged(links.force_detach)
        self.folder, self.sources = folder, sources
        self.file = File(retain=chance.random() < 0.4)
        self.state = State(MemoryStore(folder, "first"), set())
        self.others = []  # backups, and states that the user has turned away from
        self.has_many_states = chance.random() < 0.6
        self.has_switched = False
        # No engine can find the result of an unanswered create that is listed later than its provider promised.
        self.may_miss_creates = self.lags_long and bool(self.weather.lost_replies)
        self.ready = set()  # the ids of all that a command has left ready, and was not already taking back
        self.dead_runs = set()  # the lock scope and the name of each
        self.has_cause, self.was_killed = no_cause, False
        self.log, self.faults = [], {}

    def schedules(self):
        """Plays the story, and yields each schedule's faults."""
        for turn in range(TURNS):
            self.faults = {}
            self._something_happens()
            kill_at = self.chance.choice([None, None, self.chance.randrange(self.most_steps)])
            with self._mounted(self.cloud.alive("attachment") if self.chance.random() < 0.05 else []):
                self._command(self._choose(first=turn == 0), kill_at)
            self._end_aside()
            yield self.faults

    @contextmanager
    def _mounted(self, links):
        """Only force detaches these for now."""
        for link in links:
            link.busy = True
            self.log.append(f"{link.id} is mounted")
        yield
        for link in links:
            link.busy = False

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
            seconds = chance.choice([60, HOUR, 3 * HOUR, 6 * HOUR])
            self.time.elapsed += seconds
            self.log.append(f"{seconds} s pass")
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
        return self.chance.choices(list(self.weights), list(self.weights.values()))[0]

    def _command(self, command, kill_at, name="sim"):
        """Runs one command and audits it. Returns its error."""
        state, store = self.state, self.state.store
        service = Service(providers={"memory": self.provider}, clock=self.time, store=store)
        recorded = _recorded(store)
        work, self.has_cause = getattr(self.commands(self), command)(service, recorded, name)
        reached = {thing.id for thing in self.cloud.alive() if self.has_cause(thing)}
        process, calls = Process(self.time, kill_at), len(self.cloud.calls)
        self.cloud.on_step = store.on_step = process.step
        error = process.run(service, work)
        self.cloud.on_step = store.on_step = lambda: None
        self.log.append(f"{command}: {'killed' if process.dead else error or 'ok'}")

        self.was_killed, after = process.dead, _recorded(store)
        state.ends.update(int(each.expires) for each in store.environments() if each.expires)
        self.may_miss_creates |= self.lags_long and process.dead
        if command in QUERIES and (
            after != recorded or any(call.verb not in _READS for call in self.cloud.calls[calls:])
        ):
            self.faults["lost"] = f"{command} changed something"
        if process.dead or (error and not isinstance(error, InputError)):
            state.given_up |= reached
        elif not error and command in ("up", "replace", "scale", "start"):
            state.given_up -= {each for each, record in after.items() if record.state in ("ready", "stopped")}
            if self.has_many_states and self.chance.random() < 0.3:
                self.others.append(state.copy())
                self.log.append(f"backup {self.others[-1].store.lock_scope}")
        self.ready.update(each for each, record in after.items() if record.proven and record.state != "deleting")
        forgotten = [each.id for each in self.cloud.alive() if each.id in recorded.keys() - after.keys()]
        if forgotten:
            self.faults["leak"] = f"{command} forgot {forgotten}"
        # Two states may each mark the same end, which does no harm.
        twins = [each.id for each in self.cloud.twins if not (each.kind == "marker" and self.has_switched)]
        if twins and not self.may_miss_creates:
            self.faults["twin"] = str(twins)
        if command == "erase" and not (error or process.dead or self.lags_long):
            left = [each.id for each in self.cloud.alive() if self.has_cause(each) and not each.doomed]
            if left:
                self.faults["leak"] = f"after erase: {left}"
        if "unexpected" in str(error):
            self.faults["stuck"] = str(error)
        return error

    @contextmanager
    def _aside(self):
        """Whatever happens in here is undone afterwards, but for its faults. No process of before lives on in it."""
        before = (self.state, self.time.elapsed, set(self.ready), self.may_miss_creates, len(self.log))
        self.state = self.state.copy()
        self.state.store.lock_scope = before[0].store.lock_scope
        with self.cloud.aside():
            yield
        self.state, self.time.elapsed, self.ready, self.may_miss_creates, lines = before
        if not self.faults:
            del self.log[lines:]

    def _end_aside(self):
        with self._aside():
            self._end(self.state.store.environments())

    def _end(self, environments):
        """Takes these down, and audits the cloud."""
        for environment in environments:
            error = self._command("purge", None, environment.name)
            # A create that is listed later than its provider promised can keep something in use for a while.
            if error and self.lags_long:
                error = self._command("purge", None, environment.name)
            if error and "which this state does not know, is using it" not in str(error):
                self.faults["stuck"] = str(error)
            if not (error or self.may_miss_creates):
                self._check_that_nothing_is_left(environment)

    def _check_that_nothing_is_left(self, environment):
        self.time.elapsed += LONG_LAG  # whatever was in flight has landed
        left = [each for each in self.cloud.alive() if each.labels[Label.ID] == environment.id]
        if self.has_switched:  # what another state has retained, or brought up since this one's `down`, is that one's
            left = [each for each in left if not is_retained(each) and environment.status != "down"]
            # These are listed once only, and `gc` takes them at their end.
            left = [each for each in left if each.kind not in ("marker", "snapshot")]
        if left:
            self.faults["leak"] = f"after down: {[each.id for each in left]}"

    def _is_handed_over(self, thing):
        return thing.id in self.ready

    def _judged(self, delete):
        async def judged(kind, observed):
            alive = {each.id: each for each in self.cloud.alive()}
            thing = alive.get(observed.id)
            if thing and thing.kind == "attachment":  # force puts its volume at stake
                thing = alive.get(thing.spec["needs"][1])
            at_stake = thing and not thing.doomed and self._is_handed_over(thing)
            if at_stake and not (thing.id in self.state.given_up or self.has_cause(thing)):
                self.faults["lost"] = f"{thing.key} ({thing.id})"
            await delete(kind, observed)

        return judged


def _recorded(store):
    """The records that have an id, by that."""
    records = (record for each in store.environments() for record in store.records(each.id).values())
    return {record.id: record for record in records if record.id}


def _nothing(*arguments):
    return None


def _compiled_once():
    """Compiling is the dearest part of a command, and depends on nothing that a story does."""
    compile_manifest, compiled = desired.compile_manifest, {}

    def compile_once(manifest, catalog, public_key, scaled, stopped, booked):
        members = manifest.is_builder or scaled("web", int(manifest.document["machines"]["web"]["count"]))
        key = repr([manifest.document, members, sorted(stopped)])
        if key not in compiled:
            compiled[key] = compile_manifest(manifest, catalog, public_key, scaled, stopped, booked)
        return copy.copy(compiled[key])

    return compile_once


@contextmanager
def stories(kind=Story):
    """Gives a function from a seed to its story."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        key_pair, sources = keys.generate(), {}
        stack.enter_context(mock.patch.dict("os.environ", XDG_CONFIG_HOME=str(folder), ENCAMP_OWNER="me"))
        stack.enter_context(mock.patch.object(keys, "generate", return_value=key_pair))
        stack.enter_context(mock.patch.object(model, "secrets", SimpleNamespace(randbits=random.getrandbits)))
        stack.enter_context(mock.patch.object(desired, "compile_manifest", _compiled_once()))
        stack.enter_context(mock.patch.object(executor, "write_outputs", _nothing))
        stack.callback(random.setstate, random.getstate())
        yield lambda seed: kind(folder, sources, seed)


def without_consent():
    """Lets any command destroy anything."""
    return mock.patch.object(guard, "objection", _nothing)


def without_proof():
    """Believes that what a listing leaves out is gone."""

    async def gone(cloud, request):
        return None

    return mock.patch.object(Cloud, "observe_by_id", gone)
