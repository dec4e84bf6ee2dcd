"""The detached process that `up --wait` leaves, so that a lease is warned and ended on time."""

from __future__ import annotations

import asyncio
import os
import sys
from contextlib import aclosing
from pathlib import Path

from encamp.environments import timekeeping
from encamp.environments.state import State
from encamp.store.store import Store

_SECONDS_AFTER_A_FAILURE = 30.0


async def keep(home: Path, environment_id: str) -> None:
    async with aclosing(State(home)) as state:
        while (home / "state.db").exists():
            await timekeeping.catch_up(state)
            alive = [each for each in state.store.leases() if each.id == environment_id]
            if not alive:
                return
            stuck = alive[0].status == "failed" and timekeeping.due(alive[0], state.clouds.clock())
            await asyncio.sleep(_SECONDS_AFTER_A_FAILURE if stuck else timekeeping.SECONDS_BETWEEN_READS)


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
