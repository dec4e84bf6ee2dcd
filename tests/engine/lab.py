"""The real service and store, on virtual time and clouds in memory."""

import asyncio
import inspect
import shutil
from unittest import mock

import yaml

from encamp.service.service import Service, UpOptions
from encamp.testing._cloud import MemoryCloud
from encamp.testing._memory import provider_for
from encamp.testing._time import VirtualLoop, VirtualTime

HOUR = 3600


class Lab:
    """Has the providers `main` (the default) and `spare`. Its commands return coroutines, for `run`."""

    def __init__(self, folder):
        self.folder, self.time = folder, VirtualTime()
        self.cloud, self.spare = MemoryCloud(self.time), MemoryCloud(self.time)
        self.traits, self.events = {}, []
        self.loop = VirtualLoop(self.time)
        self.services = {}

    def service(self, home="state"):
        """Made on first use, so set the weather and the traits first. Another `home` is another store."""
        if home not in self.services:
            self.services[home] = self.new_service(home)
        return self.services[home]

    def new_service(self, home):
        provider = provider_for(self.traits, main=self.cloud, spare=self.spare)
        return Service(self.folder / home, self.events.append, {"memory": provider}, self.time)

    def copy(self, home, to):
        """As `cp -a` of a state folder that no command is writing to."""
        self.service(home)
        shutil.copytree(self.folder / home, self.folder / to)

    def execute(self, command, home="state"):
        return self.run(self.service(home).execute("lab", command))

    def warnings(self):
        return "\n".join(event.message for event in self.events if event.level == "warning")

    def run(self, *work):
        async def all_of_it():
            return await asyncio.gather(*work)

        results = self.loop.run_until_complete(all_of_it())
        return results[0] if len(work) == 1 else results

    def write(self, text):
        providers = {name: {"type": "memory", "cloud": name} for name in ("main", "spare")}
        common = {"name": "lab", "providers": providers, "defaults": {"provider": "main", "ready": "none"}}
        (self.folder / "encamp.yaml").write_text(yaml.safe_dump(common | yaml.safe_load(inspect.cleandoc(text))))

    def starting(self, text=None, home="state", **options):
        if text:
            self.write(text)
        return self.service(home).up(self.folder, UpOptions(**options))

    def up(self, text=None, home="state", **options):
        return self.run(self.starting(text, home, **options))

    def plan(self, text=None, **options):
        if text:
            self.write(text)
        with mock.patch("encamp.playbooks.checking.check_playbooks", return_value=[]):  # Ansible needs real time
            return self.run(self.service().plan(self.folder, UpOptions(**options)))

    def down(self, name="lab", **options):
        return self.run(self.service().down(name, **options))

    def status(self):
        return self.run(self.service().status("lab"))

    def gc(self, home="state", remove=True):
        return self.run(self.service(home).collect(self.folder, "main", remove=remove))

    def wait(self, seconds):
        self.run(asyncio.sleep(seconds))

    def things(self, cloud=None):
        alive = (cloud or self.cloud).alive()
        things = {thing.key: thing for thing in alive}
        assert len(things) == len(alive), "there are twins"
        return things

    def ids(self):
        return {key: thing.id for key, thing in self.things().items()}

    def times(self, verb, key):
        return [call.time for call in self.cloud.calls if (call.verb, call.key) == (verb, key)]

    def changes(self):
        return self.cloud.count("create", "update", "delete").total()

    def close(self):
        for service in self.services.values():
            self.run(service.aclose())
        left = asyncio.all_tasks(self.loop)
        self.loop.close()
        assert not left, "work ran on unseen"
