"""Histories with faults, snapshots, images and spares, and drills that kill each such command at each of its steps.

Beside the faults of any history, these are found:

- half: a restore is stored as ready while something does not hold what was saved, is stopped, or is still cut off.
- unfinished: a save or a restore that was killed is still under way after the next command.
- paused: a machine is paused that nobody has asked that of.
- hidden: a running machine drops another's packets, and `status` does not say so.
- rebuilt: an image is built while the state has the same one.
- in use: an image is deleted while a machine of it stands.
- shared: two jobs get one spare.
"""

import itertools
import random
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

from encamp.engine import guard
from encamp.errors import NoCapacityError, PermanentError
from encamp.images import usage
from encamp.images.actor import ImageActor
from encamp.model import Label, Phase
from encamp.service import executor, status, timekeeping
from encamp.service.service import Service
from encamp.testing._memory import MemoryProvider
from tests.engine.logins import logins
from tests.simulation import states
from tests.simulation.commands import HOUR, is_retained
from tests.simulation.histories import LONG_LAG, Story
from tests.simulation.more_commands import MoreCommands

_FAULTS = {"pause": 2, "hard_stop": 2, "reboot": 2, "partition": 4, "heal": 2, "stop": 1, "start": 4}
_SNAPSHOTS = {"save": 8, "restore": 20, "delete_snapshot": 2, "look": 4}
_IMAGES = {"two_ups": 8, "down_second": 3, "delete_image": 4, "up_and_delete_image": 3}
_SPARES = {"fill": 8, "two_claims": 6, "claim_and_drain": 2, "drain": 1, "end_job": 4}
_EVERYDAY = {"up": 8, "replace": 2, "scale": 2, "extend": 2, "gc": 4, "down": 3}
_THEMES = [_FAULTS | _SNAPSHOTS, _IMAGES, _FAULTS | _SNAPSHOTS, _SPARES]
# The commands on `sim` that finish a save or a restore first.
_FINISHERS = {*_FAULTS, "save", "restore", "look", "up", "replace", "scale"}
_CUT_SHORT = "a `down` has begun, so an `up` may make things anew"


