"""The objects and releases that one resource holds. Each is stored before it is made, and forgotten once it is gone."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from encamp.compat.driver import kegd, releases, scripts
from encamp.compat.driver.base import Job
from encamp.compat.driver.cluster import AnyObject, Cluster, is_a_charts
from encamp.compat.driver.location import Location
from encamp.compat.driver.releases import DriverRelease
from encamp.compat.driver.wire import StepError
from encamp.engine import making
from encamp.engine.pacing import UnhealthyError
from encamp.engine.removing import destroy
from encamp.engine.sighting import sight
from encamp.errors import ProviderError, TransientError
from encamp.model import Label
from encamp.providers.kubernetes import release_history, release_spec
from encamp.providers.kubernetes.api import item
from encamp.providers.kubernetes.release_objects import Finder
from encamp.records import Record
from encamp.store.driver_requests import DriverRequests

_NEW_KIND_SECONDS = 10.0  # a definition from the same step takes a moment to be served
_WAITS = 4  # helm's time-out is for each: of a recovery, the hooks before, the objects, and the hooks after
_UNTIL_THE_END: dict[str, Any] = {"undone_by": "", "unique": {}}


class Composition:
    def __init__(self, job: Job, location: Location[Cluster]) -> None:
        self._job, self._location, self._api = job, location, location.provider.api
        self._stored, self._owner = DriverRequests(job.context.journal.store), job.context.environment.id
        self._held = self._stored.held(self._owner)  # a release has a `namespace`, and an object a `path`
        self._known = dict(self._held)

    def remember(self) -> None:
        """Stores the removals. It waits for the step's end, so that a run after a kill reports the same ones."""
        self._stored.hold(self._owner, self._held)

    async def carry_out(self, plan: Mapping[str, Any]) -> None:
        if plan["last"]:
            await self._take_on_topology()
        step, context = self._job.request.step.lower(), kegd.context_of(self._job)
        for name, held in reversed(list(self._held.items())):
            is_paired = all(kegd.fingerprint(key, context) == value for key, value in held["unique"].items())
            if plan["last"] or (held["undone_by"] == step and is_paired):
                await self._remove(name)
        made: dict[str, str] = {}
        try:
            for each in plan["objects"]:
                await (self._install if "helm" in each else self._deploy)(each, made)
            look = functools.partial(self._location.cloud.call, self._look)
            if "checkReady" in plan:
                await scripts.wait_until_ready(self._job, plan["checkReady"], look)
            if "getOutputs" in plan:
                self._job.outcome.outputs = await scripts.outputs(self._job, plan["getOutputs"], look)
        except (ProviderError, UnhealthyError, StepError):
            with suppress(ProviderError, UnhealthyError):  # the first failure is the one to report
                await self._clean_up(made, "failure")
            raise
        await self._clean_up(made, "success")

    def _hold(self, name: str, held: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
        """A step that nothing undoes, such as Upgrade, does not change when something goes."""
        earlier = self._held.get(name, {})
        when = earlier if earlier and not wanted["undone_by"] else wanted
        self._held[name] = {**earlier, **held, "undone_by": when["undone_by"], "unique": when["unique"]}
        self._stored.hold(self._owner, {**self._known, **self._held})

    async def _deploy(self, wanted: Mapping[str, Any], made: dict[str, str]) -> None:
        body, cloud = wanted["body"], self._location.cloud
        version, kind, metadata = body["apiVersion"], body["kind"], body["metadata"]

        async def locate() -> tuple[str, str | None]:
            namespace = str(metadata.get("namespace") or self._api.namespace)
            found = await Finder(self._api).collection(version, kind, namespace)
            if found:
                return found
            raise TransientError(f"the cluster has no kind {kind} in {version}")

        path, namespace = await cloud.call(locate, patience=_NEW_KIND_SECONDS)
        name = _entry(body, namespace)
        self._hold(name, {"path": path, "name": metadata["name"]}, wanted)
        made[name] = wanted["at_once"]
        request = self._location.context.request(self._record(name, body=body))
        observed = await cloud.call(lambda: AnyObject(self._location.provider).create(request), changes=True)
        self._job.outcome.topology[name] = {"id": observed.id, "type": f"{version}:{kind}"}
        self._job.progress(f"{name} deployed")

    async def _install(self, wanted: Mapping[str, Any], made: dict[str, str]) -> None:
        helm, context, topology = wanted["helm"], self._location.context, self._job.outcome.topology
        name, place = f"{releases.TYPE}:{helm['namespace']}:{helm['name']}", _place(helm)
        if name in self._job.request.properties.topology and name not in self._held:
            await self._take_on_release(name, place)
        self._hold(name, place, wanted)
        made[name] = wanted["at_once"]
        record = self._release_record(name, releases.spec_of(self._job, helm))
        observed = await making.create(context, record)
        topology[name] = {"id": name, "type": releases.TYPE}
        await making.settle(context, record, observed, True, _WAITS * record.spec["timeout"])
        found = await self._location.cloud.call(lambda: releases.objects(self._api, **place))
        entries = {
            _entry(each, each["metadata"].get("namespace")): {
                "id": each["metadata"]["uid"],
                "type": f"{each['apiVersion']}:{each['kind']}",
            }
            for each in found
        }
        topology.update({**dict.fromkeys(self._held[name].get("entries", ())), **entries})
        self._held[name]["entries"] = list(entries)
        self._job.progress(f"{name} deployed")

    async def _clean_up(self, made: Mapping[str, str], ending: str) -> None:
        for name in reversed([name for name, when in made.items() if when in (ending, "always")]):
            await self._remove(name)

    async def _remove(self, name: str) -> None:
        held, context = self._held[name], self._location.context
        record = self._record(name) if "path" in held else self._release_record(name, _place(held))
        found = (await sight(context, record)).found
        if found:  # else it is gone, or somebody else's
            record.id = found.id
            if "path" not in held:
                for kept in await self._location.cloud.call(
                    lambda: DriverRelease(self._location.provider).left_behind(found)
                ):
                    self._job.progress(f"{name} keeps {kept}")
            await destroy(context, record)
        self._job.outcome.topology.update(dict.fromkeys([name, *held.get("entries", ())]))
        del self._held[name]

    async def _look(self) -> dict[str, Any]:
        """What a script is shown."""
        objects, described = [], []
        for held in {**await self._inherited(), **self._held}.values():
            if "path" in held:
                found = await self._api.find(item(held["path"], held["name"]))
                objects += [found] if found and not is_a_charts(found) else []
            else:
                described.append(await releases.described(self._api, **_place(held)))
        return {"objects": objects, "releases": list(filter(None, described))}

    async def _inherited(self) -> dict[str, Any]:
        """What is in the topology and not held here: another driver made it, and only the orchestrator remembers."""
        inherited, finder = {}, Finder(self._api)
        for name, entry in self._job.request.properties.topology.items():
            if name in self._held or not name.startswith(f"{entry['type']}:"):
                continue
            version, _, kind = str(entry["type"]).partition(":")
            rest = name.removeprefix(f"{entry['type']}:")
            namespace, _, own = rest.partition(":")
            if entry["type"] == releases.TYPE and release_spec.is_name(own):
                inherited[name] = {"namespace": namespace, "name": own, **_UNTIL_THE_END}
            elif kegd.API_VERSION.fullmatch(version):
                found = await finder.collection(version, kind, namespace)
                if found:
                    inherited[name] = {"path": found[0], "name": own if found[1] else rest, **_UNTIL_THE_END}
                else:
                    self._job.outcome.topology[name] = None
        return inherited

    async def _take_on_topology(self) -> None:
        inherited = await self._location.cloud.call(self._inherited)
        for name, held in inherited.items():
            if "path" not in held:
                await self._take_on_release(name, _place(held))
        self._held.update(inherited)

    async def _take_on_release(self, name: str, place: Mapping[str, str]) -> None:
        """Marks as this resource's a release that the orchestrator says it is, unless it bears another's mark."""
        record, cloud = self._release_record(name, place), self._location.cloud
        last = await cloud.call(lambda: release_history.latest(self._api, **place))
        if last and last.token in (None, record.token):
            mark = {"metadata": {"labels": {Label.TOKEN: record.token}}}
            await cloud.call(lambda: self._api.call("PATCH", last.path, mark), changes=True)
            await making.create(self._location.context, record)

    def _record(self, name: str, **more: Any) -> Record:
        held, known = self._held[name], self._job.request.properties.topology.get(name, {})
        spec = {"path": held["path"], "owner": self._owner, "uid": known.get("id"), **more}
        return self._location.record(name, "object", spec, held["name"])

    def _release_record(self, name: str, spec: Mapping[str, Any]) -> Record:
        record = self._location.record(name, "release", spec)
        record.name = f"{spec['name']}-{record.token}"
        return record


def _place(release: Mapping[str, Any]) -> dict[str, str]:
    return {"namespace": release["namespace"], "name": release["name"]}


def _entry(body: Mapping[str, Any], namespace: str | None) -> str:
    """An object's name in the topology."""
    return ":".join(filter(None, (body["apiVersion"], body["kind"], namespace, body["metadata"]["name"])))
