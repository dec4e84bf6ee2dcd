"""Starts, warns and ends leases when their time has come, for whichever process is there to see it."""

from __future__ import annotations

import asyncio
import os
import subprocess
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

from encamp.booking.model import SCHEDULED
from encamp.booking.times import local
from encamp.engine import operations
from encamp.engine.pacing import together
from encamp.engine.run import Run
from encamp.environments.state import State
from encamp.environments.wanting import Wanted
from encamp.environments.workspace import Workspace
from encamp.errors import BusyError, EncampError
from encamp.records import EnvironmentRecord
from encamp.spec import references
from encamp.ssh import remote
from encamp.text import Redactor, span, timestamp

KEEPER = "keeper"
SECONDS_BETWEEN_READS = 0.5  # another process may move, extend or end a lease at any time
_HOOK_SECONDS = 300.0


def due(environment: EnvironmentRecord, now: float) -> str | None:
    """What the time calls for: "end", "start", "warn" or nothing."""
    if environment.starts is None or environment.expires is None or environment.status == "down":
        return None
    if environment.expires <= now:
        return "end"
    # A start that was cut short is still due.
    if environment.status == SCHEDULED or (
        environment.status == "creating" and environment.starts > environment.created
    ):
        return "start" if environment.starts <= now else None
    warn = (environment.lease or {}).get("warn")
    return "warn" if warn and environment.warned != environment.expires <= now + warn["before"] else None


def anything_due(state: State) -> bool:
    return any(due(environment, state.clouds.clock()) for environment in state.store.leases())


async def catch_up(state: State, *, but_start: str | None = None) -> None:
    """Ends come first, since they free the hosts that starts need. A failure here is only a warning."""

    def waiting(step: str) -> list[EnvironmentRecord]:
        return [environment for environment in state.store.leases() if due(environment, state.clouds.clock()) == step]

    await together(_take_step(state, each, "end", _end) for each in waiting("end"))
    starts = [each for each in waiting("start") if (each.owner, each.name) != (state.owner, but_start)]
    await together(_take_step(state, each, "start", _start) for each in starts)
    await together(_warn(state, each) for each in waiting("warn"))


async def _take_step(state: State, seen: EnvironmentRecord, step: str, work: Callable[[Run], Awaitable[None]]) -> bool:
    try:
        async with state.turn(seen.name, f"lease {step}", owner=seen.owner, timeout=0):
            for environment in state.store.environments(id=seen.id):
                if due(environment, state.clouds.clock()) == step:  # still, now that we hold it
                    async with state.writing(environment) as run:
                        await work(run)
                    return True
    except BusyError:
        pass  # its writer sees to it, or else the next command does
    except EncampError as error:
        state.warn(f"the lease of {seen.name} could not {step}: {error}")
    return False


async def _end(run: Run) -> None:
    run.take_over()
    run.journal.say("", "expired", f"the lease of {run.environment.name} has ended", "warning")
    await operations.take_down(run)


async def _start(run: Run) -> None:
    environment = run.environment
    run.journal.say("", "starting", f"the lease of {environment.name} has begun", "warning")
    try:
        await Wanted.from_store(run).apply()
    except EncampError as error:
        if environment.status == SCHEDULED:  # or every later command would try, and wait, again
            run.take_over()
            run.journal.save_environment("failed", str(error))
        raise


async def _warn(state: State, environment: EnvironmentRecord) -> None:
    """The hook runs without the writer's lock, so that it can call `encamp extend`."""

    async def note(run: Run) -> None:
        run.environment.warned = ends = run.environment.expires or 0
        run.take_over()
        run.journal.say("", "ending", f"the lease of {environment.name} ends at {local(ends)}", "warning")

    if await _take_step(state, environment, "warn", note) and (problem := await _run_hook(state, environment)):
        state.warn(Redactor(environment.secrets)(f"the warning hook of {environment.name} {problem}"))


async def _run_hook(state: State, environment: EnvironmentRecord) -> str | None:
    folder = Path(environment.source).parent
    variables = {
        "ENCAMP_HOME": str(state.store.home),
        "ENCAMP_OWNER": environment.owner,
        "ENCAMP_ENV": environment.name,
        "ENCAMP_FILE": environment.source,
        "ENCAMP_EXPIRES": timestamp(environment.expires or 0),
        "ENCAMP_INVENTORY": Workspace(state.store.home, environment).paths()["ansible"],
    }
    # On its input, since a command line is there for all to see.
    script = references.literal((environment.lease or {})["warn"]["run"]).encode()
    try:
        async with asyncio.timeout(_HOOK_SECONDS):
            where = folder if folder.is_dir() else None
            result = await remote.execute(["sh"], script, cwd=where, env={**os.environ, **variables})
    except TimeoutError:
        return f"was ended after {span(_HOOK_SECONDS)}"
    return None if result.ok else f"exited with {result.status}: {result.stderr.strip()[-300:]}"


def start_keeper(state: State, environment: EnvironmentRecord) -> None:
    """Leaves a small process behind that keeps time for this lease, and ends when the lease does."""
    if not is_kept(state, environment):
        words = [sys.executable, "-P", "-m", "encamp.environments.keeper", str(state.store.home), environment.id]
        quiet = subprocess.DEVNULL
        subprocess.run(words, stdin=quiet, stdout=quiet, stderr=quiet, cwd="/", start_new_session=True, check=True)


def is_kept(state: State, environment: EnvironmentRecord) -> bool:
    return state.store.lock(environment.owner, environment.id, KEEPER).holder() is not None


async def wait_for_start(state: State, name: str) -> None:
    said = None
    while (environment := state.stored(name)).status == SCHEDULED:
        if (left := (environment.starts or 0) - state.clouds.clock()) <= 0:
            return
        if said != environment.starts:
            state.warn(f"for its lease to start at {local(said := environment.starts or 0)}", "waiting")
        await catch_up(state, but_start=name)
        await asyncio.sleep(min(left, SECONDS_BETWEEN_READS))
