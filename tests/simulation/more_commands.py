"""The commands for faults, snapshots, images and spares, each with what it has a cause to destroy."""

import asyncio

from encamp.client.spares import Spares
from encamp.model import Label, Phase
from encamp.service.commands import partition, power, snapshot
from encamp.service.service import Service, UpOptions
from tests.simulation.commands import Commands, no_cause


class MoreCommands(Commands):
    def _machines(self):
        return self.story.chance.choice([[], ["db"], ["web"]])

    def _snapshot(self, among=()):
        name = self.story.chance.choice(list(among) or self.story.snapshot_names)
        self.story.log.append(f"the snapshot {name}")
        return name

    def look(self, service, recorded, name):
        """`status`, as the command line runs it."""

        async def work():
            await service.catch_up()
            await service.status(name)

        return work(), no_cause

    def save(self, service, recorded, name):
        return service.execute(name, snapshot.Save(self._snapshot())), no_cause

    def restore(self, service, recorded, name):
        return service.execute(name, snapshot.Restore(self._snapshot(service.known(name).snapshots))), no_cause

    def delete_snapshot(self, service, recorded, name):
        return service.execute(name, snapshot.Delete(self._snapshot())), no_cause

    def pause(self, service, recorded, name):
        return service.execute(name, power.Pause(self._machines())), no_cause

    def hard_stop(self, service, recorded, name):
        return service.execute(name, power.Stop(self._machines(), hard=True)), no_cause

    def reboot(self, service, recorded, name):
        return service.execute(name, power.Reboot(self._machines(), self.story.chance.random() < 0.5)), no_cause

    def partition(self, service, recorded, name):
        return service.execute(name, partition.Partition(["db", "web"])), no_cause

    def heal(self, service, recorded, name):
        return service.execute(name, partition.Heal()), no_cause

    def two_ups(self, service, recorded, name):
        return self._at_once(self.up(service, recorded, name), self.up(service, recorded, "second"))

    def down_second(self, service, recorded, name):
        return self.down(service, recorded, "second") if service.known("second") else self.gc(service, recorded, name)

    def delete_image(self, service, recorded, name):
        holders = [each for each in service.all_known() if each.image and each.status != "down"]
        if not holders:
            return self.gc(service, recorded, name)
        return self.down(service, recorded, self.story.chance.choice(holders).name)

    def up_and_delete_image(self, service, recorded, name):
        return self._at_once(self.up(service, recorded, name), self.delete_image(service, recorded, name))

    def _spares(self, service):
        return Spares(service, self._source().path, UpOptions())

    def _is_unclaimed(self, thing):
        return thing.labels[Label.ENV].startswith("sim-") and thing.labels[Label.ID] not in self.story.state.claimed

    def fill(self, service, recorded, name):
        return self._spares(service).fill(), self._is_unclaimed

    def drain(self, service, recorded, name):
        return self._spares(service).drain(), self._is_unclaimed

    def claim(self, service, recorded, name):
        """A job, with tethers of its own. It lives on."""
        story, job = self.story, Service(store=service.store, clouds=service.clouds)

        async def work():
            got = await self._spares(job).claim()
            if got is None:
                return
            if got.id in story.state.claimed:
                story.faults["shared"] = got.name
            story.state.claimed |= {got.id}
            story.state.given_up -= {each.id for each in story.cloud.alive() if each.labels[Label.ID] == got.id}
            running = {each.id for each in story.cloud.alive() if each.phase(story.time()) == Phase.READY}
            if story.file.ready == "login" and not running.issuperset(each.id for each in got.machines):
                story.faults["lost"] = f"a job has got {got.name}, which does not run"

        return work(), no_cause

    def two_claims(self, service, recorded, name):
        return self._at_once(self.claim(service, recorded, name), self.claim(service, recorded, name))

    def claim_and_drain(self, service, recorded, name):
        return self._at_once(self.claim(service, recorded, name), self.drain(service, recorded, name))

    def end_job(self, service, recorded, name):
        jobs = [each for each in service.all_known() if each.id in self.story.state.claimed and each.status != "down"]
        return self.down(service, recorded, jobs[0].name) if jobs else self.fill(service, recorded, name)

    def _at_once(self, first, second):
        """A kill takes both."""
        delay = self.story.chance.choice([0, 0, self.story.chance.random() * 3])

        async def later():
            try:
                await asyncio.sleep(delay)
                await second[0]
            finally:
                second[0].close()

        async def both():
            for outcome in await asyncio.gather(first[0], later(), return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome

        return both(), lambda thing: first[1](thing) or second[1](thing)
