"""Makes the world match an admitted plan. Each resource advances once its own dependencies have (rule 7)."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, suppress
from typing import Any

from encamp.engine import acting, making
from encamp.engine.admission import Admission
from encamp.engine.context import Context, describe, fill, place
from encamp.engine.pacing import UnhealthyError, cancel, together
from encamp.engine.plan import Decision, Verb, decide, keep_ahead
from encamp.engine.readiness import Probe, facts_of, wait_for_login
from encamp.engine.removing import Remover, bound_to
from encamp.engine.sighting import survey
from encamp.errors import NoCapacityError, OperationError, PermanentError, ProviderError
from encamp.model import Label, Phase
from encamp.provider import Observed
from encamp.records import Node, Record, RecordState, profile_of


class _BlockedError(Exception):
    """A dependency failed, and has been reported."""


class _DeferredError(_BlockedError):
    """It is on a site whose maker is stopped, or needs something that is."""


class Reconciler:
    """One task per resource. A machine's task also makes its parts, between its boot and its login."""

    def __init__(self, context: Context, admission: Admission, probe: Probe) -> None:
        self.graph = context.graph = dict(admission.plan.graph)
        self.failures: dict[str, Exception] = {}
        self.deferred: set[str] = set()  # left as they are until their site's maker is started
        self._context, self._journal, self._admission = context, context.journal, admission
        self._probe = probe
        header = admission.blueprint.header
        self._retries = header.retries if header.on_failure == "retry" else 0
        self._keep_going = header.on_failure == "keep"
        self._remover = Remover(context)
        self._tasks: dict[str, asyncio.Task[bool]] = {}
        self._running = 0
        self._over = asyncio.Event()
        self._parts: dict[str, list[Node]] = {}
        self._forced = set(admission.replace)
        self._add(self.graph.values())

    async def converge(self) -> None:
        """Leaves what went wrong in `failures`."""
        decisions = self._admission.plan.decisions
        changing = [node for node in self.graph.values() if decisions[node.key].verb != Verb.KEEP]
        async with AsyncExitStack() as stack:
            for site in dict.fromkeys(
                node.site for node in changing if node.site and self._context.can_reach(node.site)
            ):
                store = {Label.STORE: self._context.selector[Label.STORE]}
                await stack.enter_async_context(self._context.cloud(site).listening(store))
            for node in changing:
                self._journal.say(node.key, "waiting")
            try:
                for key in self.graph:
                    self._task(key)
                if self._tasks:
                    await self._over.wait()
            finally:
                await cancel(self._tasks.values())

    def _add(self, nodes: Iterable[Node]) -> None:
        for node in list(nodes):
            self.graph[node.key] = node
            if node.part_of:
                self._parts.setdefault(node.part_of, []).append(node)

    def _task(self, key: str) -> asyncio.Task[bool]:
        key = self.graph[key].part_of or key
        if key not in self._tasks:
            self._running += 1
            self._tasks[key] = asyncio.create_task(self._see_through(key))
        return self._tasks[key]

    async def _wait_for(self, keys: Iterable[str]) -> None:
        for key, task in [(key, self._task(key)) for key in keys]:
            if not await (task if task.done() else asyncio.shield(task)):
                raise _DeferredError if key in self.deferred else _BlockedError

    async def _see_through(self, key: str) -> bool:
        try:
            while not await self._try_option(key):
                pass
            return True
        except _DeferredError:
            self.deferred.update([key, *(part.key for part in self._parts.get(key, ()))])
            self._journal.say(key, "skipped", "it waits until what it runs on is started", "warning")
        except _BlockedError:
            self._journal.say(key, "skipped", "something that it needs has failed")
        except Exception as error:
            self.failures[key] = error
            if not self._keep_going or isinstance(error, OperationError):
                self._over.set()
        finally:
            self._running -= 1
            if not self._running:
                self._over.set()
        return False

    async def _try_option(self, key: str) -> bool:
        """False when there was no room and the entry has moved to its next fallback."""
        node = self.graph[key]
        await self._wait_for(node.after)
        if not self._context.can_reach(node.site):  # nothing there can be seen, so all of it would pass for missing
            raise _DeferredError
        try:
            await self._with_retries(node, self._advance if node.site else self._act)
        except NoCapacityError as error:
            record = self._context.records.get(key)
            if (record and record.proven) or not self._admission.fall_back(key, error):
                raise
            self._parts.pop(key, None)
            self._add(self._admission.blueprint.options[key][self._admission.choices[key]])
            return False
        return True

    async def _with_retries(self, node: Node, attempt: Callable[[Node], Awaitable[None]]) -> None:
        for tries_left in range(self._retries, -1, -1):
            try:
                await attempt(node)
                return
            except (_BlockedError, OperationError):
                raise
            except Exception as error:
                record = self._context.records.get(node.key)
                # What has been ready may hold somebody's work, so only its user may give it up.
                again = (
                    isinstance(error, UnhealthyError)
                    and tries_left
                    and not (record and (record.proven or record.external))
                )
                level = "warning" if again else "error"
                # One still at rest was not touched: the failure is that of something being added to it.
                if record and record.state not in (RecordState.DELETING, RecordState.READY, RecordState.STOPPED):
                    self._journal.save(record, RecordState.FAILED, describe(error), level)
                else:
                    self._journal.say(node.key, RecordState.FAILED, describe(error), level)
                if not again:
                    raise

    async def _advance(self, node: Node) -> None:
        context = self._context
        spec = keep_ahead(context, node.key, fill(node.spec, context.records))
        record, touched = await self._materialise(node, spec)
        changed = place(record, node)
        if record.ahead and context.consent.from_file:
            record.ahead, changed = [], True
        if record.is_ours and not record.identity:  # it was adopted, or made before identities were kept
            record.identity = await context.identity(record.site)
            changed = changed or bool(record.identity)
        if node.profile is not None:
            changed |= await self._complete_machine(node, record, touched)
        state = RecordState.READY if node.running else RecordState.STOPPED
        if touched or record.state != state:
            record.proven, record.paused = True, record.paused and not node.running
            self._journal.save(record, state, _whereabouts(record) if node.running else "")
        elif changed:
            self._journal.save(record)

    async def _materialise(self, node: Node, spec: dict[str, Any]) -> tuple[Record, bool]:
        """The node's record once the cloud has it as wanted, and whether that took any change."""
        context = self._context
        record = context.records.get(node.key)
        observed = await self._as_seen(node, spec, record) if record else None
        decision = self._decide(node, spec, observed)
        if record and decision.verb in (Verb.REPLACE, Verb.CREATE):
            # Its dependents go first, unless it is gone already and they have outlived it.
            bound = bound_to(context, node.key)
            lost = bound if decision.verb == Verb.REPLACE else [r for r in bound if r.part_of == node.key]
            left = await self._remover.remove([record, *lost], decision.reason)
            if left:
                raise PermanentError("; ".join(f"cannot delete {key}: {why}" for key, why in left.items()))
            record = observed = None
        if node.external and (record is None or record.external):
            used = await self._use_external(node, spec, record)
            if used:
                return used
            record = None
        if record is None:
            record = context.new_record(node, spec)
            record.profile = fill(node.profile, context.records)
            record.resolved = await self._admission.resolved(node, spec)
            if node.part_of and context.records[node.part_of].adopted and not context.records[node.part_of].facts:
                record.creates = 1  # a link without labels is not adopted with its machine, so look before making it
        elif decision.verb == Verb.KEEP and observed:
            before = record.outputs
            making.note(record, observed)
            await making.label_retained(context, node, record, observed)
            return record, record.outputs != before
        else:
            self._journal.save(
                record, RecordState.PENDING if record.id else None, f"{decision.verb} {decision.reason}".strip()
            )
            await self._journal.commit()
        if record.id is None:
            observed = await making.create(context, record)
        if decision.verb == Verb.UPDATE and observed:
            resolved = await self._admission.resolved(node, spec)
            changes = {"spec": spec, "resolved": resolved, "changed": decision.changed}
            observed = await making.change(context, record, observed, node.running, **changes)
            record.spec, record.resolved = spec, resolved
        if decision.verb == Verb.START and observed and observed.phase == Phase.READY:
            observed = await making.change(context, record, observed, True)
        observed = await making.settle(context, record, observed, node.running, node.timeout)
        await making.label_retained(context, node, record, observed)
        return record, True

    async def _as_seen(self, node: Node, spec: dict[str, Any], record: Record) -> Observed | None:
        sighting = self._admission.seen.pop(record.token, None)
        is_stale = sighting is None and bool(self._context.maker_of(record.site))  # its site was not up at admission
        if node.profile and record.adopted and not record.resolved:
            # It was found by its labels, and its provider tells how to log in by what its `check` has returned.
            with suppress(ProviderError):
                record.resolved, is_stale = await self._admission.resolved(node, spec), True
        if is_stale:
            sighting = (await survey(self._context, [record])).get(record.token)
        return sighting.found if sighting else None

    def _decide(self, node: Node, spec: dict[str, Any], observed: Observed | None) -> Decision:
        record = self._context.records.get(node.key)
        if node.key in self._forced and record:
            self._forced.remove(node.key)
            return Decision(Verb.REPLACE, "replacing it, as asked")
        decision = decide(self._context, node, spec, (), observed)
        if record and decision.verb == Verb.REPLACE and not decision.broken:
            at_risk = [record, *bound_to(self._context, node.key)]
            unasked = [each.key.partition(".")[2] for each in at_risk if self._context.objection(each)]
            if unasked:
                # A value that it refers to has changed since the plan was made.
                message = f"it is out of date ({decision.reason}); run `encamp up --replace {unasked[0]}`"
                self._journal.say(node.key, "stale", message, "warning")
                return decide(self._context, node, record.spec, (), observed)
        return decision

    async def _use_external(
        self, node: Node, spec: dict[str, Any], record: Record | None
    ) -> tuple[Record, bool] | None:
        found = self._admission.externals.pop(node.key, None) or await self._admission.find_external(node, spec)
        if found is None:
            return None
        record = record or self._context.new_record(node, spec)
        before = (record.id, record.outputs)
        record.external, record.id, record.name, record.spec = (True, found.id, spec.get("name", found.id), spec)
        making.note(record, found)
        self._journal.save(record)
        return record, before != (record.id, record.outputs)

    async def _complete_machine(self, node: Node, record: Record, touched: bool) -> bool:
        """Attaches its parts and waits for a login. True if what we know of it has changed."""
        context = self._context
        parts = self._parts.get(node.key, [])
        await self._attach(parts)
        before = (record.profile, record.facts)
        way_in = _way_in(record)
        record.profile = fill(node.profile, context.records)
        if node.running or not record.facts:
            record.facts = facts_of(record, [context.records[part.key] for part in parts])
        unproven = touched or record.state != RecordState.READY or way_in != _way_in(record)
        if node.running and unproven and profile_of(record)["ready"] != "none":
            self._journal.save(record, RecordState.PENDING, "waiting for login")
            await wait_for_login(context, record, self._probe, node.timeout)
        return before != (record.profile, record.facts)

    async def _attach(self, parts: list[Node]) -> None:
        async def attach(part: Node) -> None:
            await self._wait_for(key for key in part.after if key != part.part_of and key not in tasks)
            await asyncio.gather(*(asyncio.shield(tasks[key]) for key in part.after if key in tasks))
            try:
                await self._with_retries(part, self._advance)
            except UnhealthyError as error:  # it has had its retries, and the machine is not to blame
                raise PermanentError(f"{part.key}: {error}") from error

        tasks = {part.key: asyncio.create_task(attach(part)) for part in parts}
        if tasks:
            await together(tasks.values())

    async def _act(self, node: Node) -> None:
        await acting.perform(self._context, node, forced=node.key in self._forced)


def _way_in(record: Record) -> list[Any]:
    settings = [record.profile["ssh"], record.profile["ready"]] if record.profile else []
    return [*map(record.facts.get, ("address", "port", "user")), *settings]


def _whereabouts(record: Record) -> str:
    facts = record.facts
    if not facts.get("address"):
        return ""
    user = f"{facts['user']}@" if facts.get("user") else ""
    return f"{user}{facts['address']}" + ("" if facts["port"] == 22 else f":{facts['port']}")
