"""Everything that happens before the first create: survey, plan, names and room (rule 1)."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

from encamp.engine import adopting
from encamp.engine.adopting import Graph
from encamp.engine.context import Context, fill_known
from encamp.engine.guard import Standing
from encamp.engine.lookups import SiteLookups
from encamp.engine.pacing import Deadline, together
from encamp.engine.plan import Decision, Plan, Verb, make_plan
from encamp.engine.sighting import Sighting, survey_all
from encamp.engine.sweeping import Found, merged, permitted
from encamp.errors import InputError, NoCapacityError, Problem, SettingError
from encamp.provider import Observed, Request
from encamp.records import Node, name_of, place_of
from encamp.spec.blueprint import Blueprint
from encamp.text import label_value, span

_CHECK_SECONDS = 3600.0  # a check may download an image; its single calls have their own deadlines
_CAPACITY_PACE = (2.0, 30.0)


class Admission:
    """Decides whether a blueprint can be brought about, and holds what it learns for the reconciler."""

    def __init__(
        self,
        context: Context,
        blueprint: Blueprint,
        choices: Mapping[str, int],
        replace: Collection[str] = (),
        *,
        last_ready: Callable[[], Graph] = dict,
        dry_run: bool = False,
    ) -> None:
        """`last_ready` compiles the file as it was when the environment was last ready. It is seldom needed."""
        context.consent = dataclasses.replace(context.consent, named=frozenset(replace))
        self.last_ready = functools.cache(last_ready)
        self.unrecorded: list[tuple[str, Found]] = []  # alive, and neither recorded nor adopted; each with its site
        self.blueprint = blueprint
        self.choices = dict(choices)  # which fallback each entry is on
        self.replace = set(replace)
        self.seen: dict[str, Sighting] = {}
        self.plan = Plan({})
        self.externals: dict[str, Observed] = {}
        self.warnings: set[Problem] = set()  # the providers'
        self._context, self._dry_run = context, dry_run
        self._checked: dict[tuple[str | None, str], Request] = {}  # by site and key
        self._short: dict[str, NoCapacityError] = {}
        self._placed: dict[str, Mapping[str, Any]] = {}
        self._lookups: dict[str | None, SiteLookups] = {}

    async def admit(self) -> None:
        """Raises InputError for what cannot work, and NoCapacityError for what does not fit."""
        await self._look()
        first_choices = dict(self.choices)
        deadline = Deadline(self.blueprint.header.capacity_wait, _CAPACITY_PACE)
        while True:
            shortage = await self._fit()
            if shortage is None:
                return
            if shortage.never or self._dry_run or deadline.left <= 0:
                raise shortage
            self._context.journal.say("", "waiting", f"for room, up to {span(deadline.left)}: {shortage}", "info")
            await asyncio.sleep(deadline.pause("") if deadline.left > 0 else 0)
            await self.aclose()
            self.choices, self._checked = dict(first_choices), {}

    async def _look(self) -> None:
        """Surveys the records, and squares them with the cloud."""
        context, blueprint = self._context, self.blueprint
        await adopting.follow_new_sites(context, blueprint)
        wanted = [record for record in context.records.values() if record.key in blueprint.options]
        at_stake = [each for each in wanted if each.is_free_to_take or each.key in self.replace]
        await adopting.find_other_users(context, at_stake)
        await adopting.adopt_retained(context, blueprint)
        listings: dict[str, list[Found]] = {}

        async def survey() -> None:
            self.seen = await survey_all(context, patient=not self._dry_run)

        async def list_own() -> None:
            listings.update(await adopting.list_own(context, blueprint))

        await together([survey(), list_own()])  # side by side, so that they share their listings
        nodes = blueprint.graph(self.choices).values() if listings else ()
        if any(adopting.is_vacant(context, node, self.seen) for node in nodes):
            # Something is about to be made. If a short listing has hidden one without a record, that would be its twin.
            for site, again in (await adopting.list_own(context, blueprint)).items():
                listings[site] = merged(listings.get(site, []), again)
        candidates = adopting.unrecorded(context, listings, Standing.HEIR) + adopting.unrecorded(context, listings)
        adopting.adopt_unrecorded(context, blueprint, self.choices, candidates, self.seen)
        self.unrecorded = adopting.unrecorded(context, listings)
        if context.records:
            adopting.follow_new_keys(context, blueprint.graph(self.choices), self.last_ready)

    async def _fit(self) -> NoCapacityError | None:
        """Takes fallbacks until everything fits, or else returns why it does not."""
        passing: dict[str, NoCapacityError] = {}  # shortages that waiting could end, by entry
        while short := await self._check_all():
            passing.update((key, error) for key, error in short.items() if not error.never)
            movable = [key for key in reversed(short) if self._has_fallback(key)]
            if not movable:
                reasons = [passing.get(key, error) for key, error in short.items()]
                return next((reason for reason in reasons if reason.never), reasons[0])
            for key in movable[: await self._fewest_to_move(movable)]:
                self.fall_back(key, short[key])
        return None

    async def _fewest_to_move(self, movable: list[str]) -> int:
        """How many must take their next fallback for the rest to keep their choice. Found by halving."""
        choices, low, high = self.choices, 1, len(movable)
        while low < high:
            middle = (low + high) // 2
            self.choices = choices | {key: choices.get(key, 0) + 1 for key in movable[:middle]}
            enough = (await self._check_all()).keys().isdisjoint(movable[middle:])
            low, high = (low, middle) if enough else (middle + 1, high)
        self.choices = choices
        return low

    async def aclose(self) -> None:
        while self._lookups:
            await self._lookups.popitem()[1].aclose()

    def fall_back(self, key: str, why: object) -> bool:
        """Moves an entry to its next fallback, if it has one."""
        if not self._has_fallback(key):
            return False
        for node in self.blueprint.options[key][self.choices.get(key, 0)]:
            if key in (node.key, node.part_of):
                self._placed.pop(node.key, None)
        choice = self.choices[key] = self.choices.get(key, 0) + 1
        self._context.journal.say(key, "waiting", f"taking fallback {choice}: {why}", "warning")
        return True

    def _has_fallback(self, key: str) -> bool:
        return self.choices.get(key, 0) + 1 < len(self.blueprint.options.get(key, ()))

    async def resolved(self, node: Node, spec: Mapping[str, Any]) -> dict[str, Any]:
        """What a create needs beside its spec."""
        return {**(await self._check(node, spec)).resolved, **self._placed.get(node.key, {})}

    async def find_external(self, node: Node, spec: Mapping[str, Any]) -> Observed | None:
        request = self._request(node, spec)
        found = await self._context.cloud(node.site).call(lambda: self._context.kind(node).find(request))
        if found is None and node.external is True:
            message = f"there is no {node.kind} {spec.get('name')!r} to use; check its name, or drop `external`"
            raise SettingError("external", message)
        return found

    def _request(self, node: Node, spec: Mapping[str, Any]) -> Request:
        stands = node.key in self._context.records and not self._is_new(node)
        return Request(node.key, node.kind, "", "", {}, spec, running=node.running, notes={} if stands else node.notes)

    def _lookups_for(self, site: str | None) -> SiteLookups:
        if site not in self._lookups:
            self._lookups[site] = SiteLookups(
                self._context, site or "", lambda: self.plan.graph, self.warnings.add, dry_run=self._dry_run
            )
        return self._lookups[site]

    async def _check(self, node: Node, spec: Mapping[str, Any]) -> Request:
        """Asks again only if the spec has changed, as it does when references are filled in."""
        checked = self._checked.get((node.site, node.key))
        if checked is None or checked.spec != spec:
            request, lookups = self._request(node, spec), self._lookups_for(node.site)
            cloud, kind = self._context.cloud(node.site), self._context.kind(node)
            resolved = await cloud.call(
                lambda: kind.check(request, lookups), timeout=_CHECK_SECONDS, progress=lookups.progress
            )
            checked = self._checked[node.site, node.key] = dataclasses.replace(request, resolved=resolved)
        return checked

    async def _check_all(self) -> dict[str, NoCapacityError]:
        """Plans for the present choices. Returns the entries that have no room, with why."""
        self._short, self._placed = {}, {}
        self.plan = plan = make_plan(self._context, self.blueprint.graph(self.choices), self.seen, self.replace)
        problems = [] if self._dry_run else self.refusals()
        if not problems:
            nodes = (node for node in plan.graph.values() if node.site and self._context.can_reach(node.site))
            wanted = [node for node in nodes if node.external or self._is_changed(node)]
            problems = await self._check_nodes(wanted)
        if problems:
            raise InputError(dataclasses.replace(p, message=self._context.journal.hide(p.message)) for p in problems)
        by_site: dict[str | None, list[Request]] = {}
        for node in filter(self._is_new, plan.graph.values()):
            request = self._checked.get((node.site, node.key))
            if request and not self._short:
                # The id of what it replaces, which goes first and so leaves its room.
                record = self._context.records.get(node.key)
                replaced = record.id if record and place_of(record.site) == place_of(node.site) else None
                by_site.setdefault(node.site, []).append(dataclasses.replace(request, id=replaced))
        await together(self._make_room(site, requests) for site, requests in by_site.items())
        return {key: self._short[key] for key in plan.graph if key in self._short}

    def _is_new(self, node: Node) -> bool:
        return self.plan.renews(node.key)

    def _is_changed(self, node: Node) -> bool:
        return self._is_new(node) or self.plan.decisions[node.key].verb == Verb.UPDATE

    async def _check_nodes(self, nodes: list[Node]) -> list[Problem]:
        """One problem for each faulty line, which a whole group or several entries may share."""
        problems: dict[object, Problem] = {}
        for node, error in zip(nodes, await together(map(self._check_node, nodes)), strict=True):
            if error:
                problem = node.origin.problem(str(error), error.setting)
                problems.setdefault((problem.file, problem.line, str(error)), problem)
        return list(problems.values())

    async def _check_node(self, node: Node) -> SettingError | None:
        spec, pending = fill_known(node.spec, self._context.records, self.plan.unknown)
        record = self._context.records.get(node.key)
        try:
            if node.external is True or (node.external and (record is None or record.external)):
                if pending and node.external is True:
                    return None
                found = await self.find_external(node, spec)
                if found:
                    self.externals[node.key] = found
                    if record is None:
                        self.plan.decisions[node.key] = Decision(Verb.USE)
                    return None
                self.plan.decisions[node.key] = Decision(Verb.CREATE)
            if self._is_changed(node):
                await self._check(node, spec)
        except SettingError as error:
            return error
        except NoCapacityError as error:
            self._note_shortage(node.site, [node.key], error)
        return None

    async def _make_room(self, site: str | None, requests: list[Request]) -> None:
        cloud, lookups = self._context.cloud(site), self._lookups_for(site)
        try:
            self._placed.update(
                await cloud.call(lambda: cloud.provider.admit(requests, lookups), progress=lookups.progress)
            )
        except NoCapacityError as error:
            keys = [request.key for request in requests]
            named = set(error.keys)
            self._note_shortage(site, [key for key in keys if key in named] or keys, error)

    def _note_shortage(self, site: str | None, keys: list[str], error: NoCapacityError) -> None:
        shortage = NoCapacityError(f"no room on {name_of(site)}: {error}", never=error.never, keys=keys)
        for key in keys:
            # A part moves with its machine, unless that is there to stay.
            owner = self.plan.graph[self.plan.graph[key].part_of or key]
            self._short[owner.key if self._is_new(owner) else key] = shortage

    def needs_consent(self, key: str, decision: Decision) -> bool:
        """Whether the guard would refuse this step of the plan."""
        record = self._context.records.get(key)
        if record is None or decision.verb != Verb.REPLACE or self._context.objection(record) is None:
            return False
        # Whoever agrees to lose a machine agrees for its parts, so one refusal is enough.
        machine = self.plan.decisions.get(record.part_of or "")
        return not (machine and self.needs_consent(record.part_of or "", machine))

    def refusals(self) -> list[Problem]:
        """Why the plan may not be carried out (rule 14), each with the command that gives consent."""
        decisions = self.plan.decisions.items()
        problems = [self._refuse_replacement(key, each) for key, each in decisions if self.needs_consent(key, each)]
        for key, node in self.plan.graph.items():
            record = self._context.records.get(key)
            user = self._context.used_by.get(record.token) if record else None
            if user:
                command = f"encamp down --id {user} --provider {name_of(node.site)}"
                message = f"{user}, an environment of this name from another state, is using it; `{command}` ends that"
                problems.append(node.origin.problem(message))
        if self._context.consent.from_file:
            for site, found in self.unrecorded:
                if self._context.cloud(site).holds_data(found.kind) and not permitted([found], self._context.consent):
                    problems.append(Problem(self.describe_unrecorded(found)))
        return problems

    def describe_unrecorded(self, found: Found) -> str:
        down = f"`encamp down -e {self._context.environment.name}` removes it with the rest"
        if found.key in map(label_value, self.plan.graph):
            advice = f"`encamp up --replace {found.key}` removes it and the recorded one, and {down}"
        else:
            advice = f"Once the file or `encamp scale` asks for it, it is adopted; {down}"
        cause = "belongs to this environment, but this state has no record of it, as if it were a copy or a backup"
        return f"{found.key} ({found.observed.id}) {cause}. {advice}"

    def _refuse_replacement(self, key: str, decision: Decision) -> Problem:
        node = self.plan.graph[key]
        name = key.partition(".")[2]
        if decision.broken or node.part_of:
            # No more than this one: the rest of its group may be sound.
            subject = node.part_of or key
            to_name = subject.partition(".")[2] if subject.startswith(node.origin.entry) else subject
        else:
            to_name = node.origin.entry.partition(".")[2] if key.startswith(node.origin.entry) else key
        first = "mend it in the cloud" if decision.broken else "undo the change"
        message = f"{name} must be replaced ({decision.reason}), which loses what it holds; "
        return node.origin.problem(
            f"{message}{first}, or run `encamp up --replace {to_name}`", min(decision.changed, default="")
        )