class Experiment(Story):
    commands, most_steps, snapshot_names = MoreCommands, 70, ("default", "default", "default", "other")

    def __init__(self, folder, sources, seed):
        super().__init__(folder, sources, seed)
        self.seed, chance, self.theme = seed, self.chance, _THEMES[seed % len(_THEMES)]
        self.weights = self.theme | _EVERYDAY
        self.weather.failed_builds = chance.choice([0, 0, 0.2])
        self.weather.restore_steps, self.weather.restores_anew = chance.choice([1, 3]), chance.random() < 0.5
        self.file = replace(self.file, web=chance.choice([1, 2]))
        has_image = self.theme is _IMAGES or chance.random() < 0.15
        self.file = replace(self.file, ready=chance.choice(["none", "login"]), step="first" if has_image else "")
        if self.theme is _SPARES:
            self.file = replace(self.file, spares=chance.choice([1, 2]), retain=False)
        kinds = self.provider.kinds
        kinds["image"].delete = self._judged(self._unless_used(kinds["image"].delete))
        kinds["snapshot"].restore = self._judged_restore(kinds["snapshot"].restore)
        self.cloud.on_create = self._on_create
        self.command = ""
        self.built = set()  # the ids of the images whose build has ended
        self.may_be_paused = set()  # the ids of the machines that a `pause` or an unfinished `down` has come to

    def _something_happens(self):
        chance = self.chance
        if "save" not in self.theme or chance.random() < 0.5:  # or few snapshots would still fit
            super()._something_happens()
        if self.file.step and chance.random() < 0.1:
            self.file = replace(self.file, step=chance.choice(["first", "second", "broken"]))
            self.log.append(self.file)
        if chance.random() < 0.05:
            verb, error = chance.choice([("create", NoCapacityError), ("restore", PermanentError)])
            self.cloud.fail(verb, "snapshot", error("the disk is full"), 1)
            self.log.append(f"the next {verb} of a snapshot will fail")

    def _switch_states(self):
        sim = self._sim()
        if not (self.state.restoring or (sim and sim.frozen)):
            super()._switch_states()

    def _choose(self, first):
        if self.theme is _SPARES or (self.theme is _IMAGES and not first):
            chosen = self.chance.choices(list(self.weights), list(self.weights.values()))[0]
            if chosen in self.theme or chosen == "gc":
                return chosen
        chosen, sim = super()._choose(first), self._sim()
        if chosen in ("restore", "delete_snapshot") and not sim.snapshots:
            chosen = "save"
        if chosen == "save" and sim.status not in ("ready", "saving", "restoring"):
            return "start" if sim.status == "stopped" else "up"
        return "heal" if chosen == "save" and sim.partitions else chosen

    def _sim(self):
        return self.state.store.environment("me", "sim")

    def _held(self, environment):
        """What a snapshot of it holds, by token."""
        records = self.state.store.records(environment.id).values()
        ids = {each.id for each in records if each.kind in ("machine", "volume") and not each.retain}
        return {each.labels[Label.TOKEN]: each for each in self.cloud.alive() if each.id in ids and not each.doomed}

    def _command(self, command, kill_at, name="sim"):
        state, self.command = self.state, command
        state.store.on_write = self._on_write
        if command != "purge" and not state.restoring and (sim := self._sim()) and not sim.frozen:
            for thing in self._held(sim).values():
                thing.contents = f"{thing.key} at turn {len(self.log)}"
        if command in ("pause", "down", "purge"):
            self.may_be_paused |= {each.id for each in self.cloud.alive("machine")}
        with logins(self.cloud):
            error = super()._command(command, kill_at, name)
        for each in state.store.environments():  # a job has died with its claim
            if each.tethered and each.id not in state.claimed:
                self.dead_runs.add((state.store.lock_scope, each.name))
        if not (self.was_killed and command == "save"):  # only a save allows for calls that arrive late
            self.time.elapsed += self.weather.stall + self.weather.latency
        if command != "purge":
            self._audit(error)
        return error

    def _audit(self, error):
        sim, machines = self._sim(), self.cloud.alive("machine")
        self._check_partitions(sim, machines)
        if self.was_killed or self.command not in _FINISHERS or not sim:
            return
        if self.command == "look" and (sim.expires or 0) <= self.time():  # it is for `gc`
            return
        if sim.status == "saving" or (sim.restore and sim.status != "failed"):
            self.faults["unfinished"] = f"it is {sim.status} after {self.command}"
        paused = {each.id for each in machines if each.paused and each.phase(self.time()) == Phase.STOPPED}
        self.may_be_paused &= paused
        if paused - self.may_be_paused:
            self.faults["paused"] = str(sorted(paused - self.may_be_paused))

    def _check_partitions(self, sim, machines):
        running = {each.id: each for each in machines if each.phase(self.time()) == Phase.READY}
        cuts = {(one.key, running[other].key) for one in running.values() for other in one.cut_from & running.keys()}
        if not cuts or self.has_switched:  # no state knows of another's
            return
        shown = Service(providers={"memory": self.provider}, store=self.state.store).view("sim").status.partitions
        pairs = (pair for sides in shown for order in (sides, sides[::-1]) for pair in itertools.product(*order))
        if hidden := cuts - {(f"machines.{one}", f"machines.{other}") for one, other in pairs}:
            self.faults["hidden"] = str(sorted(hidden))

    def _on_write(self, environment):
        """Whatever is stored, another process may report."""
        state = self.state
        if environment.image and environment.image["id"]:
            self.built.add(environment.image["id"])
        if environment.name != "sim":
            return
        for name, snapshot in environment.snapshots.items():
            if state.saved.get(name, [None])[0] != snapshot["parts"]:
                state.saved[name] = snapshot["parts"], {t: each.contents for t, each in self._held(environment).items()}
        if environment.restore and self.command == "restore":
            state.restoring = state.saved[environment.restore["name"]][1]
        if state.restoring and environment.status in ("ready", "stopped"):
            self._check_restored(environment)
        if environment.status == "deleting" and state.restoring:
            state.restoring = {**state.restoring, _CUT_SHORT: ""}
        if environment.status in ("ready", "stopped", "failed", "degraded", "down") and not environment.restore:
            state.restoring = None

    def _check_restored(self, environment):
        held, wanted = self._held(environment), self.state.restoring
        wrong = [each.key for token, each in held.items() if each.contents != wanted.get(token, each.contents)]
        if _CUT_SHORT not in wanted:
            wrong += [each.key for token, each in held.items() if token not in wanted and not is_retained(each)]
            wrong += [each.key for each in held.values() if each.phase(self.time()) == Phase.STOPPED]
            wrong += [each.key for each in held.values() if each.cut_from and not self.has_switched]
        if wrong:
            self.faults["half"] = str(wrong)

    def _judged_restore(self, restore):
        async def judged(kind, rollback):
            [subject] = rollback.subjects
            is_in_it = subject.token in (self.state.restoring or ())
            if Label.RETAIN in subject.labels or not is_in_it:
                self.faults["lost"] = f"{subject.key} is rolled back"
            return await restore(kind, rollback)

        return judged

    def _on_create(self, thing):
        if thing.kind == "image":
            holders = {each.id for each in self.state.store.environments() if each.status == "ready"}
            for other in self.cloud.alive("image"):
                if other.labels[Label.ID] in holders and other.contents == thing.contents and not other.doomed:
                    self.faults["rebuilt"] = f"{thing.id} beside {other.id}"

    def _is_handed_over(self, thing):
        if thing.kind == "image":
            return thing.id in self.built
        return super()._is_handed_over(thing) and not thing.labels[Label.ENV].startswith("image-")

    def _unless_used(self, delete):
        async def judged(kind, observed):
            users = [each for each in self.cloud.alive("machine") if each.spec["image_id"] == observed.id]
            # No state knows what another has made of an image.
            if any(not each.doomed for each in users) and not (self.has_switched or self.may_miss_creates):
                self.faults["in use"] = observed.id
            await delete(kind, observed)

        return judged

    def _end(self, environments):
        """Images are left to `gc`, which takes an unfinished one at once and any other when it has expired."""
        paused, built = set(self.may_be_paused), set(self.built)
        super()._end([each for each in environments if not each.image])
        holders = [each for each in environments if each.image and each.status != "down"]
        if holders and not self.may_miss_creates:
            self._command("gc", None)
            for holder in (each for each in holders if not (each.image["id"] or self.has_switched)):
                self._check_that_nothing_is_left(holder)
            self.time.elapsed += 5 * HOUR
            self._command("gc", None)
            for holder in holders:
                self._check_that_nothing_is_left(holder)
        self.may_be_paused, self.built = paused, built


