"""Takes actions through their lives. What each one does is its actor's business (rule 10)."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Collection, Iterable
from typing import TypeVar

from encamp.engine.context import Actor, Context, describe, fill, fingerprint, place
from encamp.errors import OperationError, PermanentError
from encamp.records import Node, Record, RecordState, hosts_in, machine_key
from encamp.text import listed, span

T = TypeVar("T")

_PARTING_SECONDS = 3600.0  # a backstop: actors set shorter deadlines of their own


class Resumable(Actor):
    """An actor that need not wait for all of its machines to have started again."""

    async def resume(self, machines: Collection[str]) -> None:
        """These of its machines are running, while others are still stopped."""


async def perform(context: Context, node: Node, *, forced: bool) -> None:
    journal, spec = context.journal, fill(node.spec, context.records)
    wanted = fingerprint(spec, context.records)
    record = context.records.get(node.key) or context.new_record(node, spec)
    if place(record, node):
        journal.save(record)
    has_run = record.state == RecordState.READY and record.kind == node.kind
    if has_run and not forced and context.actor(context, record).is_done(spec):
        if record.id != wanted:
            context.actor(context, record).skip(spec)
            record.id = wanted
            journal.save(record)
        return
    hosts = hosts_in(spec)
    stopped = [name for name in hosts if not context.graph[machine_key(name)].running]
    if stopped:
        state = RecordState.STOPPED if record.state == RecordState.STOPPED else RecordState.PENDING
        running = [name for name in hosts_in(record.spec) if name in hosts and name not in stopped]
        if state == RecordState.STOPPED and running and isinstance(actor := context.actor(context, record), Resumable):
            await _within(node.timeout, actor.resume(running))
        journal.save(record, state, f"it runs once {listed(stopped)} is started", "warning")
        return
    if record.kind != node.kind:
        await retire(context, record)
    if forced or record.kind != node.kind:
        record.kind, record.resolved = node.kind, {}
    record.spec = spec
    journal.save(record, RecordState.PENDING, "running")
    await journal.commit()
    started = context.clock()
    outputs = await _within(node.timeout, context.actor(context, record).perform())
    record.id, record.outputs, record.proven = wanted, dict(outputs), True
    journal.save(record, RecordState.READY, f"ran in {span(context.clock() - started)}")
    await journal.commit()


async def pause(context: Context, machines: Collection[str]) -> None:
    """Lets the actions on these machines wind down, each before those that it came after."""
    for record in last_first(context.records.values()):
        names = [name for name in hosts_in(record.spec) if name in machines]
        if names and await _forgiving(context, record, context.actor(context, record).pause(names)) is not False:
            context.journal.save(record, RecordState.STOPPED)
            await context.journal.commit()


async def retire(context: Context, record: Record) -> None:
    await _forgiving(context, record, context.actor(context, record).retire())


async def _forgiving(context: Context, record: Record, work: Awaitable[T]) -> T | None:
    """A failed Stop or Uninstall is reported, and never keeps a machine alive."""
    try:
        return await _within(_PARTING_SECONDS, work)
    except OperationError:
        raise
    except Exception as error:
        context.journal.say(record.key, "warning", describe(error), "warning")
        return None


async def _within(timeout: float | None, work: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(timeout):
            return await work
    except TimeoutError:
        raise PermanentError(f"timed out after {span(timeout or 0)}; give it a longer `timeout`") from None


def last_first(records: Iterable[Record]) -> list[Record]:
    """The actions among `records`, each before those that it came after."""
    actions = {record.key: record for record in records if record.site is None}
    order: list[Record] = []
    while actions:
        awaited = {key for record in actions.values() for key in record.after}
        # Records from two versions of the file can wait for each other.
        order += [actions.pop(key) for key in [key for key in actions if key not in awaited] or list(actions)]
    return order
