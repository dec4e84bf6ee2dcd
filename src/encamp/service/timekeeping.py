"""Runs what is due for leases where no server keeps time: before each command, or from a keeper."""

from __future__ import annotations

import asyncio
import os
import subprocess
import sys
from pathlib import Path

from encamp.engine.pacing import together
from encamp.errors import BusyError, EncampError
from encamp.pool.model import SCHEDULED
from encamp.records import EnvironmentRecord
from encamp.service import executor, waiting
from encamp.service.due import BeginLease, EndLease, Finish, Timed, WarnOfEnd, due
from encamp.service.options import UNFINISHED
from encamp.service.runtime import Runtime
from encamp.service.workspace import Workspace
from encamp.spec import references
from encamp.ssh import remote
from encamp.text import Redactor, span, timestamp
from encamp.times import local

KEEPER = "keeper"
SECONDS_BETWEEN_READS = 0.5  # another process may move, extend or end a lease at any time
_HOOK_SECONDS = 300.0


def leases_due(runtime: Runtime, kind: type[Timed] = Timed) -> list[EnvironmentRecord]:
    """Returns every owner's leases for which a command of this kind is due. A plain `ttl` is left to `gc`."""
    now = runtime.clouds.clock()
    return [each for each in runtime.store.leases(now, UNFINISHED) if isinstance(due(each, now), kind)]


def is_behind(runtime: Runtime) -> bool:
    return bool(leases_due(runtime) or waiting.next_move(runtime))


async def catch_up(runtime: Runtime, *, but_start: str | None = None) -> None:
    """Runs all that is due. Ends come first, since they free the hosts that starts need."""
    await end_expired(runtime)
    await together(run_due(runtime, each) for each in leases_due(runtime, Finish))
    await waiting.move_up(runtime)
    starts = [each for each in leases_due(runtime, BeginLease) if (each.owner, each.name) != (runtime.owner, but_start)]
    await together(run_due(runtime, each) for each in starts)
    await together(run_due(runtime, each) for each in leases_due(runtime, WarnOfEnd))


async def end_expired(runtime: Runtime) -> None:
    await together(run_due(runtime, each) for each in leases_due(runtime, EndLease))


async def run_due(runtime: Runtime, lease: EnvironmentRecord) -> None:
    """Runs what is due for one lease. A failure is only a warning, since the user asked for something else."""
    command = due(lease, runtime.clouds.clock())
    if command is None:
        return
    try:
        await executor.execute_if_unchanged(runtime, lease, command)
    except BusyError:
        return  # its writer sees to it, or else the next command does
    except EncampError as error:
        subject, _, verb = command.audited_as.partition(".")
        runtime.warn(f"the {subject} of {lease.name} could not {verb}: {error}")
        return
    if isinstance(command, WarnOfEnd):
        await _run_hook(runtime, lease)


async def _run_hook(runtime: Runtime, environment: EnvironmentRecord) -> None:
    """Runs the file's `lease.warn.run`. Nothing holds the lock now, so that it can call `encamp extend`."""
    warning = environment.lease["warn"] if environment.lease else None
    line = warning["run"] if warning else None
    if not line:
        return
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
        if result.ok:
            return
        problem = f"exited with {result.status}: {result.stderr.strip()[-300:]}"
    except TimeoutError:
        problem = f"was ended after {span(_HOOK_SECONDS)}"
    runtime.warn(Redactor(environment.secrets)(f"the warning hook of {environment.name} {problem}"))


def see_to_lease(runtime: Runtime, environment: EnvironmentRecord, *, keep: bool) -> None:
    """Leaves a small process behind that keeps time for a lease, if `keep`. Otherwise says if nothing does."""
    if environment.starts is None or environment.expires is None or environment.tethered:
        return
    if runtime.store.lock(environment.owner, environment.id, KEEPER).holder():
        return
    if keep:
        words = [sys.executable, "-P", "-m", "encamp.service.keeper", str(runtime.store.home), environment.id]
        quiet = subprocess.DEVNULL
        subprocess.run(words, stdin=quiet, stdout=quiet, stderr=quiet, cwd="/", start_new_session=True, check=True)
        return
    what, when = ("starts", environment.starts) if environment.status == SCHEDULED else ("ends", environment.expires)
    runtime.warn(
        f"nothing is keeping time, so {environment.name} {what} only with the first encamp command after "
        f"{local(when)}. `encamp up --wait` keeps it on time"
    )


async def wait_for_start(runtime: Runtime, name: str) -> None:
    """Returns at a lease's start, wherever that is moved to. It starts or ends no other, which could make it late."""
    announced, lookout = None, waiting.Lookout(runtime)
    while True:
        await lookout.follow(lookout.pool_state())
        environment = runtime.stored(name)
        starts = environment.starts or 0
        left = starts - runtime.clouds.clock()
        if environment.status != SCHEDULED or left <= 0:
            return
        if starts != announced:
            runtime.warn(f"for its lease to start at {local(starts)}", "waiting")
            announced = starts
        await asyncio.sleep(min(left, SECONDS_BETWEEN_READS))
