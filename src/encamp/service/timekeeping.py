"""Starts, warns and ends leases when their time has come, for whichever process is there to see it."""

from __future__ import annotations

import asyncio
import os
import subprocess
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

from encamp.engine.context import Context
from encamp.engine.pacing import together
from encamp.errors import BusyError, EncampError
from encamp.leases import lease as leases
from encamp.pool.model import SCHEDULED
from encamp.records import EnvironmentRecord
from encamp.service.desired import Desired
from encamp.service.runtime import Runtime
from encamp.service.workspace import Workspace
from encamp.spec import references
from encamp.ssh import remote
from encamp.text import Redactor, span, timestamp
from encamp.times import local

KEEPER = "keeper"
SECONDS_BETWEEN_READS = 0.5  # another process may move, extend or end a lease at any time
_HOOK_SECONDS = 300.0


def _steps(environment: EnvironmentRecord) -> list[tuple[float, str]]:
    """What is still to come, and when, the most pressing first."""
    if environment.starts is None or environment.expires is None or environment.status == "down":
        return []
    steps, lease = [(environment.expires, "end")], environment.lease or {}
    # A start that was cut short is still due, unless it was an `up` for now, whose user saw it stop.
    was_ahead = lease.get("start", "now").lower() != "now" and environment.starts > environment.created
    if environment.status == SCHEDULED or (environment.status == "creating" and was_ahead):
        steps.append((environment.starts, "start"))
    elif lease.get("warn") and environment.warned != environment.expires:
        steps.append((environment.expires - lease["warn"]["before"], "warn"))
    return steps


def due(environment: EnvironmentRecord, now: float) -> str | None:
    """What the time calls for: "end", "start", "warn" or nothing."""
    return next((step for time, step in _steps(environment) if time <= now), None)


def next_time(environment: EnvironmentRecord) -> float | None:
    """From when `due` has something to say, which may be in the past. None without a lease."""
    return min((time for time, _ in _steps(environment)), default=None)


def _waiting(runtime: Runtime, step: str | None = None) -> list[EnvironmentRecord]:
    now = runtime.clouds.clock()
    return [each for each in runtime.store.leases(now) if (found := due(each, now)) and step in (None, found)]


def anything_due(runtime: Runtime) -> bool:
    return bool(_waiting(runtime))


async def catch_up(runtime: Runtime, *, but_start: str | None = None) -> None:
    """Ends come first, since they free the hosts that starts need. A failure here is only a warning."""
    if not anything_due(runtime):
        return
    await end_expired(runtime)
    starts = [each for each in _waiting(runtime, "start") if (each.owner, each.name) != (runtime.owner, but_start)]
    await together(attend(runtime, each) for each in starts)
    await together(attend(runtime, each) for each in _waiting(runtime, "warn"))


async def end_expired(runtime: Runtime) -> None:
    await together(attend(runtime, each) for each in _waiting(runtime, "end"))


async def attend(runtime: Runtime, environment: EnvironmentRecord) -> None:
    """Takes the step that is due for this one, unless another process is writing to it."""
    match due(environment, runtime.clouds.clock()):
        case "end":
            await _take_step(runtime, environment, "end", _end)
        case "start":
            await _take_step(runtime, environment, "start", _start)
        case "warn":
            await _warn(runtime, environment)


async def _take_step(
    runtime: Runtime, seen: EnvironmentRecord, step: str, work: Callable[[Context], Awaitable[None]]
) -> bool:
    try:
        async with runtime.turn(seen.name, f"lease {step}", owner=seen.owner, timeout=0):
            for environment in runtime.store.environments(id=seen.id):
                if due(environment, runtime.clouds.clock()) == step:  # still, now that we hold it
                    async with runtime.writing(environment) as context:
                        await work(context)
                    return True
    except BusyError:
        pass  # its writer sees to it, or else the next command does
    except EncampError as error:
        runtime.warn(f"the lease of {seen.name} could not {step}: {error}")
    return False


async def _end(context: Context) -> None:
    context.take_over()
    context.journal.say("", "expired", f"the lease of {context.environment.name} has ended", "warning")
    await leases.take_down(context)


async def _start(context: Context) -> None:
    environment = context.environment
    context.journal.say("", "starting", f"the lease of {environment.name} has begun", "warning")
    try:
        await Desired.from_store(context).apply()
    except EncampError as error:
        if environment.status == SCHEDULED:  # or every later command would try, and wait, again
            context.take_over()
            context.journal.save_environment("failed", str(error))
        raise


async def _warn(runtime: Runtime, environment: EnvironmentRecord) -> None:
    """The hook runs without the writer's lock, so that it can call `encamp extend`."""

    async def note(context: Context) -> None:
        context.environment.warned = ends = context.environment.expires or 0
        context.take_over()
        context.journal.say("", "ending", f"the lease of {environment.name} ends at {local(ends)}", "warning")

    if await _take_step(runtime, environment, "warn", note) and (problem := await _run_hook(runtime, environment)):
        runtime.warn(Redactor(environment.secrets)(f"the warning hook of {environment.name} {problem}"))


async def _run_hook(runtime: Runtime, environment: EnvironmentRecord) -> str | None:
    if runtime.sandboxed or not (line := (environment.lease or {})["warn"]["run"]):
        return None
    folder = Path(environment.source).parent
    variables = {
        "ENCAMP_HOME": str(runtime.store.home),
        "ENCAMP_OWNER": environment.owner,
        "ENCAMP_ENV": environment.name,
        "ENCAMP_FILE": environment.source,
        "ENCAMP_EXPIRES": timestamp(environment.expires or 0),
        "ENCAMP_INVENTORY": Workspace(runtime.store.home, environment).paths()["ansible"],
    }
    # On its input, since a command line is there for all to see.
    script = references.literal(line).encode()
    try:
        async with asyncio.timeout(_HOOK_SECONDS):
            where = folder if folder.is_dir() else None
            result = await remote.execute(["sh"], script, cwd=where, env={**os.environ, **variables})
    except TimeoutError:
        return f"was ended after {span(_HOOK_SECONDS)}"
    return None if result.ok else f"exited with {result.status}: {result.stderr.strip()[-300:]}"


def start_keeper(runtime: Runtime, environment: EnvironmentRecord) -> None:
    """Leaves a small process behind that keeps time for this lease, and ends when the lease does."""
    if not is_kept(runtime, environment):
        words = [sys.executable, "-P", "-m", "encamp.service.keeper", str(runtime.store.home), environment.id]
        quiet = subprocess.DEVNULL
        subprocess.run(words, stdin=quiet, stdout=quiet, stderr=quiet, cwd="/", start_new_session=True, check=True)


def is_kept(runtime: Runtime, environment: EnvironmentRecord) -> bool:
    return runtime.store.lock(environment.owner, environment.id, KEEPER).holder() is not None


async def wait_for_start(runtime: Runtime, name: str) -> None:
    """Returns at its start, wherever that is moved to. It sees to no other lease, as that could make it late."""
    said = None
    while (environment := runtime.stored(name)).status == SCHEDULED:
        if (left := (environment.starts or 0) - runtime.clouds.clock()) <= 0:
            return
        if said != environment.starts:
            runtime.warn(f"for its lease to start at {local(said := environment.starts or 0)}", "waiting")
        await asyncio.sleep(min(left, SECONDS_BETWEEN_READS))
