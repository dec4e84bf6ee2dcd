"""Deletes what we have records of, dependents first. Gone means observed gone (rules 3 to 5)."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable

from encamp.engine import acting
from encamp.engine.cloud import Cloud
from encamp.engine.context import Context, describe
from encamp.engine.making import ask_again_after
from encamp.engine.pacing import Deadline, together
from encamp.engine.plan import is_ours
from encamp.errors import OperationError
from encamp.model import Phase
from encamp.provider import Observed
from encamp.records import Record, RecordState

Look = Callable[[float], Awaitable[tuple[list[Observed], bool]]]
"""Given how soon, returns what is still there and whether finding nothing can be believed."""


async def delete_until_gone(cloud: Cloud, kind: str, look: Look, found: Iterable[Observed] = ()) -> None:
    loop = asyncio.get_running_loop()
    deadline: Deadline | None = None
    asked: dict[str, float] = {}
    left, sure = (list(found), False) if found else await look(0.0)
    while left or not sure:
        due = [each for each in left if each.phase != Phase.DELETING and asked.get(each.id, 0.0) <= loop.time()]
        for each in due:  # more than one only for twins
            await cloud.delete(kind, each)
        asked.update((each.id, loop.time() + ask_again_after(cloud.provider.grace)) for each in due)
        if deadline is None:
            deadline = Deadline(cloud.kinds[kind].timeout + cloud.provider.grace, cloud.provider.pace)
        problem = (left[0].message or "it is still there") if left else "a create is still unanswered"
        left, sure = await look(deadline.pause(problem))


async def destroy(context: Context, record: Record, reason: str = "") -> None:
    """Removes one resource and then its record. If this fails, the record stays."""
    journal = context.journal
    if record.site is None:
        await acting.retire(context, record)
    if record.site is None or record.external or not (record.creates or record.id):
        journal.forget(record)
        journal.say(record.key, "released" if record.external else "deleted", level="info")
        return
    journal.save(record, RecordState.DELETING, reason)
    seen = False

    async def look(within: float) -> tuple[list[Observed], bool]:
        nonlocal seen
        sighting = await context.sight(record, within, outputs=False)
        if not seen:
            # On disk before the delete, as a late listing could show it to the next `up`, which must not take it for
            # alive. Not before the look, which would then miss the listing that the sweep starts.
            await journal.commit()
        seen = seen or bool(sighting.copies)
        if not (seen or sighting.settled):
            journal.say(record.key, RecordState.DELETING, "waiting in case a create is still under way")
        # One create makes one resource. Once that has come and gone, there is nothing left to wait for.
        return sighting.copies, sighting.settled or (seen and record.creates <= 1)

    await delete_until_gone(context.cloud(record.site), record.kind, look)
    journal.forget(record)
    journal.say(record.key, "deleted", level="info")


def bound_to(context: Context, key: str) -> list[Record]:
    """The records that cannot exist without `key`, however indirectly."""
    found: dict[str, Record] = {}
    waiting = [key]
    while waiting:
        for record in context.journal.holders(waiting.pop()):
            if record.key not in found:
                found[record.key] = record
                waiting.append(record.key)
    return list(found.values())


class Remover:
    """Shares removals within one operation: two replacements may both need the same dependent gone."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._tasks: dict[str, asyncio.Task[str | None]] = {}

    async def remove(self, records: Collection[Record], reason: str = "") -> dict[str, str]:
        """Removes all it can, each as soon as those that hold it are gone. Returns why the rest are left."""
        holders, keys = self._holders(records), {record.key for record in records}
        for record in records:
            # What is on a cluster goes with it, so a cluster that no longer answers holds nothing up.
            maker = self._context.maker_of(record.site)
            if maker and (maker in keys or maker not in self._context.records):
                record.creates, record.id = 0, None
            if record.token not in self._tasks:
                work = self._remove(record, holders.get(record.key, []), reason)
                self._tasks[record.token] = asyncio.create_task(work)
        outcomes = await together(self._tasks[record.token] for record in records)
        for record in records:
            self._tasks.pop(record.token, None)
        return {record.key: why for record, why in zip(records, outcomes, strict=True) if why}

    def _holders(self, records: Collection[Record]) -> dict[str, list[Record]]:
        """By key, what must go before it."""
        holders: dict[str, list[Record]] = {}
        ours = {record.key: record for record in records if is_ours(record)}

        def ends_with_machine(link: Record) -> bool:
            """Not if it needs a part that has to go before the machine: all three would wait for ever."""
            parts = (ours[key] for key in link.uses if key in ours and ours[key].part_of == link.part_of)
            return self._context.kind(link).ends_with_machine and all(map(ends_with_machine, parts))

        for record in records:
            machine = ours.get(record.part_of or "") if record.key in ours else None
            # The machine first is a clean shutdown. The link first would pull a disk out while it is in use.
            first = machine if machine and ends_with_machine(record) else None
            if first:
                holders.setdefault(record.key, []).append(first)
            for key in (key for key in record.holds if not (first and key == first.key)):
                holders.setdefault(key, []).append(record)
        retiring: set[str] = set()
        for action in acting.last_first(records):
            retiring.add(action.key)
            for key in (key for key in action.after if key not in retiring):
                holders.setdefault(key, []).append(action)
        return holders

    async def _remove(self, record: Record, holders: list[Record], reason: str) -> str | None:
        for holder in holders:
            if task := self._tasks.get(holder.token):
                await task
            if self._context.records.get(holder.key) is holder:
                return f"{holder.key} still uses it"
        try:
            if self._context.records.get(record.key) is record:
                await destroy(self._context, record, reason)
        except OperationError:
            raise
        except Exception as error:
            self._context.journal.save(record, RecordState.DELETING, f"could not delete it: {describe(error)}", "error")
            return describe(error)
        return None
