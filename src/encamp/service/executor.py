"""Runs a command. Every change to an environment comes through here, whichever door or clock asked for it."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from encamp.engine.context import Context
from encamp.errors import BusyError, InputError, NotFoundError, OperationError
from encamp.model import Host
from encamp.pool.model import SCHEDULED
from encamp.records import EnvironmentRecord, Record, machine_key
from encamp.service.command import Command, R, Stage
from encamp.service.commands.snapshot import finish
from encamp.service.desired import Desired
from encamp.service.hosts import select_hosts
from encamp.service.overrides import Overrides
from encamp.service.report import Status
from encamp.service.runtime import Runtime
from encamp.service.status import hosts_of, recorded_status, write_outputs
from encamp.snapshots.saving import SAVING
from encamp.ssh import connections
from encamp.text import digest, listed
from encamp.times import local


@dataclass(frozen=True)
class Before:
    """How things stood at a command's first attempt. A server stores it, so that a second attempt does no more."""

    new: bool  # nothing was up
    expires: float  # the end, or the time of that attempt if that is later
    overrides: str  # their digest

    @classmethod
    def of(cls, environment: EnvironmentRecord | None, now: float) -> Before:
        if environment is None or environment.status in ("new", "down"):
            return cls(True, now, "")
        return cls(False, max(environment.expires or 0, now), digest(environment.overrides))


class Change:
    """What a command works with. Nothing is stored before `context.take_over()`, which `apply` calls."""

    def __init__(self, runtime: Runtime, context: Context, before: Before) -> None:
        self.runtime = runtime
        self.context = context
        self.environment = context.environment
        self.before = before

    def hosts(self, patterns: Iterable[str] = ()) -> list[Host]:
        """Returns the machines that the patterns name, or all of them."""
        return select_hosts(hosts_of(self.context), patterns or ["all"])

    def machines(self, patterns: Sequence[str]) -> list[Record]:
        """Returns their records. Raises NotFoundError if there are none."""
        hosts = self.hosts(patterns)
        if not hosts:
            raise NotFoundError(
                f"{listed(map(repr, patterns or ['all']))} matches no machine; `encamp status` lists them"
            )
        return [self.context.records[machine_key(host.name)] for host in hosts]

    def desired(self) -> Desired:
        """Returns the stored file with its overrides. Its `apply` makes the world match them."""
        return Desired.from_store(self.context)

    def remember(self, overrides: Overrides) -> None:
        """Takes a choice that no later abort may undo."""
        environment = self.environment
        environment.overrides = overrides.stored()
        if environment.last_ready and environment.last_ready["manifest"] == environment.manifest:
            environment.last_ready["overrides"] = overrides.stored()

    def say(self, status: str, message: str, level: str = "info") -> None:
        """Shows an event of the environment itself, and stores it."""
        self.context.journal.say("", status, message, level)

    def status(self) -> Status:
        self.context.journal.flush()
        return recorded_status(self.context)


class FinishSnapshot(Command[Status]):
    """Finishes a snapshot's save or restore that was cut short."""

    action = "finish"
    touches = Stage.STARTED

    async def perform(self, change: Change) -> Status:
        what = "restore" if change.environment.restore else "save"
        change.context.take_over()
        change.say("warning", f"finishing a snapshot's {what} that was cut short", "warning")
        return await finish(change)


async def execute(runtime: Runtime, name: str, command: Command[R], *, queued: Before | None = None) -> R:
    """Waits to be the environment's one writer (rule 11), and runs the command.

    `queued` is for an operation from a server's queue. A server also cancels those when it stops, and goes on with
    them later, so it decides by itself whether to undo one.
    """
    async with runtime.turn(name, command.action):
        environment = _admit(runtime, name, command)
        if command.waits_for_snapshots and (environment.restore or environment.status == SAVING):
            now = Before.of(environment, runtime.clouds.clock())
            await _perform(runtime, environment, FinishSnapshot(), now, undo_if_cancelled=False)
        before = queued or Before.of(environment, runtime.clouds.clock())
        return await _perform(runtime, environment, command, before, undo_if_cancelled=queued is None)


async def execute_if_unchanged(runtime: Runtime, seen: EnvironmentRecord, command: Command[R]) -> R:
    """Runs a command that was chosen by looking at `seen`, which may be another owner's.

    It never waits. It raises BusyError if the environment has a writer, or has changed since that look.
    """
    async with runtime.turn(seen.name, command.action, owner=seen.owner, timeout=0):
        environment = runtime.store.environment(seen.owner, seen.name)
        if environment is None or environment != seen:
            raise BusyError(f"{seen.name} has just been changed. Nothing was done; run this again.")
        _check_stage(environment, command, runtime.clouds.clock())
        before = Before.of(environment, runtime.clouds.clock())
        return await _perform(runtime, environment, command, before, undo_if_cancelled=True)


def _admit(runtime: Runtime, name: str, command: Command[R]) -> EnvironmentRecord:
    """Returns the environment, or refuses the command."""
    if Stage.ABSENT in command.touches:
        environment = runtime.stored_or_new(name)
    else:
        environment = runtime.stored(name, ended=Stage.DOWN in command.touches)
    _check_stage(environment, command, runtime.clouds.clock())
    return environment


def _check_stage(environment: EnvironmentRecord, command: Command[R], now: float) -> None:
    name, stage = environment.name, stage_of(environment, now)
    if stage in command.touches:
        return
    if stage == Stage.SCHEDULED:
        raise InputError(f"{name} has not started, so nothing runs; `encamp move` changes its start")
    if stage == Stage.OVERDUE:
        raise InputError(f"the lease of {name} ended at {local(environment.expires or 0)}; `encamp up` books anew")
    raise InputError(f"{name} is {environment.status}, so `encamp {command.action}` does not apply to it")


def stage_of(environment: EnvironmentRecord, now: float) -> Stage:
    if not environment.epoch:
        return Stage.ABSENT
    if environment.status == "down":
        return Stage.DOWN
    if environment.starts is not None and environment.expires is not None and environment.expires <= now:
        return Stage.OVERDUE
    return Stage.SCHEDULED if environment.status == SCHEDULED else Stage.STARTED


async def _perform(
    runtime: Runtime, environment: EnvironmentRecord, command: Command[R], before: Before, *, undo_if_cancelled: bool
) -> R:
    """Runs the command. However that ends, the store and the output files are whole after it."""
    change = Change(runtime, runtime.reading(environment), before)
    try:
        try:
            change.context.consent = command.destroys
            result = await command.perform(change)
        except asyncio.CancelledError:
            undo = command.undo(before) if undo_if_cancelled else None
            if undo and change.context.journal.claimed:
                change.context.consent = undo.destroys
                await undo.perform(change)
            raise
    except BaseException:
        with suppress(OperationError, OSError):  # the first error is the one to report
            _record(change.context)
        raise
    _record(change.context, result if isinstance(result, Status) else None)
    return result


def _record(context: Context, status: Status | None = None) -> None:
    if context.journal.claimed:
        connections.hang_up(context.environment.id)
        context.journal.flush()
        write_outputs(context, status)
