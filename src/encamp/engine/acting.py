"""Takes actions through their lives. What each one does is its actor's business (rule 10)."""

from __future__ import annotations

import asyncio
import copy
import dataclasses
from collections.abc import Awaitable, Collection, Iterable
from typing import Any, TypeVar

from encamp.engine.context import Actor, Context, describe, fill, fill_known, fingerprint, place
from encamp.errors import OperationError, PermanentError
from encamp.records import Node, Record, RecordState, hosts_in, machine_key
from encamp.text import digest, listed, span

T = TypeVar("T")

_PARTING_SECONDS = 3600.0  # a backstop: actors set shorter deadlines of their own


class Resumable(Actor):
    """An actor that need not wait for all of its machines to have started again."""

    async def resume(self, machines: Collection[str]) -> None:
        """Carries on for these of its machines, which are running while others are still stopped."""


async def perform(context: Context, node: Node, *, forced: bool) -> None:
    """Performs an action if it is due, as the command steers it. `forced` starts it from nothing."""
    steering = context.steering
    if node.key in steering.skipped:
        _leave(context, node)
        return
    try:
        if node.key not in steering.asked_for:
            await _perform(context, node, forced=forced)
            return
        async with steering.turn:
            await (_try_out(context, node) if steering.is_limited else _perform(context, node, forced=forced))
    except PermanentError:
        if hosts_in(node.spec):
            context.journal.show_end_of_log(node.key)
        raise


def _leave(context: Context, node: Node) -> None:
    record = context.records.get(node.key)
    if record is None:
        record = context.new_record(node, fill_known(node.spec, context.records)[0])
        context.journal.save(record, RecordState.PENDING, "not run yet; `encamp up` runs it")
    elif place(record, node):
        context.journal.save(record)


async def _try_out(context: Context, node: Node) -> None:
    """Performs it on a copy of its record, which is then dropped."""
    _leave(context, node)
    spec, chosen = fill(node.spec, context.records), context.steering.hosts
    spec["hosts"] = [name for name in hosts_in(spec) if chosen is None or name in chosen]
    record = context.records[node.key]
    resolved = copy.deepcopy(record.resolved) if record.kind == node.kind else {}
    actor = context.actor(context, dataclasses.replace(record, kind=node.kind, spec=spec, resolved=resolved))
    actor.start_again()
    context.journal.say(node.key, "running")
    await _within(node.timeout, actor.perform())
    context.journal.say(node.key, "ready", "ran in part, which does not count as done", "info")


def _addresses(context: Context) -> dict[str, str]:
    """A digest of each running machine's addresses, by token."""
    machines = (each for each in context.records.values() if each.profile and each.state == RecordState.READY)
    return {each.token: digest([each.facts.get("address"), each.facts.get("addresses")])[:8] for each in machines}


def has_seen_old_addresses(context: Context, record: Record) -> bool:
    now = _addresses(context) if record.saw else {}
    return any(now.get(token, seen) != seen for token, seen in record.saw.items())


def _skip_if_done(context: Context, node: Node, record: Record, spec: dict[str, Any]) -> bool:
    """Says whether what it last did still stands, and if so takes `spec` as done."""
    is_called_for = node.key in context.steering.asked_for or (node.repeats and context.from_checkout)
    if record.kind != node.kind:
        return False
    actor = context.actor(context, record)
    if is_called_for or has_seen_old_addresses(context, record):
        actor.start_again()
        return False
    if record.state != RecordState.READY or not actor.is_done(spec):
        return False
    wanted = fingerprint(spec, context.records)
    if record.id != wanted:
        actor.skip(spec)
        record.id = wanted
        context.journal.save(record)
    if actor.sees_addresses and not record.saw:  # an earlier release has run it
        record.saw = _addresses(context)
        context.journal.save(record)
    return True


async def _perform(context: Context, node: Node, *, forced: bool) -> None:
    journal, spec = context.journal, fill(node.spec, context.records)
    wanted = fingerprint(spec, context.records)
    record = context.records.get(node.key) or context.new_record(node, spec)
    if place(record, node):
        journal.save(record)
    if not forced and _skip_if_done(context, node, record, spec):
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
    started, actor = context.clock(), context.actor(context, record)
    saw = _addresses(context) if actor.sees_addresses else {}
    outputs = await _within(node.timeout, actor.perform())
    record.id = record.performed = wanted
    record.outputs, record.proven, record.saw = dict(outputs), True, saw
    journal.save(record, RecordState.READY, f"ran in {span(context.clock() - started)}")
    await journal.commit()


async def pause(context: Context, machines: Collection[str]) -> None:
    """Lets the actions on these machines wind down, each before those that it came after."""
    for record in last_first(context.records.values()):
        names = [name for name in hosts_in(record.spec) if name in machines]
        if names and await _forgiving(context, record, context.actor(context, record).pause(names)) is not False:
            context.journal.save(record, RecordState.STOPPED)
            await context.journal.commit()


def lose_power(context: Context, machines: Collection[str]) -> None:
    for record in last_first(context.records.values()):
        names = [name for name in hosts_in(record.spec) if name in machines]
        if names and context.actor(context, record).lose_power(names):
            context.journal.save(record, RecordState.STOPPED)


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
