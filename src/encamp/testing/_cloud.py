"""A cloud in memory that misbehaves as real ones do. Its provider is in `_memory`."""

from __future__ import annotations

import asyncio
import copy
import heapq
import itertools
import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from encamp.provider import Fault, Label, NoCapacityError, PermanentError, Phase, Request, Rollback, TransientError

T = TypeVar("T")

_REGIONS = itertools.count(1)

HALF_RESTORED = "half restored"
"""The contents of what a restore has begun on and not finished."""


@dataclass
class Weather:
    """Seconds, and chances per call. The defaults make an instant, faultless cloud."""

    latency: float = 0.0
    build: float = 0.0  # the most that a machine, a snapshot or an image takes to come or to go
    lag: float = 0.0  # each listing shows the world of up to this long ago
    omissions: float = 0.0  # that a listing leaves out any one thing, though never twice in four running
    id_lag: float = 0.0  # the most that a new id stays unknown, to a delete too
    stall: float = 0.0  # the most that a stalled call takes to land
    stalls: float = 0.0
    throttles: float = 0.0
    outages: float = 0.0
    lost_replies: float = 0.0
    failed_builds: float = 0.0
    ignores_filters: bool = False
    # What a second create with one token does. A key replays the first answer, and a unique name refuses.
    repeats: Literal["twin", "replay", "refuse"] = "twin"
    restore_steps: int = 1  # the calls that it takes to put one part of a snapshot back
    restores_anew: bool = False  # a restore makes a new machine or volume, with the old one's labels and address


@dataclass(slots=True)
class Thing:
    id: str
    kind: str
    name: str
    labels: dict[str, str]
    spec: dict[str, Any]
    history: list[tuple[float, Phase | None]]  # None is gone
    foreign: bool = False
    error: NoCapacityError | None = None
    doomed: bool = False
    busy: bool = False  # only force deletes it
    hidden: float = 0  # this many more listings leave it out
    known_from: float = -math.inf  # when calls by id begin to find it
    shown_for: int = 0  # this many more listings are sure to show it
    contents: str = ""  # a snapshot or an image takes them along
    paused: bool = False  # with STOPPED
    boots: int = 1
    cut_from: frozenset[str] = frozenset()  # the ids of the machines whose packets it drops
    first_id: str = ""  # of the one whose place it has taken in a restore
    restored: tuple[str, int] = ("", 0)  # the token of the last restore that came to it, and the steps taken

    @property
    def address(self) -> str:
        """An address in the documentation range, which leads nowhere."""
        return f"2001:db8::{(self.first_id or self.id).rpartition('-')[2][-4:]}"

    @property
    def key(self) -> str:
        return self.labels.get(Label.RESOURCE, self.name)

    def phase(self, at: float) -> Phase | None:
        return next((phase for since, phase in reversed(self.history) if since <= at), None)


@dataclass(frozen=True, slots=True)
class Call:
    time: float
    verb: str
    kind: str
    key: str


@dataclass
class Mishap:
    """A fault that a test has asked for: an error, "lost", "hang", or for a build "fail", "full" or "slow"."""

    verb: str
    subject: str  # a key or a kind
    what: Exception | str
    times: float = math.inf