# What has happened before, and the command that is killed.
PLOTS = {
    "save": (("up", "save"), "save"),
    "restore": (("up", "save", "partition", "pause"), "restore"),
    "delete_snapshot": (("up", "save"), "delete_snapshot"),
    "pause": (("up",), "pause"),
    "hard_stop": (("up", "partition"), "hard_stop"),
    "reboot": (("up", "partition"), "reboot"),
    "partition": (("up",), "partition"),
    "heal": (("up", "partition"), "heal"),
    "start": (("up", "partition", "stop", "heal"), "start"),
    "build": ((), "two_ups"),
    "delete_image": (("up", "down"), "delete_image"),
    "delete_used_image": (("up",), "delete_image"),
    "fill": ((), "fill"),
    "claim": (("fill",), "two_claims"),
    "drain": (("fill",), "claim_and_drain"),
}


class Drill(Experiment):
    """A schedule is a plot with its command killed at one step. Then either `down` follows, or two other commands."""

    snapshot_names = ("default",)

    def __init__(self, folder, sources, seed):
        super().__init__(folder, sources, seed)
        self.plot = plot = list(PLOTS)[seed % len(PLOTS)]
        weather, has_spares = self.weather, plot in ("fill", "claim", "drain")
        if self.lags_long:
            self.lags_long = self.may_miss_creates = False
            weather.lag = weather.id_lag = 0
        # A stalled call and a late listing together stay within the grace period, as a provider promises.
        weather.stall, weather.stalls = MemoryProvider.grace - weather.lag, self.chance.choice([0, 0.15])
        weather.failed_builds, self.has_many_states = 0, False
        step = "first" if plot == "build" or "image" in plot else ""
        self.file = replace(self.file, step=step, spares=int(has_spares), retain=self.file.retain and not has_spares)
        self.mending = "fill" if has_spares else "up"

    def schedules(self, stride=1):
        before, victim = PLOTS[self.plot]
        for command in before:
            if error := self._command(command, None):
                self.faults["stuck"] = f"{command}: {error}"
            self.time.elapsed += LONG_LAG
        for step in itertools.count(self.seed % stride, stride):
            with self._aside():
                paused = set(self.may_be_paused)
                for generator in (random, self.chance, self.cloud._random):  # so that each run takes the same steps
                    generator.seed(f"{self.seed} again")
                self._command(victim, step)
                was_killed = self.was_killed
                self.chance.seed(step)
                self._end_aside()
                self._go_on(victim)
                self._end(self.state.store.environments())
                self.may_be_paused = paused
            yield self.faults
            self.faults = {}
            if not was_killed:
                return

    def _go_on(self, victim):
        is_up = (sim := self._sim()) and sim.status != "down"
        command = self.chance.choice([victim, "gc", *(("look", "look", "extend", "down") if is_up else ())])
        self._command(command, self.chance.choice([None, self.chance.randrange(20)]))
        if error := self._command(self.mending, None):
            self.faults["stuck"] = f"{self.mending}: {error}"


