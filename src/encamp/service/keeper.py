"""The detached process that `up --wait` leaves, so that a lease is warned and ended on time."""

from __future__ import annotations

import asyncio
import os
import sys
from contextlib import aclosing
from pathlib import Path

from encamp.service import timekeeping
from encamp.service.due import WarnOfEnd, due, next_due
from encamp.service.runtime import Runtime
from encamp.store.opening import STATE_FILE
from encamp.store.store import Store

_SECONDS_AFTER_A_FAILURE = 30.0


async def keep(home: Path, environment_id: str) -> None:
    """Keeps time for one lease alone: another's slow start must not make this one's end late."""
    async with aclosing(Runtime(home)) as runtime, asyncio.TaskGroup() as hooks:
        not_before = 0.0
        while runtime.store.location.url or (home / STATE_FILE).exists():  # the folder may have been thrown away
            environment = next(iter(runtime.store.environments(id=environment_id)), None)
            if environment is None or environment.starts is None:
                return
            time = next_due(environment)
            if time is None:
                return
            now = runtime.clouds.clock()
            if due(environment, now) == WarnOfEnd():  # a slow hook must not either
                hooks.create_task(timekeeping.run_due(runtime, environment))
            elif max(time, not_before) <= now:
                not_before = now + _SECONDS_AFTER_A_FAILURE if environment.status == "failed" else 0.0
                await timekeeping.run_due(runtime, environment)
            pause = timekeeping.SECONDS_BETWEEN_READS
            await asyncio.sleep(min(time - now, pause) if time > now else pause)


def main(home: Path, environment_id: str) -> None:
    store = Store(home)
    lock = store.lock(store.environments(id=environment_id)[0].owner, environment_id, timekeeping.KEEPER)
    store.close()
    # Locked before the fork, so that whoever started us finds the lease kept as soon as we return.
    if not lock.acquire("encamp up --wait") or os.fork():
        return
    try:
        asyncio.run(keep(home, environment_id))
    finally:
        lock.release()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