@dataclass
class MemoryCloud:
    clock: Callable[[], float] = time.time
    weather: Weather = field(default_factory=Weather)
    seed: int = 0
    quota: float = math.inf  # machines; known at admission
    room: float = math.inf  # machines; known only when a create is refused
    images: dict[str, str] = field(default_factory=lambda: {"linux": "image-1", "other": "image-2"})
    identity: str = field(default_factory=lambda: f"region {next(_REGIONS)}")
    on_step: Callable[[], None] = lambda: None  # before and after each call
    on_create: Callable[[Thing], None] = lambda thing: None

    def __post_init__(self) -> None:
        self.calls: list[Call] = []
        self.twins: list[Thing] = []  # each was made while another stood for the same resource
        self.mishaps: list[Mishap] = []
        self._things: dict[str, Thing] = {}
        self._by_identity: dict[tuple[str, ...], list[Thing]] = {}
        self._users: dict[str, list[Thing]] = {}
        self._in_flight: list[tuple[float, int, Callable[[float], None]]] = []
        self._numbers = itertools.count(1)
        self._random = random.Random(self.seed)

    def fail(self, verb: str, subject: str, what: Exception | str, times: float = math.inf) -> None:
        self.mishaps.append(Mishap(verb, subject, what, times))

    def alive(self, kind: str | None = None, *, foreign: bool = False, at: float | None = None) -> list[Thing]:
        """The truth, which no listing is bound to tell."""
        if at is None:
            self._catch_up(at := self.clock())
        things = self._things.values()
        return [each for each in things if kind in (None, each.kind) and each.foreign == foreign and each.phase(at)]

    def count(self, *verbs: str) -> Counter[str]:
        """Calls so far, by kind."""
        return Counter(call.kind for call in self.calls if call.verb in verbs)

    def plant(self, kind: str, name: str, labels: Mapping[str, str] | None = None, *, foreign: bool = True) -> Thing:
        """Something that was there all along."""
        thing = Thing(self._new_id(kind), kind, name, dict(labels or {}), {}, [(-math.inf, Phase.READY)], foreign)
        self._things[thing.id] = thing
        return thing

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Undoes afterwards whatever happens in here."""
        things = [(thing, copy.copy(thing)) for thing in self._things.values()]
        for thing, saved in things:
            saved.labels, saved.spec, saved.history = dict(thing.labels), dict(thing.spec), list(thing.history)
        saved_cloud = {name: copy.copy(getattr(self, name)) for name in ("calls", "twins", "_things", "_in_flight")}
        for name in ("_by_identity", "_users"):
            saved_cloud[name] = {key: list(value) for key, value in getattr(self, name).items()}
        try:
            yield
        finally:
            vars(self).update(saved_cloud)
            for thing, saved in things:
                for name in Thing.__slots__:
                    setattr(thing, name, getattr(saved, name))

    def force(self, thing: Thing, phase: Phase | None) -> None:
        """Changes it behind Encamp's back."""
        thing.doomed = phase is None
        _enter(thing, self.clock(), phase)

    async def call(self, verb: str, kind: str, key: str, act: Callable[[float], T]) -> T:
        """Makes one call to the cloud.

        Once sent, `act` happens at its time whether or not the caller lives to hear of it.
        """
        self.on_step()
        weather, chance = self.weather, self._random.random
        self.calls.append(Call(self.clock(), verb, kind, key))
        mishap = self._mishap(verb, kind, key)
        if isinstance(mishap, Exception):
            raise mishap
        if chance() < weather.throttles:
            raise TransientError("429 Too Many Requests", refused=True, retry_after=1.0)
        if chance() < weather.outages:
            raise TransientError("503 Service Unavailable")
        stalled = chance() < weather.stalls
        delay = chance() * (weather.stall if stalled else weather.latency)
        answers: list[T] = []
        errors: list[Exception] = []

        def land(at: float) -> None:
            try:
                answers.append(act(at))
            except (TransientError, PermanentError, NoCapacityError) as error:
                errors.append(error)

        due = self.clock() + delay
        heapq.heappush(self._in_flight, (due, next(self._numbers), land))
        if mishap == "hang" or (stalled and chance() < 0.5):
            await asyncio.Future()
        if delay:
            await asyncio.sleep(delay)
        self._catch_up(max(due, self.clock()))
        self.on_step()
        if errors:
            raise errors[0]
        if mishap == "lost" or chance() < weather.lost_replies:
            raise TransientError("connection reset by peer")
        return answers[0]

    def listing(self, kind: str, labels: Mapping[str, str], at: float) -> list[tuple[Thing, Phase]]:
        at -= self._random.random() * self.weather.lag
        wanted = {} if self.weather.ignores_filters else labels
        things = (each for each in self._things.values() if each.kind == kind and wanted.items() <= each.labels.items())
        phases = ((thing, thing.phase(at)) for thing in things)
        return [
            (thing, phase) for thing, phase in phases if phase and thing.known_from <= at and not self._omits(thing)
        ]

    def get(self, thing_id: str, at: float) -> tuple[Thing, Phase] | None:
        thing = self._things.get(thing_id)
        phase = thing.phase(at) if thing and thing.known_from <= at else None
        return (thing, phase) if thing and phase else None

    def _omits(self, thing: Thing) -> bool:
        if thing.hidden:
            thing.hidden -= 1
            return True
        if thing.shown_for:
            thing.shown_for -= 1
        elif self.weather.omissions and self._random.random() < self.weather.omissions:
            thing.shown_for = 3
            return True
        return False

    def create(self, request: Request, at: float) -> Thing:
        kind, labels = request.kind, dict(request.labels)
        namesakes = self._namesakes(labels)
        for earlier in (each for each in namesakes if each.name == request.name and each.phase(at)):
            if self.weather.repeats == "replay":
                return earlier
            if self.weather.repeats == "refuse":
                raise PermanentError(f"409 the name {request.name} is taken")
        for needed in request.spec.get("needs", ()):
            self._standing(needed)
        most = min(self.quota, self.room)
        if kind == "machine" and most < math.inf and len(self.alive("machine", at=at)) >= most:
            raise NoCapacityError("no valid host was found")
        thing = Thing(self._new_id(kind), kind, request.name, labels, {**request.spec, **request.resolved}, [])
        origin = thing.spec.get({"snapshot": "of", "image": "machine"}.get(kind, "image_id"))
        if origin in self._things:
            thing.contents = self._standing(origin).contents
        if any(not each.doomed for each in namesakes):
            self.twins.append(thing)
        self._add(thing, at)
        self._build(thing, at)
        self.on_create(thing)
        return thing

    def _add(self, thing: Thing, at: float) -> None:
        if self.weather.id_lag:
            thing.known_from = at + self._random.random() * self.weather.id_lag
        self._namesakes(thing.labels).append(thing)
        self._things[thing.id] = thing
        for needed in thing.spec.get("needs", ()):
            self._users.setdefault(needed, []).append(thing)

    def _namesakes(self, labels: Mapping[str, str]) -> list[Thing]:
        return self._by_identity.setdefault((labels[Label.ID], labels[Label.RESOURCE]), [])

    def _standing(self, thing_id: str | None) -> Thing:
        thing = self._things.get(thing_id or "")
        if thing is None or thing.doomed:
            raise PermanentError(f"404 there is no {thing_id}")
        return thing

    def update(self, request: Request, thing_id: str, at: float) -> None:
        thing = self._standing(thing_id)
        thing.spec.update((key, request.spec.get(key)) for key in request.changed - {"labels"})
        if "labels" in request.changed:
            thing.labels.update(request.labels)
        if thing.phase(at) in (Phase.READY, Phase.STOPPED):
            thing.paused = thing.paused and not request.running
            _enter(thing, at, Phase.READY if request.running else Phase.STOPPED)

    def inflict(self, thing_id: str | None, fault: Fault, at: float) -> None:
        thing = self._standing(thing_id)
        phase = thing.phase(at)
        if fault in (Fault.REBOOT, Fault.HARD_REBOOT) and phase == Phase.READY:
            thing.boots += 1
        elif fault in (Fault.PAUSE, Fault.HARD_STOP) and phase in (Phase.READY, Phase.STOPPED):
            thing.paused = fault == Fault.PAUSE and (thing.paused or phase == Phase.READY)
            _enter(thing, at, Phase.STOPPED)
        else:
            raise PermanentError(f"409 {thing_id} is {phase}")

    def partition(self, thing_id: str | None, peers: Iterable[str]) -> None:
        self._standing(thing_id).cut_from = frozenset(peers)

    def restore(self, rollback: Rollback, at: float) -> str | None:
        """Takes one step, and after the last returns the id of what has been restored. A machine must be stopped."""
        [subject], token = rollback.subjects, rollback.token
        snapshot = self._standing(rollback.snapshot.id)
        begun = (each for each in self._namesakes(subject.labels) if each.restored[0] == token)
        thing = self._standing(next((each.id for each in begun), subject.id))
        steps = thing.restored[1] if thing.restored[0] == token else 0
        if steps == self.weather.restore_steps:
            return thing.id
        if thing.kind == "machine" and thing.phase(at) == Phase.READY:
            raise PermanentError(f"409 {thing.id} is running")
        if self.weather.restores_anew and not steps:
            thing = self._heir_of(thing, at)
        thing.restored, thing.contents = (token, steps + 1), HALF_RESTORED
        if steps + 1 < self.weather.restore_steps:
            return None
        thing.contents = snapshot.contents
        if thing.id != subject.id:
            for old in (*self._users.get(subject.id or "", ()), self._things[subject.id or ""]):
                old.doomed = True
                _enter(old, at, None)
        return thing.id

    def _heir_of(self, old: Thing, at: float) -> Thing:
        history: list[tuple[float, Phase | None]] = [(at, Phase.STOPPED if old.kind == "machine" else Phase.READY)]
        heir = replace(old, id=self._new_id(old.kind), labels=dict(old.labels), spec=dict(old.spec), history=history)
        heir.first_id, heir.paused, heir.cut_from = old.first_id or old.id, False, frozenset()
        self._add(heir, at)
        return heir

    def delete(self, thing_id: str, at: float, *, force: bool = False) -> None:
        thing = self._things.get(thing_id)
        if thing is None or thing.doomed or at < thing.known_from or (thing.busy and not force):
            return
        for user in self._users.get(thing_id, ()):
            if user.phase(at):
                raise TransientError(f"409 {thing_id} is in use by {user.id}", refused=True)
        thing.doomed = True
        _enter(thing, at, Phase.DELETING)
        thing.history.append((at + self._seconds_to_build(thing), None))

    def _build(self, thing: Thing, at: float) -> None:
        mishap = self._mishap("build", thing.kind, thing.key)
        unlucky = thing.kind == "machine" and self._random.random() < self.weather.failed_builds
        thing.error = NoCapacityError("no valid host was found") if mishap == "full" else None
        done = at + (300.0 if mishap == "slow" else self._seconds_to_build(thing))
        thing.history += [(at, Phase.PENDING), (done, Phase.FAILED if unlucky or mishap in _FAILS else Phase.READY)]

    def _seconds_to_build(self, thing: Thing) -> float:
        return self._random.random() * self.weather.build if thing.kind in ("machine", "snapshot", "image") else 0.0

    def _mishap(self, verb: str, kind: str, key: str) -> Exception | str | None:
        for mishap in self.mishaps:
            if mishap.verb == verb and mishap.subject in (kind, key) and mishap.times > 0:
                mishap.times -= 1
                return mishap.what
        return None

    def _catch_up(self, now: float) -> None:
        while self._in_flight and self._in_flight[0][0] <= now:
            due, _, land = heapq.heappop(self._in_flight)
            land(due)

    def _new_id(self, kind: str) -> str:
        return f"{kind}-{next(self._numbers)}"


_FAILS = ("fail", "full")


def _enter(thing: Thing, at: float, phase: Phase | None) -> None:
    thing.history = [*(entry for entry in thing.history if entry[0] <= at), (at, phase)]
