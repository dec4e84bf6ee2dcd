"""`gc` and `down --id`: removing what has expired, been orphaned, or lost its state (rules 5 and 14)."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from encamp.engine import expiry, sweeping
from encamp.engine.cloud import Cloud
from encamp.engine.guard import Consent, Standing
from encamp.engine.pacing import give_way, together
from encamp.engine.sweeping import Found
from encamp.errors import EncampError, InputError, OperationError, ProviderError
from encamp.images import usage
from encamp.model import Event, Label, Phase
from encamp.records import EnvironmentRecord, Site, place_of
from encamp.service import due, executor
from encamp.service.providers import Directory
from encamp.service.report import Collection, Garbage, Status
from encamp.service.runtime import Runtime
from encamp.service.status import labelled_status
from encamp.text import Redactor, label_value, listed, span

_SECONDS_TO_REMEMBER = 7 * 86400


class Collector:
    """Looks after what no command is working on, in the state and in the clouds that `directory` knows."""

    def __init__(self, runtime: Runtime, directory: Directory) -> None:
        self._runtime, self._directory = runtime, directory
        self._store, self._clouds = runtime.store, runtime.clouds

    @cached_property
    def _hide(self) -> Redactor:
        stored = (secret for each in self._store.environments() for secret in each.secrets)
        return Redactor([*self._directory.secrets, *stored])

    async def erase(self, environment_id: str, provider: str, *, purge: bool) -> list[str]:
        """Deletes all that carries an environment's id, and returns the keys."""
        gone: list[str] = []

        def on_gone(found: Found) -> None:
            gone.append(found.key)
            self._announce(found)

        consent = Consent(everything=True, purge=purge)
        try:
            for site in self._distinct(self._directory.sites(provider)):
                await sweeping.erase(self._clouds.at(site), {Label.ID: environment_id}, consent, on_gone)
        except InputError:
            raise
        except EncampError as error:
            again = f"encamp down --id {environment_id} --provider {provider}"
            message = f"{error}\nSome may be left. Mend the cause, then run `{again}`."
            raise OperationError(self._hide(message)) from error
        return gone

    async def environments_at(self, provider: str, labels: Mapping[str, str]) -> list[Status]:
        """The environments on a provider that carry these labels, as far as their labels tell."""
        listed: dict[str, list[Found]] = {}
        try:
            for site in self._distinct(self._directory.sites(provider)):
                for found in await sweeping.find_all_kinds(self._clouds.at(site), labels):
                    listed.setdefault(found.observed.labels[Label.ID], []).append(found)
        except ProviderError as error:
            raise OperationError(self._hide(f"cannot look on {provider}: {error}")) from error
        statuses = [labelled_status(provider, alike, self._clouds.clock()) for alike in listed.values()]
        return sorted(statuses, key=lambda each: each.name)

    async def confirm_down(self, name: str) -> list[str]:
        """Looks for an environment of this name that the state does not have as up. Returns the providers asked.

        Raises OperationError if there is one, or if a provider of the file does not answer.
        """
        labels: dict[str, str] = {Label.OWNER: label_value(self._runtime.owner), Label.ENV: name}
        ended = self._runtime.known(name)
        if ended:  # this state did take it down, so only a copy or a backup of this state can know better
            labels[Label.STORE] = self._store.id
        errors: dict[str, str] = {}
        commands: set[str] = set()

        async def look(site: Site) -> None:
            try:
                found = await sweeping.find_all_kinds(self._clouds.at(site), labels)
            except EncampError as error:
                errors[site.name] = self._hide(str(error))
                return
            for stray in _unrecorded(sweeping.strays(found, (), ended.discarded if ended else ())):
                commands.add(f"`encamp down --id {stray.observed.labels[Label.ID]} --provider {site.name}`")

        sites = self._distinct(self._known_sites(errors))
        await together(look(site) for site in sites)
        if commands:
            raise OperationError(
                f"{name} is running, but not from this state, which may be new, a copy or a backup. Nothing was "
                f"changed. If it is yours to remove, run {listed(sorted(commands))}."
            )
        for provider, why in errors.items():
            message = f"this state does not have {name} as up, and cannot tell whether it runs on {provider}: {why}"
            if provider in self._directory.used:
                raise OperationError(message)
            self._runtime.warn(message)
        return sorted({site.name for site in sites}.difference(errors))

    async def collect(self, provider: str | None, grace: float, *, remove: bool) -> Collection:
        """Finds the garbage on one provider or all, and removes it if asked to."""
        errors: dict[str, str] = {}
        sites = self._distinct(self._directory.sites(provider) if provider else self._known_sites(errors))
        places = {self._place(site) for site in sites}
        stored = [
            each
            for each in self._store.environments()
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
        for name in dict.fromkeys((*self._directory.declared, *self._directory.used, "local")):
            try:
                sites += self._directory.sites(name)
            except InputError as error:
                errors[name] = self._hide(str(error))
        return sites

    def _place(self, site: Site) -> str | None:
        return place_of(self._clouds.catalog.site_id(site))

    def _distinct(self, sites: Iterable[Site]) -> list[Site]:
        return list({self._place(site): site for site in sites if not site.made_by}.values())

    def _is_abandoned(self, environment: EnvironmentRecord) -> bool:
        """Whether its process is known to have died. In a copy of the state, nobody holds any lock."""
        if not environment.tethered or environment.lock_scope != self._store.lock_scope:
            return False
        return not self._store.lock(environment.owner, environment.name, "tether").holder()

    def _reason(self, environment: EnvironmentRecord) -> str | None:
        """Why this state takes one of its environments for garbage, if it does."""
        now = self._clouds.clock()
        if environment.status == "down":
            return None
        if environment.expires and environment.expires <= now:
            return f"expired {span(now - environment.expires)} ago"
        if self._is_abandoned(environment):
            return "the process that it belonged to has died"
        return None

    async def _collect_own(self, environment: EnvironmentRecord, remove: bool) -> Garbage | None:
        keys = list(self._store.records(environment.id))
        long_over = environment.status == "down" and environment.updated + _SECONDS_TO_REMEMBER < self._clouds.clock()
        if remove and long_over and not keys:
            self._store.forget(environment)
        reason = self._reason(environment)
        if reason is None:
            return None
        garbage = Garbage(name=environment.name, id=environment.id, reason=reason, provider=None, resources=keys)
        try:
            is_over = await self._take_down(environment) if remove else await self._is_over(environment)
        except EncampError as error:
            return dataclasses.replace(garbage, error=str(error))
        return dataclasses.replace(garbage, removed=remove) if is_over else None

    async def _is_over(self, environment: EnvironmentRecord) -> bool:
        context = self._runtime.reading(environment)
        is_in_use = environment.image and usage.users_of(context)
        return self._is_abandoned(environment) or (not is_in_use and await expiry.confirm_end(context))

    async def _take_down(self, seen: EnvironmentRecord) -> bool:
        """False if it turns out not to be over."""
        command = due.Abandon() if self._is_abandoned(seen) else due.Expire()
        return (await executor.execute_if_unchanged(self._runtime, seen, command)).status == "down"

    async def collect_at(self, site: Site, grace: float, remove: bool) -> list[Garbage]:
        """Finds by labels the garbage that no record stands for, and removes it if asked to."""
        cloud = self._clouds.at(site)
        by_environment: dict[str, list[Found]] = {}
        for found in await sweeping.find(cloud, {}):
            by_environment.setdefault(found.observed.labels[Label.ID], []).append(found)
        garbage = []
        for environment_id, alike in by_environment.items():
            await give_way()
            labels = alike[0].observed.labels
            doomed, consent, reason = await self._judge(site, labels, alike, grace)
            if doomed:
                name, keys = labels.get(Label.ENV, ""), [found.key for found in doomed]
                entry = Garbage(name=name, id=environment_id, reason=reason, provider=site.name, resources=keys)
                garbage.append(await self._remove(cloud, entry, doomed, consent) if remove else entry)
        return garbage

    async def _judge(
        self, site: Site, labels: Mapping[str, str], alike: Sequence[Found], grace: float
    ) -> tuple[list[Found], Consent, str]:
        """Which of one environment's resources may go, by what consent, and why."""
        environment_id = labels[Label.ID]
        has_our_label = labels.get(Label.STORE) == self._store.id
        known = self._store.environments(id=environment_id) if has_our_label else []
        if known and known[0].restore:  # what that makes anew looks like a twin until its id is stored
            return [], Consent(), ""
        records = self._store.records(environment_id).values() if known else ()
        strays = sweeping.strays(alike, records, known[0].discarded if known else ())
        unrecorded = _unrecorded(strays)
        if unrecorded and not (known and known[0].status != "down"):
            overdue = await self._overdue(site, environment_id, unrecorded, grace)
            if overdue:
                consent = Consent(everything=True)
                return sweeping.permitted(strays, consent), consent, f"another state's, expired {span(overdue)} ago"
        if unrecorded and has_our_label:
            self._runtime.warn(
                f"{labels.get(Label.ENV, '')} has {listed([found.key for found in unrecorded])} on {site.name} without "
                "a record here, as if this state were a copy or a backup, so that is left alone. "
                f"`encamp down --id {environment_id} --provider {site.name}` removes that whole environment"
            )
        return sweeping.permitted(strays, Consent()), Consent(), "orphaned: a create that was repeated or given up"

    async def _overdue(self, site: Site, environment_id: str, alike: Sequence[Found], grace: float) -> float | None:
        """For how long another state's environment has been expired, if that is more than `grace`."""
        end = max(expiry.end_in(found.observed.labels) for found in alike)
        if self._clouds.clock() - end > grace:
            # The one resource that carries a later end may be what the first listing left out.
            again = await sweeping.find(self._clouds.at(site), {Label.ID: environment_id})
            end = max([end, *(expiry.end_in(found.observed.labels) for found in _unrecorded(again))])
        overdue = self._clouds.clock() - end
        return overdue if overdue > grace else None

    async def _remove(self, cloud: Cloud, garbage: Garbage, doomed: Sequence[Found], consent: Consent) -> Garbage:
        try:
            await sweeping.delete(cloud, doomed, consent, self._announce)
        except EncampError as error:
            return dataclasses.replace(garbage, error=self._hide(str(error)))
        return dataclasses.replace(garbage, removed=True)

    def _announce(self, found: Found) -> None:
        self._runtime.listener(Event(self._clouds.clock(), found.key, "deleted"))


def _unrecorded(strays: Iterable[Found]) -> list[Found]:
    """Returns the strays that nothing accounts for. A retained one outlives its environment on purpose."""
    return [
        found
        for found in strays
        if found.standing == Standing.UNRECORDED and not found.is_retained and found.observed.phase != Phase.DELETING
    ]