def _finishing(forget):
    """Has whoever comes after a kill forget something of the environment first."""
    finish = executor.finish

    async def forgetful(change):
        forget(change.environment)
        return await finish(change)

    return mock.patch.object(executor, "finish", forgetful)


def without_going_on():
    """Takes a killed restore for done."""

    def forget(environment):
        if environment.restore:
            environment.restore["restored"] = environment.snapshots[environment.restore["name"]]["parts"]

    return _finishing(forget)


def without_resuming():
    return _finishing(lambda environment: environment.frozen.clear())


def without_catching_up():
    return mock.patch.object(timekeeping, "UNFINISHED", ())


def without_keeping():
    """Rolls back what is retained."""
    snapshot = MemoryProvider.snapshot
    of_all = mock.patch.object(MemoryProvider, "snapshot", lambda self, own, kept: snapshot(self, [*own, *kept], []))
    return _both(of_all, mock.patch.object(guard, "objection", return_value=None))


def without_what_lingers():
    """Shows only the partitions that are wanted."""
    return mock.patch.object(status, "in_force", lambda context: context.environment.partitions)


def without_sharing():
    return mock.patch.object(ImageActor, "_find", mock.AsyncMock(return_value=None))


def without_users():
    return mock.patch.object(usage, "users_of", return_value=[])


def without_expiry():
    return mock.patch.object(usage, "users_of", return_value=["somebody"])


def without_locks():
    return mock.patch.object(states._Lock, "acquire", return_value=True)


@contextmanager
def _both(one, other):
    with one, other:
        yield


# What can be taken out, the plot that shows it, and the fault that must then be found.
BREAKAGES = {
    without_going_on: ("restore", "half"),
    without_catching_up: ("restore", "unfinished"),
    without_keeping: ("restore", "lost"),
    without_resuming: ("save", "paused"),
    without_what_lingers: ("start", "hidden"),
    without_sharing: ("build", "rebuilt"),
    without_users: ("delete_used_image", "in use"),
    without_expiry: ("delete_used_image", "leak"),
    without_locks: ("claim", "shared"),
}


def seeds_of(plot):
    return itertools.count(list(PLOTS).index(plot), len(PLOTS))
