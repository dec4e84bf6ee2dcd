"""One command as a process that can be killed at any of its steps."""

import asyncio

from encamp.errors import EncampError
from encamp.testing._time import VirtualLoop


class Killed(asyncio.CancelledError):
    """Unwinds a dead process's stack. Every store write and cloud call on the way raises it again."""


class Process:
    """An event loop of its own, which never runs on after the kill. The store and the cloud call `step`."""

    def __init__(self, time, kill_at):
        self.kill_at = kill_at
        self.steps, self.dead = 0, False
        self.loop = VirtualLoop(time)

    def step(self):
        if not self.dead and self.steps == self.kill_at:
            self.dead = True
            self.loop.stop()
        if self.dead:
            raise Killed
        self.steps += 1

    def unless_dead(self, function):
        return lambda *arguments: None if self.dead else function(*arguments)

    def run(self, service, work):
        """Returns the error that `work` reported, if any."""
        unseen = []
        self.loop.set_exception_handler(lambda _, context: self.dead or unseen.append(context))
        task = self.loop.create_task(self._main(service, work))
        task.add_done_callback(lambda _: self.loop.stop())
        self.loop.run_forever()
        assert self.dead or not (asyncio.all_tasks(self.loop) or unseen), f"work ran on unseen: {unseen}"
        # The kernel's part: its locks are freed. Nothing reaches the store or the cloud, as `step` refuses.
        while asyncio.all_tasks(self.loop):
            for each in asyncio.all_tasks(self.loop):
                each.cancel()
            self.loop.stop()
            self.loop.run_forever()
        self.loop.close()
        return None if self.dead else task.result()

    async def _main(self, service, work):
        try:
            await work
        except EncampError as error:
            return error
        finally:
            await service.clouds.close()
        return None
