"""A Helm release.

A ConfigMap in the provider's namespace stands for it, and carries its labels. So it is found in whichever namespace it
is, from before helm's first write until the last of its objects has gone. Helm's own record carries the token, which
tells it from somebody else's of that name, and a fingerprint of what it was made from.
"""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from encamp.provider import (
    Declared,
    Label,
    LoadedRelease,
    Lookups,
    Observed,
    PermanentError,
    Phase,
    Query,
    Request,
    Resource,
    SettingError,
    TransientError,
    is_pending,
    listed,
)
from encamp.providers.kubernetes import helm, release_history, release_objects, release_spec
from encamp.providers.kubernetes.api import ForbiddenError, Object, item, selector
from encamp.providers.kubernetes.helm import HelmError
from encamp.providers.kubernetes.objects import ObjectKind, is_deleting, is_ours, metadata, notes_on, report
from encamp.providers.kubernetes.pod_status import state_of
from encamp.providers.kubernetes.release_history import Revision
from encamp.providers.kubernetes.release_objects import Address
from encamp.providers.kubernetes.release_spec import ReleaseSpec

_MADE_FROM = "encamp.made-from"
_REMOVAL = "removal"
_IN_A_TEMPLATE = re.compile(r"execution error|executing \"")


class HelmRelease(ObjectKind):
    plural = "configmaps"
    understands = frozenset(
        {"name", "namespace", "chart", "repository", "version", "values", "values_files", "wait", "needs"}
    )
    updatable = frozenset({"chart", "repository", "version", "values", "values_files", "wait", "timeout"})
    outputs = frozenset({"name", "namespace", "revision", "version"})
    holds_data = mends = True
    timeout = release_spec.TIMEOUT

    def expand(self, declared: Declared[LoadedRelease]) -> Iterable[Resource]:
        return [release_spec.resource(declared)]

    def adopt(self, declared: Declared[LoadedRelease], itself: Resource) -> Iterable[Resource]:
        release_spec.check_names(None, declared.settings.namespace)
        return [
            Resource(itself.key, itself.kind, {**itself.spec, "namespace": declared.settings.namespace}, external=True)
        ]

    async def check(self, request: Request[ReleaseSpec], lookups: Lookups) -> Mapping[str, Any]:
        spec, namespace = request.spec, request.spec["namespace"] or self.api.namespace
        release_spec.check_names(spec["name"], namespace)
        try:
            helm.program()
        except PermanentError as error:
            raise SettingError("", str(error)) from None
        if spec["name"] and not (is_pending(spec["name"]) or is_pending(namespace)):
            last = await release_history.latest(self.api, namespace, spec["name"])
            if last and last.token not in [held.token for held in lookups.held if held.key == request.key]:
                raise SettingError("name", _taken(last))
        if not is_pending(json.dumps([spec["name"], namespace, spec["repository"], spec["version"], spec["values"]])):
            await self._try_out(request, namespace, lookups)
        return {}

    async def _try_out(self, request: Request[ReleaseSpec], namespace: str, lookups: Lookups) -> None:
        version = await lookups.once("version", lambda: self.api.call("GET", "/version"))
        words, files = release_spec.chart_and_values(request.spec, request.spec["name"] or "encamp-check")
        try:
            await self.provider.helm.run(
                namespace, ["template", f"--kube-version={version['gitVersion']}", *words], files
            )
        except HelmError as error:
            if not _IN_A_TEMPLATE.search(str(error)):
                raise SettingError("chart", str(error)) from None
            lookups.warn(request, "chart", f"{error}; unless the template finds that in the cluster, it will fail")

    async def find(self, request: Request) -> Observed | None:
        name, namespace = request.spec["name"], request.spec.get("namespace") or self.api.namespace
        last = await release_history.latest(self.api, namespace, name) if release_spec.is_name(name) else None
        if last is None:
            with suppress(ForbiddenError):
                marker = await self.api.find(item(self.path, name))
                last = await self._latest(marker) if marker and is_ours(marker) else None
        if last and last.status != "deployed":
            raise SettingError("external", f"the release cannot be used while it is {last.status}")
        return Observed(name, Phase.READY, outputs=_outputs(last)) if last else None

    async def observe(self, query: Query) -> Iterable[Observed]:
        try:
            markers = await self.api.listing(self.path, labelSelector=selector(query.labels))
        except ForbiddenError:
            if query.expected:
                raise
            return []  # credentials need no rights on a kind that their user never makes
        expected = {request.token: request for request in query.expected}
        ours = [marker for marker in markers if is_ours(marker) and "release" in notes_on(marker)]
        return await asyncio.gather(*(self._state(marker, expected.get(_token(marker))) for marker in ours))

    async def observe_by_id(self, request: Request) -> Observed | None:
        marker = await self.api.find(item(self.path, str(request.id)))
        return await self._state(marker, request) if marker else None

    def observed(self, found: Object) -> Observed:
        return report(found, Phase.INCOMPLETE, message="it has yet to be installed")

    async def _state(self, marker: Object, request: Request[ReleaseSpec] | None) -> Observed:
        # Before the record is read, which is final only if helm had ended by then.
        work = self.provider.helm.work.get(marker["metadata"]["name"])
        if work and work.purpose == _REMOVAL:
            phase = Phase.PENDING if work.task.done() else Phase.DELETING
            return report(marker, phase, message=str(work.failure or "helm is uninstalling it"))
        if work and not work.task.done():
            return report(marker, Phase.PENDING, message=await self._with_pods("helm is at work", marker))
        last, wanted = await self._latest(marker), request and release_spec.fingerprint(request)
        if last and last.token != _token(marker):
            return _failed(marker, _taken(last))
        is_wanted = last is not None and wanted in (None, last.labels.get(_MADE_FROM))
        if last and is_wanted and last.status == "deployed":
            return report(marker, Phase.READY, _outputs(last))
        if work and work.purpose == wanted and work.failure and not isinstance(work.failure, TransientError):
            return _failed(marker, await self._with_pods(str(work.failure), marker))
        if last and is_wanted and last.status == "failed":
            return _failed(marker, await self._with_pods(f"helm: {last.content['info'].get('description')}", marker))
        if last is None:
            return self.observed(marker)
        message = "it has yet to be upgraded" if last.status in ("deployed", "failed") else f"it is {last.status}"
        return report(marker, Phase.INCOMPLETE, message=message)

    async def _with_pods(self, message: str, marker: Object) -> str:
        """Adds why a pod is not ready, which helm does not say."""
        for pod in await release_objects.pods(self.api, *_place(marker)):
            phase, why, _ = state_of(pod, autoscaling=self.provider.options.autoscaling)
            if phase != Phase.READY and why:
                return f"{message}; the pod {pod['metadata']['name']}: {why}"
        return message

    async def _latest(self, marker: Object) -> Revision | None:
        return await release_history.latest(self.api, *_place(marker))

    def body(self, request: Request[ReleaseSpec]) -> Object:
        place = {
            "release": release_spec.name_for(request),
            "namespace": request.spec["namespace"] or self.api.namespace,
        }
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata(request, **place)}

    async def create(self, request: Request[ReleaseSpec]) -> Observed:
        body = self.body(request)
        last = await self._latest(body)
        if last and last.token != request.token:
            raise PermanentError(_taken(last))
        if await self.lacks_namespace(_place(body)[0]):
            body["data"] = {"new_namespace": "true"}
        return self.observed(await self.api.create(self.path, body))

    async def lacks_namespace(self, namespace: str) -> bool:
        """Whether helm is to make it."""
        with suppress(ForbiddenError):
            return not await self.api.find(item("/api/v1/namespaces", namespace))
        return False

    async def update(self, request: Request[ReleaseSpec], observed: Observed) -> Observed | None:
        if "labels" in request.changed:
            return await super().update(request, observed)
        await self.provider.helm.start(
            observed.id, release_spec.fingerprint(request), lambda: self._deploy(request, observed.id)
        )
        return None

    async def _deploy(self, request: Request[ReleaseSpec], marker_name: str) -> None:
        marker = await self.api.call("GET", item(self.path, marker_name))
        (namespace, name), spec, wanted = _place(marker), request.spec, release_spec.fingerprint(request)
        last = await self._latest(marker)
        if last and last.token != request.token:
            raise PermanentError(_taken(last))
        if last and last.status == "deployed" and last.labels.get(_MADE_FROM) == wanted:
            return
        if last and await self._recover(marker, last, spec["timeout"]):
            words = ["upgrade", "--cleanup-on-fail", "--reuse-values" if "adds_values" in spec else "--reset-values"]
        else:
            # Not `upgrade --install`, which would take over a release that somebody has installed since we looked.
            words = ["install", *["--create-namespace"] * await self.lacks_namespace(namespace)]
        words += [
            f"--labels={Label.TOKEN}={request.token},{_MADE_FROM}={wanted}",
            release_spec.helm_timeout(spec["timeout"]),
        ]
        words += ["--wait", "--wait-for-jobs"] if spec["wait"] else []
        chart, files = release_spec.chart_and_values(spec, name)
        await self.provider.helm.run(namespace, [*words, *chart], files)

    async def _recover(self, marker: Object, last: Revision, timeout: float | None) -> bool:
        """Undoes what a helm that was killed, or has failed, left half done. True if there is a release to upgrade."""
        if last.status == "deployed":
            return True
        if last.is_a_false_start or last.status.startswith("uninstall"):  # an upgrade would run no install hook
            await self._uninstall(marker)
            return False
        await release_objects.remove(self.api, await release_objects.unswept_hooks(last), last.name, last.namespace)
        if last.status.startswith("pending"):
            history = await release_history.history(self.api, last.namespace, last.name)
            sound = [str(each.number) for each in history if each.status == "deployed"]
            words = ["rollback", release_spec.helm_timeout(timeout), "--", last.name, *sound[-1:]]
            await self.provider.helm.run(last.namespace, words)
        return True

    async def left_behind(self, observed: Observed) -> list[str]:
        """What will still be there once it is gone, because the chart's own policy or Helm's says so."""
        marker = await self.api.find(item(self.path, observed.id))
        if marker is None:
            return []
        is_new = "new_namespace" in marker.get("data", {}) and not await self.lacks_namespace(_place(marker)[0])
        return [*(await self._survey(marker))[2], *[f"Namespace/{_place(marker)[0]}"] * is_new]

    async def delete(self, observed: Observed) -> None:
        work = self.provider.helm.work.get(observed.id)
        if work and work.purpose == _REMOVAL and work.failure and not isinstance(work.failure, TransientError):
            await self.provider.helm.stop(observed.id)
            raise work.failure
        marker = await self.api.find(item(self.path, observed.id))
        if marker:
            await self.provider.helm.start(observed.id, _REMOVAL, lambda: self._remove(marker, observed))
        else:
            await super().delete(observed)

    async def _remove(self, marker: Object, observed: Observed) -> None:
        await self._uninstall(marker)
        await super().delete(observed)

    async def _survey(self, marker: Object) -> tuple[Revision | None, list[Address], list[str]]:
        """The last revision, what is to go with it, and what stays. Nothing, if the name is now somebody else's."""
        history = await release_history.history(self.api, *_place(marker), whole=True)
        if history and history[-1].token != _token(marker):
            return None, [], []
        going, staying = json.loads(marker.get("data", {}).get("objects", "[[], []]"))
        more, kept = await release_objects.survey(self.api, history) if history else ([], staying)
        return history[-1] if history else None, list(dict.fromkeys([*map(Address._make, going), *more])), kept

    async def _uninstall(self, marker: Object) -> None:
        (namespace, name), path = _place(marker), item(self.path, marker["metadata"]["name"])
        last, going, staying = await self._survey(marker)
        if last:
            # Helm drops its record even if the objects have not gone, and then nothing else would know of them.
            await self.api.call("PATCH", path, {"data": {"objects": json.dumps([going, staying])}})
            hooks = ["--no-hooks"] if last.is_a_false_start or _has_said_goodbye(last) else []
            words = ["uninstall", "--wait", "--cascade=foreground", release_spec.helm_timeout(None), *hooks, "--", name]
            try:
                await self.provider.helm.run(namespace, words)
            except HelmError as error:
                fix = f"to go on without its hooks, run `helm uninstall {name} -n {namespace} --no-hooks`"
                raise HelmError(
                    f"{error}; {fix}" if last.hooks and await self._latest(marker) else str(error)
                ) from None
        left = await release_objects.remove(self.api, going, name, namespace)
        # The cluster may let a Deployment go before its pods have, even when asked not to.
        pods = await release_objects.pods(self.api, namespace, name) if going else []
        left += [f"Pod/{pod['metadata']['name']}" for pod in pods if is_deleting(pod)]
        if left:
            raise TransientError(f"waiting for {listed(left)} to go")


def _token(marker: Object) -> str:
    return str(marker["metadata"]["labels"][Label.TOKEN])


def _place(marker: Object) -> tuple[str, str]:
    notes = notes_on(marker)
    return notes.get("namespace", ""), notes.get("release", "")


def _has_said_goodbye(last: Revision) -> bool:
    """Whether an uninstall that was cut short had run its first hooks, which may need what it has deleted since."""
    phases = {hook["last_run"].get("phase") for hook in last.hooks if "pre-delete" in hook["events"]}
    return last.status == "uninstalling" and phases == {"Succeeded"}


def _taken(last: Revision) -> str:
    return f"the namespace {last.namespace} has a release {last.name} that is somebody else's; choose another `name`"


def _failed(marker: Object, message: str) -> Observed:
    return report(marker, Phase.FAILED, message=message, error=PermanentError(message))


def _outputs(last: Revision) -> dict[str, Any]:
    version = last.content["chart"]["metadata"]["version"]
    return {"name": last.name, "namespace": last.namespace, "revision": last.number, "version": version}
