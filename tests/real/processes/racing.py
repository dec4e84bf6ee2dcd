"""`python -m tests.real.processes.racing FOLDER ROUNDS`: 32 processes run `up` at once for each round's window.

A quarter of them are killed at one of their SQL statements. Prints how each one ended.
"""

import asyncio
import gc
import itertools
import json
import os
import random
import signal
import sys
from contextlib import aclosing
from pathlib import Path

import sqlalchemy as sa

from encamp.errors import NoCapacityError
from encamp.pool.changes import ImportHosts
from encamp.service.service import Service, UpOptions

RACERS, HOSTS = 32, 12
FILE = """
lease: {start: "%d-01-01 09:00Z", for: 36h}
defaults: {ready: none}
machines:
  any: {provider: pool, count: 2}
  gpu: {provider: pool, where: gpu == true}
"""


async def with_service(folder, work):
    async with aclosing(Service(folder / "state")) as service:
        return await work(service)


def race(folder, name, gate, last_statement):
    count, is_writing = itertools.count(), []

    def die_part_way(connection, cursor, statement, *_):
        if statement.startswith("INSERT"):
            is_writing.append(True)
        if is_writing and next(count) == last_statement:
            os.kill(os.getpid(), signal.SIGKILL)

    async def up(service):
        os.read(gate, 1)
        await service.up(folder, UpOptions(name=name))

    sa.event.listen(sa.Engine, "after_cursor_execute", die_part_way)
    try:
        asyncio.run(with_service(folder, up))
    except NoCapacityError:
        return 3
    return 0


def main(folder, rounds):
    dice, endings = random.Random(1), {}
    hosts = {f"host-{number:02}": {"gpu": json.dumps(number >= HOSTS * 2 // 3)} for number in range(HOSTS)}
    (folder / "encamp.yaml").write_text(FILE % 2100)
    asyncio.run(with_service(folder, lambda service: service.pool.execute(ImportHosts(hosts))))
    asyncio.run(with_service(folder, lambda service: service.plan(folder, UpOptions())))  # warm, for all the forks
    gc.freeze()
    for number in range(rounds):
        (folder / "encamp.yaml").write_text(FILE % (2100 + number))
        gate, opener = os.pipe()
        racers = {}
        for name in (f"r{number}-{racer}" for racer in range(RACERS)):
            last_statement = dice.randrange(24) if len(racers) % 4 == 0 else None
            if not (pid := os.fork()):
                os.close(opener)
                os._exit(race(folder, name, gate, last_statement))
            racers[name] = pid
        os.close(opener)
        endings.update((name, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])) for name, pid in racers.items())
        os.close(gate)
    print(json.dumps(endings))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
