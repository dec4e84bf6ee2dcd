"""The commands of a story, and what each one's user has given a cause to destroy.

The causes are those of rule 14. They are worked out from what the user typed and what is really in the cloud, and never
from what the engine decided.
"""

import math

from encamp.engine.expiry import end_in
from encamp.model import Label
from encamp.service.collecting import Collector
from encamp.service.commands.power import Start, Stop
from encamp.service.commands.scale import Scale
from encamp.service.commands.schedule import Extend
from encamp.service.options import GRACE_SECONDS
from encamp.service.providers import Directory
from encamp.service.service import UpOptions
from encamp.spec.manifest import Source

HOUR = 3600
QUERIES = ("status", "plan")
WEIGHTS = {"up": 16, "replace": 4, "scale": 6, "stop": 2, "start": 2, "extend": 4, "gc": 8, "down": 4, "run": 2}
WEIGHTS |= {"erase": 1, "status": 1, "plan": 1}


class Commands:
    """Each method gives a command's work, and a test of whether a thing in the cloud may be destroyed by it."""

    def __init__(self, story):
        self.story = story

    def _source(self):
        if self.story.file not in self.story.sources:
            path = self.story.folder / f"{len(self.story.sources)}.yaml"
            path.write_text(self.story.file.text)
            self.story.sources[self.story.file] = Source(path)
        return self.story.sources[self.story.file]

    def up(self, service, recorded, name, named=None):
        file, own = self.story.file, _id_of(service, name)
        tokens = {record.token for record in recorded.values()}
        most_web = min(file.web, self.story.state.fewest_web)

        def has_cause(thing):
            if thing.labels[Label.ID] == own and thing.key == named:
                return True
            has_left = _number(thing) > most_web or (thing.key in ("machines.db", "volumes.data") and not file.has_db)
            return (
                has_left
                and thing.labels[Label.TOKEN] in tokens
                and thing.labels[Label.ID] == own
                and not is_retained(thing)
            )

        chance = self.story.chance
        ttl = chance.choice([None, None, None, HOUR, 8 * HOUR])
        keeps, other = chance.random() < 0.25, None if name == "sim" else name
        options = UpOptions(name=other, replace=[named] if named else [], keep_on_failure=keeps, ttl=ttl)
        return service.up(self._source(), options), has_cause

    def replace(self, service, recorded, name):
        return self.up(service, recorded, name, self.story.chance.choice(["machines.db", "machines.web-1"]))

    def scale(self, service, recorded, name):
        count, own = self.story.chance.randrange(3), _id_of(service, name)
        self.story.state.fewest_web = min(self.story.state.fewest_web, count)
        self.story.log.append(f"web={count}")
        work = service.execute(name, Scale({"web": count}))
        ours = {(own, record.token) for record in recorded.values()}
        return (
            work,
            lambda thing: (thing.labels[Label.ID], thing.labels[Label.TOKEN]) in ours and _number(thing) > count,
        )

    def stop(self, service, recorded, name):
        return service.execute(name, Stop()), no_cause

    def start(self, service, recorded, name):
        return service.execute(name, Start()), no_cause

    def extend(self, service, recorded, name):
        return service.execute(name, Extend(4 * HOUR)), no_cause

    def down(self, service, recorded, name, purge=None):
        own = _id_of(service, name)
        purge = self.story.chance.random() < 0.4 if purge is None else purge
        others = [link for link in self.story.cloud.alive("attachment") if link.labels[Label.ID] != own]
        tokens = {record.token for record in service.store.records(own).values()}
        in_use = {link.spec["needs"][1] for link in others}

        def has_cause(thing):
            if is_retained(thing):
                return purge and thing.labels[Label.TOKEN] in tokens and thing.id not in in_use
            return thing.labels[Label.ID] == own

        return service.down(name, purge=purge), has_cause

    def purge(self, service, recorded, name):
        return self.down(service, recorded, name, purge=True)

    def erase(self, service, recorded, name):
        """`down --id`, which goes by labels alone."""
        own = _id_of(service, name)
        work = service.erase(own, "memory", self._source().path, purge=False)
        return work, lambda thing: thing.labels[Label.ID] == own and not is_retained(thing)

    def status(self, service, recorded, name):
        return service.status(name), no_cause

    def plan(self, service, recorded, name):
        return service.plan(self._source(), UpOptions()), no_cause

    def run(self, service, recorded, name):
        """Starts an `encamp run`, which lives on or dies before its `down`."""
        path, store = self._source().path, service.store
        if len(store.environments()) > 1:  # one is enough, and more make every schedule dearer
            return self.gc(service, recorded, name)
        options = service.tether(path, UpOptions())
        if self.story.chance.random() < 0.5:
            store.lock(service.owner, options.name, "tether").release()
            self.story.dead_runs.add((store.lock_scope, options.name))
        return service.up(self._source(), options), no_cause

    def gc(self, service, recorded, name):
        known = {each.id: each for each in service.store.environments() if each.status != "down"}
        ends = {}
        for thing in self.story.cloud.alive():
            whose, end = thing.labels[Label.ID], end_in(thing.labels)
            if not (thing.doomed or is_retained(thing) or (whose in known and end in self.story.state.ends)):
                ends[whose] = max(ends.get(whose, 0), end)

        def has_cause(thing):
            whose = thing.labels[Label.ID]
            if is_retained(thing):
                return False
            if whose not in known:
                return self.story.time() > ends.get(whose, 0) + GRACE_SECONDS
            has_died = (service.store.lock_scope, known[whose].name) in self.story.dead_runs
            return has_died or self.story.time() >= max(ends.get(whose, 0), known[whose].expires or math.inf)

        collector = Collector(service, Directory(service, self._source().path))
        return collector.collect("memory", GRACE_SECONDS, remove=True), has_cause


def no_cause(thing):
    return False


def _id_of(service, name):
    known = service.known(name)
    return known and known.id


def _number(thing):
    return int(thing.key[-1]) if thing.key.startswith("machines.web-") else 0


def is_retained(thing):
    return Label.RETAIN in thing.labels
