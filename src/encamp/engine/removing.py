"""Removes what we have records of, dependents first. A record goes only once its resource is proved gone (rule 4)."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Sequence

from encamp.engine import acting, guard
from encamp.engine.context import Context, describe
from encamp.engine.deleting import Deletion, RefusedError, Remains
from encamp.engine.guard import Standing, Target
from encamp.engine.pacing import together
from encamp.engine.sighting import sight
from encamp.errors import OperationError, ProviderError
from encamp.model import Phase
from encamp.provider import Observed
from encamp.records import Record, RecordState, name_of

_MOST_TOKENS_REMEMBERED = 500


async def destroy(context: Context, record: Record, reason: str = "") -> None:
    """Removes one resource and then its record. If this fails, the record stays.

    Without consent it sends no delete, and so succeeds only for what has gone by itself.
    """
    if record.site is None:
        await acting.retire(context, record)
    if record.is_ours and (record.creates or record.id):
        await _RecordDeletion(context, record).remove(reason)
    context.journal.forget(record)
    stays = record.external or (record.site is None and record.kind == "image")  # which its holder keeps
    context.journal.say(record.key, "released" if stays else "deleted", level="info")


class _RecordDeletion(Deletion):
    def __init__(self, context: Context, record: Record) -> None:
        super().__init__(context.cloud(record.site), record.kind, context.consent)
        self._context, self._record = context, record
        self._target = context.target(record)
        self._has_consent = guard.objection(self._target, context.consent) is None
        self._seen = self._sent_unseen = False
        self._left_behind: Sequence[str] = ()
        is_link = record.part_of is not None and not self.cloud.holds_data(record.kind)
        self._goes_by_id = self._has_consent and not is_link
        self._ended_with_machine = context.kind(record).ends_with_machine and record.part_of not in context.records

    async def remove(self, reason: str) -> None:
        context, record = self._context, self._record
        if self._has_consent:
            # Its parts may outlast its record, and whoever comes next must know that they had consent too.
            parts = [part for part in context.journal.holders(record.key) if part.part_of == record.key]
            for part in parts:
                if context.holds_work(part) and context.objection(part) is None:
                    context.journal.save(part, RecordState.DELETING, reason)
            context.journal.save(record, RecordState.DELETING, reason)
        await self.complete()
        if self._left_behind:
            message = f"these stay, as its own policy says: {', '.join(self._left_behind)}"
            context.journal.say(record.key, "warning", message, "warning")
        if self._has_consent:
            discarded = context.environment.discarded
            discarded.append(record.token)
            del discarded[:-_MOST_TOKENS_REMEMBERED]
            context.journal.save_environment()
        if record.id and not (self._seen or record.identity or record.part_of):
            await self._say_where_it_was_sought()

    async def look(self, within: float) -> Remains:
        context, record = self._context, self._record
        deleted = record.id in self.asked_at or self._ended_with_machine
        # One create makes one resource. Once that has come and gone, there is nothing left to wait for.
        is_single = record.creates <= 1 and len(self.asked_at) <= 1
        if self._seen and is_single and record.id in self.asked_at and context.kind(record).deletes_at_once:
            return Remains([], True)
        unseen_until = record.unseen_until
        sighting = await sight(context, record, within, outputs=False, insist=True, deleted=deleted)
        if record.unseen_until != unseen_until:
            context.journal.save(record)
        if not self._seen:
            # DELETING is on disk before the delete, or the next `up` could take it for alive from a late listing.
            # Not before the look, which would then miss the listing that the sweep starts.
            await context.journal.commit()
            if self._has_consent and (found := sighting.found) and self.cloud.offers(self.kind, "left_behind"):
                self._left_behind = await self.cloud.call(lambda: context.kind(record).left_behind(found))
        self._seen = self._seen or bool(sighting.copies)
        if not (sighting.found or sighting.reused or deleted):
            await self._send_unseen()
        if not (self._seen or sighting.settled):
            context.journal.say(record.key, RecordState.DELETING, "waiting in case a create is still under way")
        came_and_went = self._seen and record.creates <= 1 and (deleted or record.id is None)
        return Remains(sighting.copies, sighting.settled or came_and_went)

    async def _send_unseen(self) -> None:
        """A cloud may well delete by id what it does not show."""
        record = self._record
        if record.id is None or self._sent_unseen or not self._goes_by_id:
            return
        self._sent_unseen = True
        try:
            await self.send(Observed(record.id, Phase.PENDING, record.labels))
        except ProviderError:
            raise
        except Exception as error:  # a kind may count on the `raw` that only its `observe` can give
            self._context.journal.say(record.key, RecordState.DELETING, f"cannot delete it by id: {describe(error)}")

    async def _say_where_it_was_sought(self) -> None:
        """A record from before identities were kept cannot tell whether this is the cloud that it was made in."""
        context, record = self._context, self._record
        reached = await context.identity(record.site)
        if reached:
            command = f"encamp down --id {context.environment.id} --provider {name_of(record.site)}"
            message = f"it is not in {reached}. If it was made elsewhere, `{command}` removes it from there"
            context.journal.say(record.key, "warning", message, "warning")

    def target(self, observed: Observed) -> Target:
        if self._record.id in (None, observed.id):
            return self._target
        return Target(key=self._record.key, standing=Standing.TWIN)

    def damaged_by_force(self) -> list[Target]:
        records = self._context.records
        used = [records[key] for key in self._record.uses if key in records]
        targets = [self._context.target(record) for record in used if record.site]
        if targets and self._record.adopted:  # found by its labels, which do not say what it really links
            targets.append(Target(key=self._record.key, standing=Standing.UNRECORDED))
        return targets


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
    """Shares removals within one command: two replacements may both need the same dependent gone."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._tasks: dict[str, asyncio.Task[str | None]] = {}

    async def remove(self, records: Collection[Record], reason: str = "") -> dict[str, str]:
        """Removes all it can, each as soon as those that hold it are gone. Returns why the rest are left."""
        holders = self._holders(records)
        keys = {record.key for record in records}
        for record in records:
            # What is on a site of the environment's own goes with that, so one that is silent holds nothing up.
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
        """What must go before each record, by its key."""
        holders: dict[str, list[Record]] = {}
        ours = {record.key: record for record in records if record.is_ours}

        def parts_of(key: str) -> list[Record]:
            return [part for part in self._context.journal.holders(key) if part.part_of == key]

        def ends_with_machine(link: Record) -> bool:
            """Whether a link goes with its machine.

            Not if it needs a part that has to go before the machine: all three would wait for ever.
            """
            parts = (ours[key] for key in link.uses if key in ours and ours[key].part_of == link.part_of)
            return self._context.kind(link).ends_with_machine and all(ends_with_machine(part) for part in parts)

        for record in records:
            held = record.holds
            if record.key in ours and record.part_of in ours and ends_with_machine(record):
                # The machine first is a clean shutdown. The link first would pull a disk out while it is in use.
                holders.setdefault(record.key, []).append(ours[record.part_of])
                held = [key for key in held if key != record.part_of]
            elif record.on_request and self._context.kind(record).ends_with_machine:
                holders.setdefault(record.key, []).extend(ours[key] for key in held if key in ours)
                held = []
            if record.site is None:  # an action that uses a machine uses its parts too
                held = [*held, *(part.key for key in held for part in parts_of(key))]
            for key in held:
                holders.setdefault(key, []).append(record)
        retiring: set[str] = set()
        for action in acting.last_first(records):
            retiring.add(action.key)
            for key in action.after:
                if key not in retiring:
                    holders.setdefault(key, []).append(action)
        return holders

    async def _remove(self, record: Record, holders: list[Record], reason: str) -> str | None:
        context = self._context
        for holder in holders:
            if holder.token in self._tasks:
                await self._tasks[holder.token]
            if context.records.get(holder.key) is holder:
                return f"{holder.key} still uses it"
        try:
            if context.records.get(record.key) is record:
                await destroy(context, record, reason)
        except OperationError:
            raise
        except RefusedError as error:
            context.journal.say(record.key, "kept", str(error), "warning")
            return str(error)
        except Exception as error:
            # DELETING stands for consent, so only what has had that may take it.
            state = record.state if context.objection(record) else RecordState.DELETING
            context.journal.save(record, state, f"could not delete it: {describe(error)}", "error")
            return describe(error)
        return None
