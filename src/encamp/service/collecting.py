"""`gc` and `down --id`: removing what has expired, been orphaned, or lost its state (rule 5)."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Sequence
from functools import cached_property

from encamp.engine import lifecycle, sweeping
from encamp.engine.cloud import Cloud
from encamp.engine.pacing import give_way, together
from encamp.engine.sweeping import Found
from encamp.errors import EncampError, InputError, OperationError, ProviderError
from encamp.model import Event, Label
from encamp.records import EnvironmentRecord, Site, place_of
from encamp.service.providers import Directory
from encamp.service.report import Collection, Garbage
from encamp.service.runtime import Runtime
from encamp.text import Redactor, span

GRACE_SECONDS = 3600.0
_SECONDS_TO_REMEMBER = 7 * 86400


class Collector:
    def __init__(self, runtime: Runtime, directory: Directory) -> None:
        self._runtime, self._directory = runtime, directory

    @cached_property
    def _hide(self) -> Redactor:
        stored = (secret for each in self._runtime.store.environments() for secret in each.secrets)
        return Redactor([*self._directory.secrets, *stored])

    async def erase(self, environment_id: str, provider: str, *, purge: bool) -> list[str]:
        gone: list[str] = []

        def on_gone(found: Found) -> None:
            gone.append(found.key)
            self._announce(found)

        try:
            for site in self._distinct(self._directory.sites(provider)):
                await sweeping.erase(self._runtime.clouds.at(site), {Label.ID: environment_id}, on_gone, retained=purge)
        except InputError:
            raise
        except EncampError as error:
            again = f"encamp down --id {environment_id} --provider {provider}"
            raise OperationError(
                self._hide(f"{error}\nSome may be left. Mend the cause, then run `{again}`.")
            ) from error
        return gone

    async def collect(self, provider: str | None, grace: float, *, remove: bool) -> Collection:
        errors: dict[str, str] = {}
        sites = self._directory.sites(provider) if provider else self._known_sites(errors)
        sites = self._distinct(sites)
        places = {self._place(site) for site in sites}
        stored = [
            each
            for each in self._runtime.store.environments()
            if not provider or places & {place_of(site) for site in each.sites}
        ]
        garbage = [each for each in await together(self._collect_own(each, remove) for each in stored) if each]
        for site in sites:
            try:
                garbage += await self.collect_at(site, grace, remove)
            except ProviderError as error:
                errors[site.name] = self._hide(str(error))
        return Collection(garbage=garbage, providers=sorted({site.name for site in sites}), errors=errors)

    def _known_sites(self, errors: dict[str, str]) -> list[Site]:
        sites = list(self._directory.stored)
        for name in (*self._directory.declared, "local"):
            try:
                sites += self._directory.sites(name)
            except InputError as error:
                errors[name] = self._hide(str(error))
        return sites

    def _place(self, site: Site) -> str | None:
        return place_of(self._runtime.clouds.catalog.site_id(site))

    def _distinct(self, sites: Iterable[Site]) -> list[Site]:
        return list({self._place(site): site for site in sites if not site.made_by}.values())

    def _reason(self, environment: EnvironmentRecord) -> str | None:
        now = self._runtime.clouds.clock()
        if environment.status == "down":
            return None
        if environment.expires and environment.expires <= now:
            return f"expired {span(now - environment.expires)} ago"
        if (
            environment.tethered
            and not self._runtime.store.lock(environment.owner, environment.name, "tether").holder()
        ):
            return "the process that it belonged to has died"
        return None

    async def _collect_own(self, environment: EnvironmentRecord, remove: bool) -> Garbage | None:
        runtime = self._runtime
        keys = list(runtime.store.records(environment.id))
        long_over = environment.status == "down" and environment.updated + _SECONDS_TO_REMEMBER < runtime.clouds.clock()
        if remove and long_over and not keys:
            runtime.store.forget(environment)
        if (reason := self._reason(environment)) is None:
            return None
        garbage = Garbage(name=environment.name, id=environment.id, reason=reason, provider=None, resources=keys)
        if not remove:
            return garbage
        try:
            async with runtime.turn(environment.name, "gc", owner=environment.owner, timeout=0):
                # It may have been extended since we read it.
                fresh = runtime.store.environments(id=environment.id)
                if not fresh or self._reason(fresh[0]) is None:
                    return None
                async with runtime.writing(fresh[0]) as context:
                    context.take_over()
                    await lifecycle.take_down(context)
        except EncampError as error:
            return dataclasses.replace(garbage, error=str(error))
        return dataclasses.replace(garbage, removed=True)

    async def collect_at(self, site: Site, grace: float, remove: bool) -> list[Garbage]:
        cloud = self._runtime.clouds.at(site)
        by_environment: dict[str, list[Found]] = {}
        for found in await sweeping.find(cloud, {}):
            if Label.RETAIN not in found.observed.labels:
                by_environment.setdefault(found.observed.labels[Label.ID], []).append(found)
        garbage = []
        for environment_id, listed in by_environment.items():
            await give_way()
            labels = listed[0].observed.labels
            own = labels.get(Label.STORE) == self._runtime.store.id
            doomed, reason = self._orphans(environment_id, listed) if own else self._long_expired(listed, grace)
            if doomed:
                keys = [found.key for found in doomed]
                entry = Garbage(
                    name=labels.get(Label.ENV, ""), id=environment_id, reason=reason, provider=site.name, resources=keys
                )
                garbage.append(await self._remove(cloud, entry, doomed) if remove else entry)
        return garbage

    def _orphans(self, environment_id: str, listed: Sequence[Found]) -> tuple[list[Found], str]:
        """Records are read after the listing and written before a create, so a new resource is never one."""
        records = {record.token: record for record in self._runtime.store.records(environment_id).values()}

        def is_orphan(found: Found) -> bool:
            record = records.get(found.observed.labels[Label.TOKEN])
            return record is None or record.id not in (None, found.observed.id)

        return list(filter(is_orphan, listed)), "orphaned: this state has no record of it"

    def _long_expired(self, listed: Sequence[Found], grace: float) -> tuple[list[Found], str]:
        stamps = [found.observed.labels.get(Label.EXPIRES, "") for found in listed]
        latest = max(int(stamp) if stamp.isascii() and stamp.isdigit() else math.inf for stamp in stamps)
        overdue = self._runtime.clouds.clock() - latest
        return (list(listed), f"another state's, expired {span(overdue)} ago") if overdue > grace else ([], "")

    async def _remove(self, cloud: Cloud, garbage: Garbage, doomed: Sequence[Found]) -> Garbage:
        try:
            await sweeping.delete(cloud, doomed, self._announce)
        except EncampError as error:
            return dataclasses.replace(garbage, error=self._hide(str(error)))
        return dataclasses.replace(garbage, removed=True)

    def _announce(self, found: Found) -> None:
        self._runtime.listener(Event(self._runtime.clouds.clock(), found.key, "deleted"))
