"""Takes actions through their lives. What each one does is its actor's business (rule 10)."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Collection, Iterable
from typing import TypeVar

from encamp.engine.plan import fingerprint
from encamp.engine.run import Actor, Run, describe, fill, place
from encamp.errors import OperationError, PermanentError
from encamp.records import Node, Record, State
from encamp.text import listed, span

T = TypeVar("T")

_PARTING_SECONDS = 3600.0  # a backstop: actors set shorter deadlines of their own


class Resumable(Actor):
    """An actor that need not wait for all of its machines to have started again."""

    async def resume(self, machines: Collection[str]) -> None:
        """These of its machines are running, while others are still stopped."""


async def perform(run: Run, node: Node, *, forced: bool) -> None:
    journal, spec = run.journal, fill(node.spec, run.records)
    wanted = fingerprint(spec, run.records)
    record = run.records.get(node.key) or run.new_record(node, spec)
    if place(record, node):
        journal.save(record)
    if (record.id, record.state) == (wanted, State.READY) and not forced:
        return
    if stopped := [name for name in spec["hosts"] if not run.graph[f"machines.{name}"].running]:
        state = State.STOPPED if record.state == State.STOPPED else State.PENDING
        running = [name for name in record.spec["hosts"] if name in spec["hosts"] and name not in stopped]
        if state == State.STOPPED and running and isinstance(actor := run.actor(run, record), Resumable):
            await _within(node.timeout, actor.resume(running))
        journal.save(record, state, f"it runs once {listed(stopped)} is started", "warning")
        return
    if record.kind != node.kind:
        await retire(run, record)
    if forced or record.kind != node.kind:
        record.kind, record.resolved = node.kind, {}
    record.spec = spec
    journal.save(record, State.PENDING, "running")
    await journal.commit()
    started = run.clock()
    outputs = await _within(node.timeout, run.actor(run, record).perform())
    record.id, record.outputs, record.proven = wanted, dict(outputs), True
    journal.save(record, State.READY, f"ran in {span(run.clock() - started)}")
    await journal.commit()


async def pause(run: Run, machines: Collection[str]) -> None:
    """Lets the actions on these machines wind down, each before those that it came after."""
    for record in last_first(run.records.values()):
        names = [name for name in record.spec.get("hosts", ()) if name in machines]
        if names and await _forgiving(run, record, run.actor(run, record).pause(names)) is not False:
            run.journal.save(record, State.STOPPED)
            await run.journal.commit()


async def retire(run: Run, record: Record) -> None:
    await _forgiving(run, record, run.actor(run, record).retire())


async def _forgiving(run: Run, record: Record, work: Awaitable[T]) -> T | None:
    """A failed Stop or Uninstall is reported, and never keeps a machine alive."""
    try:
        return await _within(_PARTING_SECONDS, work)
    except OperationError:
        raise
    except Exception as error:
        run.journal.say(record.key, "warning", describe(error), "warning")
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
