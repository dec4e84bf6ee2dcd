"""Works out what is wanted of an environment, from its file or its stored copy, and brings that about."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from encamp.clusters import ranges, resizing
from encamp.engine import acting, lifecycle
from encamp.engine.admission import Admission
from encamp.engine.adopting import every_node
from encamp.engine.context import Context
from encamp.engine.guard import Consent
from encamp.engine.plan import Verb
from encamp.engine.steering import Steering
from encamp.errors import EncampError, InputError, NoCapacityError, OperationError, ProviderError
from encamp.evidence import gathering
from encamp.faults import partitions
from encamp.leases.lease import Lease
from encamp.pool.hypervisors import heal
from encamp.pool.model import SCHEDULED, Booking
from encamp.records import BookedEntry, Node, name_of, profile_of
from encamp.service import plan_checks, sharing
from encamp.service.access import Access
from encamp.service.logins import LoginChecker, require_winrm
from encamp.service.overrides import Overrides
from encamp.service.report import PlannedChange, PlanReport
from encamp.service.workspace import Workspace
from encamp.spec.blueprint import Blueprint, compile_manifest
from encamp.spec.guests import steps_in
from encamp.spec.manifest import Manifest, Source
from encamp.spec.tree import free_data
from encamp.text import listed, suggest
from encamp.times import local


class Desired:
    """A manifest with the overrides on top. Nothing is stored until `apply` has been admitted."""

    def __init__(self, context: Context, manifest: Manifest, overrides: Overrides) -> None:
        self.overrides = overrides
        self._context, self._manifest = context, manifest
        self.lease = Lease(context)
        self._bookings = self.lease.bookings()
        environment = context.environment
        environment.secrets = sorted({*environment.secrets, *manifest.secrets})
        context.journal.hide.add(environment.secrets)
        if not environment.private_key:
            from encamp.ssh import keys  # slow to import

            environment.private_key, environment.public_key = keys.generate()
        self.blueprint = self.compile()

    @classmethod
    def from_file(cls, context: Context, source: Source, variables: Mapping[str, Any], *, reset: bool) -> Desired:
        environment = context.environment
        overrides = Overrides({} if reset else environment.overrides)
        if reset:
            environment.pins, environment.partitions = {}, []
            if "ttl " in environment.overrides:
                environment.expires = environment.ttl = environment.lease = None
        in_file = free_data(source.variables)
        manifest = source.manifest(variables, overrides.variables(in_file))
        for name, value in variables.items():
            overrides.set("var", name, value, in_file.get(name))
        if environment.manifest and any(key.startswith("clusters.") for key in context.records):
            # A newer Encamp's built-in template would change a cluster that stands.
            files = context.journal.store.files(environment.id)
            manifest.bundle.earlier = Manifest.restored(environment.manifest, files).bundle
        context.from_checkout = True
        return cls(context, manifest, overrides)

    @classmethod
    def from_store(cls, context: Context) -> Desired:
        environment = context.environment
        if not environment.manifest:  # a first `up`, or a `down --purge` of what was retained, was cut short
            raise InputError(f"{environment.name} has no stored file; run `encamp up` or `encamp down`")
        manifest = Manifest.restored(environment.manifest, context.journal.store.files(environment.id))
        return cls(context, manifest, Overrides(environment.overrides))

    def compile(self) -> Blueprint:
        scaled = functools.partial(self.overrides.get, "scale")
        catalog = self._context.clouds.catalog
        stopped, booked = self.overrides.names("stop"), {each.ask.key: each.hosts for each in self._bookings}
        self.blueprint = compile_manifest(self._manifest, catalog, self._public_key, scaled, stopped, booked)
        return self.blueprint

    def _public_key(self, private: str | None, rsa: bool) -> str:
        environment = self._context.environment
        if private is None:
            if rsa and not environment.rsa_keys:
                from encamp.ssh import keys

                environment.rsa_keys = list(keys.generate(rsa=True))
            return environment.rsa_keys[1] if rsa else environment.public_key
        if private not in self._manifest.keys:
            from encamp.ssh import keys

            self._manifest.keys[private] = keys.public_half(private)
        return self._manifest.keys[private]

    def set_expiry(self, ttl: float | None, default_ttl: float | None) -> None:
        """Sets the end. Repeating `up` does not move it, unless the ttl has changed or the end has passed."""
        environment, now = self._context.environment, self._context.clock()
        in_file, had_lease = self.blueprint.header.ttl, environment.lease is not None
        if self.lease.follow(self.blueprint):
            self.overrides.drop("ttl", "")
        chosen = self.overrides.get("ttl", "", in_file)
        expired = environment.expires is not None and environment.expires <= now
        is_unset = not (environment.manifest and environment.expires)  # also after a reset
        ttl = ttl or (chosen.get("ttl") if chosen and expired else None)
        if ttl:
            starts = environment.starts if environment.lease else None
            environment.expires = max(now, starts or 0) + ttl
            self.overrides.set("ttl", "", {"by": "--ttl", "ttl": ttl, "expires": environment.expires}, in_file)
        elif not environment.lease and (had_lease or expired or in_file != environment.ttl or is_unset):
            lifetime = in_file or default_ttl
            environment.expires = now + lifetime if lifetime else None
            self.overrides.drop("ttl", "")
        environment.ttl = in_file
        self.lease.require(self.blueprint)

    def keep_on_failure(self) -> None:
        self.blueprint.header = self.blueprint.header.model_copy(update={"on_failure": "keep"})

    @property
    def steps(self) -> list[Node]:
        return steps_in(self.blueprint.options)

    def steps_to_skip(self) -> frozenset[str]:
        """The keys of all steps. Raises InputError if something else needs one that has never run."""
        keys, records = frozenset(step.key for step in self.steps), self._context.records
        unrun = {key for key in keys if not (key in records and records[key].proven)}
        for node in every_node(self.blueprint):
            for key in sorted(unrun.intersection(node.after) if node.key not in keys else ()):
                raise InputError(node.origin.problem(f"it needs {key}, so that cannot be left for later"))
        return keys

    async def refuse_changes_but_for_steps(self) -> None:
        """Raises InputError if applying this would do more than run steps."""
        plan = (await self._rehearse(())).plan
        for key, decision in plan.decisions.items():
            is_action = key in plan.graph and plan.graph[key].site is None
            if not is_action and decision.verb not in (Verb.KEEP, Verb.FINISH):
                why = f" ({decision.reason})" if decision.reason else ""
                raise InputError(f"`up` would {decision.verb} {key}{why}; run `encamp up --no-configure` first")

    async def apply_without_steps(self) -> None:
        """Starts what has been rebooted or restored, and waits for the logins. A failure removes nothing."""
        self._context.steering = Steering(skipped=frozenset(step.key for step in self.steps))
        self.keep_on_failure()
        await self.apply()

    def _admission(self, replace: Iterable[str], *, dry_run: bool) -> Admission:
        environment = self._context.environment
        environment.sites.update((key, site.stored()) for key, site in self.blueprint.sites.items())
        doomed = [key for name in replace for key in self._keys_named(name)]
        if doomed:
            environment.pins = {}  # whoever asks for a new machine expects today's image
        choices = self.overrides.choices(self.blueprint)
        return Admission(self._context, self.blueprint, choices, doomed, last_ready=self._last_ready, dry_run=dry_run)

    def _last_ready(self) -> dict[str, Node]:
        """The nodes of the file as it was when the environment was last ready, compiled by today's providers."""
        environment = self._context.environment
        if environment.last_ready is None:
            return {}
        try:
            files = self._context.journal.store.files(environment.id)
            manifest = Manifest.restored(environment.last_ready["manifest"], files)
            earlier = Desired(self._context, manifest, Overrides(environment.last_ready["overrides"]))
        except InputError:
            return {}
        return earlier.blueprint.graph(earlier.overrides.choices(earlier.blueprint))

    def _keys_named(self, name: str) -> list[str]:
        """Returns the keys that `--replace` means by a resource's name or key, by a group, or by `all`."""
        names: dict[str, set[str]] = {}
        for key, options in self.blueprint.options.items():
            for node in options[0]:
                if node.key == key:
                    groups = ["all", *node.profile["groups"]] if node.profile else []
                    names[key] = {key, key.partition(".")[2], *groups}
        found = [key for key, known in names.items() if name in known]
        if not found:
            known = {each for each in set().union(*names.values()) if each not in names}
            raise InputError(f"--replace {name}: there is no such resource; {suggest(name, known)}")
        if len({key.partition(".")[0] for key in found}) > 1:
            raise InputError(f"--replace {name}: that could be {' or '.join(found[:3])}; give the one you mean")
        return found

    async def _admit(self, admission: Admission) -> None:
        hide = self._context.journal.hide
        try:
            await admission.admit()
            require_winrm(admission.plan)
        except NoCapacityError as error:
            advice = "It can never fit: ask for less, or add a `fallback`" if error.never else "Try again later"
            raise NoCapacityError(hide(f"{error}\nNothing was changed. {advice}."), never=error.never) from error
        except ProviderError as error:
            raise OperationError(
                hide(f"{error}\nNothing was changed. `encamp doctor` checks the providers.")
            ) from error

    async def plan(self, replace: Iterable[str] = ()) -> PlanReport:
        await self._follow_clusters()
        if self._context.environment.starts is not None:
            self._recompile(self.lease.book(self.lease.with_held(self.blueprint.asks), dry_run=True))
        admission = await self._rehearse(replace)
        context, hide, plan = self._context, self._context.journal.hide, admission.plan
        changes = [
            PlannedChange(
                key=each.ask.key,
                kind="booking",
                provider=each.ask.provider,
                action="book",
                reason=f"{listed(each.hosts.values())} from {local(each.start)} to {local(each.end)}",
            )
            for each in self._bookings
            if each not in self.lease.bookings()
        ]
        for key, decision in plan.decisions.items():
            if decision.verb != Verb.KEEP:
                subject = plan.graph.get(key) or context.records[key]
                provider, reason = name_of(subject.site) or None, hide(decision.reason)
                changes.append(
                    PlannedChange(
                        key=key, kind=subject.kind, provider=provider, action=decision.verb.value, reason=reason
                    )
                )
        self.overrides.remember(self.blueprint, admission.choices)
        warnings = [*map(str, self.blueprint.warnings), *sorted(map(str, admission.warnings))]
        warnings += await plan_checks.check_playbooks(context, plan, self._manifest)
        await plan_checks.check_images(context, plan, self._manifest)
        return PlanReport(
            name=context.environment.name,
            changes=changes,
            unchanged=sum(decision.verb == Verb.KEEP for decision in plan.decisions.values()),
            overrides=hide(self.overrides.described()),
            needs_replace=[key for key, decision in plan.decisions.items() if admission.needs_consent(key, decision)],
            warnings=hide(warnings),
        )

    async def _rehearse(self, replace: Iterable[str]) -> Admission:
        """Runs admission without holding or changing anything."""
        async with aclosing(self._admission(replace, dry_run=True)) as admission:
            try:
                await self._admit(admission)
            except NoCapacityError as error:
                if error.never or not self.lease.is_ahead:  # what is full today says nothing of its start
                    raise
        return admission

    async def _follow_clusters(self) -> None:
        resizing.refuse_changes(self._context, self.blueprint)
        ranges.refuse_clashes(self._context, self.blueprint)
        if await resizing.follow_file(self._context, self.blueprint, self.overrides):
            self._recompile(self._bookings)

    def _recompile(self, bookings: list[Booking]) -> None:
        """Compiles again with these bookings. The header stays, since a command may have changed it."""
        header, self._bookings = self.blueprint.header, bookings
        self.compile().header = header

    async def apply(self, replace: Sequence[str] = ()) -> None:
        """Makes the world match. A lease is booked first, and one that lies ahead is only booked."""
        environment = self._context.environment
        await self._follow_clusters()
        for warning in self.blueprint.warnings:
            self._context.journal.say("", "warning", str(warning), "warning")
        await (self._bring_up(replace) if environment.starts is None else self._apply_lease(replace))
        context = self._context
        done = (each for each in context.records.values() if each.key not in context.steering.skipped)
        if context.graph and any(acting.has_seen_old_addresses(context, each) for each in done):
            # A machine has come back at another address, after a step that does not wait for it was found done.
            context.steering = dataclasses.replace(context.steering, asked_for=frozenset())
            await self._bring_up(())

    async def _apply_lease(self, replace: Sequence[str]) -> None:
        environment = self._context.environment
        is_new, asks = environment.status == "new", self.blueprint.asks
        await self._book(replace)
        if self.lease.is_ahead:
            return
        try:
            self.lease.begin()
            while not await self._bring_up(replace):
                replace = ()
                self._recompile(self.lease.bookings())
        except EncampError:
            if is_new and environment.status == SCHEDULED:  # refused at the last moment, so it holds nothing
                self._context.consent = Consent(everything=True)
                await lifecycle.take_down(self._context)
            raise
        if self.lease.with_held(asks) != list(asks.values()):
            self.lease.book(list(asks.values()))

    async def _book(self, replace: Sequence[str]) -> None:
        """Stores what is wanted and books its hosts, once everything else has been found sound."""
        context, environment = self._context, self._context.environment
        problems = (await self._rehearse(replace)).refusals()
        if problems:
            raise InputError(problems)
        asked = {ask.provider for ask in self.blueprint.asks.values()}
        for site in self.blueprint.sites.values():
            cloud = context.clouds.at(site)
            if site.name in asked and "booking" in cloud.kinds:
                for said in await heal(context.journal.store, cloud, site.name, context.clock()):
                    context.journal.say("", "warning", said, "warning")
        environment.overrides = self.overrides.stored()
        if not self.lease.has_begun:
            environment.status = SCHEDULED
        environment.booked = self._booked_machines()
        self.store_manifest()
        self._recompile(self.lease.book(self.lease.with_held(self.blueprint.asks)))
        context.take_over()
        if self.lease.is_ahead:
            context.journal.save_environment(SCHEDULED, f"from {local(environment.starts or 0)}")

    def _booked_machines(self) -> dict[str, BookedEntry]:
        return {
            node.origin.entry: {
                "groups": node.profile["groups"],
                "numbered": node.key != node.origin.entry,
                "provider": name_of(node.site),
            }
            for options in self.blueprint.options.values()
            for node in options[0]
            if node.profile and node.origin.entry in self.blueprint.asks
        }

    async def _bring_up(self, replace: Sequence[str]) -> bool:
        """Admits and reconciles. Returns False if a booked host has failed, and the rest is to be planned again."""
        context, journal, environment = self._context, self._context.journal, self._context.environment
        async with aclosing(self._admission(replace, dry_run=False)) as admission:
            await self._admit(admission)
            for warning in sorted(map(str, admission.warnings)):
                journal.say("", "warning", warning, "warning")

            def remember() -> None:
                self.overrides.remember(self.blueprint, admission.choices)
                environment.overrides = self.overrides.stored()
                journal.save_environment()

            remember()
            self.store_manifest()
            context.take_over()
            graph, decisions = admission.plan.graph, admission.plan.decisions
            logins = LoginChecker(Access(context.records, Workspace(journal.store.home, environment)))
            new = [node for key, node in graph.items() if node.profile and decisions[key].verb != Verb.KEEP]
            if any(profile_of(node)["ready"] != "none" for node in new):
                logins.loading  # noqa: B018 (starts it)
            for notice in {context.cloud(node.site).provider.notice for node in new if node.key not in context.records}:
                if notice:
                    journal.say("", "notice", notice, "warning")
            keep_evidence = functools.partial(gathering.keep, context)
            can_spare = functools.partial(self.lease.can_spare, self._bookings)
            try:
                is_done = await lifecycle.bring_up(context, admission, logins.probe, keep_evidence, remember, can_spare)
            except OperationError:
                await sharing.follow(context)  # a machine may have started, with a revoked key on it
                raise
            await sharing.follow(context)
            await partitions.follow(context)
            return is_done

    def store_manifest(self) -> None:
        """Stores the file with all it names, and keeps only the files that an abort or a step may still need."""
        environment, bundle = self._context.environment, self._manifest.bundle
        environment.manifest, environment.groups = self._manifest.stored(), list(self.blueprint.counts)
        last_file = environment.last_ready["manifest"] if environment.last_ready else {}
        earlier = last_file.get("bundle", {}).get("digests", {})
        actions = (record for record in self._context.records.values() if record.site is None)
        listings = (part.get("files", {}) for record in actions for part in (record.spec, record.resolved))
        in_use = (stored for listing in listings for stored, _ in listing.values())
        self._context.journal.save_files(bundle.contents, keep={*bundle.digests.values(), *earlier.values(), *in_use})
