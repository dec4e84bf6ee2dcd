"""A Kubernetes deployment location, and objects of any kind in it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from encamp.compat.driver import documents
from encamp.compat.driver.base import Job
from encamp.compat.driver.location import Location
from encamp.compat.driver.releases import DriverRelease, SandboxedHelm
from encamp.errors import InputError
from encamp.playbooks.folders import write_private
from encamp.provider import Kind, Observed, PermanentError, Phase, Query, Request, TransientError
from encamp.providers.kubernetes import kubeconfig
from encamp.providers.kubernetes.api import ExistsError, Object, item
from encamp.providers.kubernetes.objects import is_deleting
from encamp.providers.kubernetes.provider import KubernetesProvider

_OWNER = "encamp.driver-resource"
# All else in a kubeconfig names a file or a program, which would be this server's.
_OF_CLUSTER = ("server", "certificate-authority-data", "insecure-skip-tls-verify", "tls-server-name", "proxy-url")
_OF_USER = ("token", "username", "password", "client-certificate-data", "client-key-data")
_NEVER = ("exec", "auth-provider", "tokenFile", "certificate-authority", "client-certificate", "client-key")


class AnyObject(Kind[KubernetesProvider]):
    """An object of any kind. Its spec has its collection's `path`, its `owner`, and its `body` or known `uid`."""

    timeout = 600.0

    async def observe(self, query: Query) -> Iterable[Observed]:
        return filter(None, [await self.observe_by_id(wanted) for wanted in query.expected])

    async def observe_by_id(self, request: Request) -> Observed | None:
        path = item(request.spec["path"], request.name)
        found = await self.provider.api.find(path)
        if not (found and _is_ours(found, request)) or request.id not in (None, found["metadata"]["uid"]):
            return None
        phase = Phase.DELETING if is_deleting(found) else Phase.READY
        return Observed(found["metadata"]["uid"], phase, request.labels, raw=path)

    async def create(self, request: Request) -> Observed:
        """Creates the object. One that is there already, and is this resource's, is brought up to date."""
        api, path, body = self.provider.api, request.spec["path"], request.spec["body"]
        annotations = {**(body["metadata"].get("annotations") or {}), _OWNER: request.spec["owner"]}
        body = {**body, "metadata": {**body["metadata"], "annotations": annotations}}
        try:
            made = await api.call("POST", path, body, fieldManager="encamp")
        except ExistsError as error:
            found = await api.find(item(path, request.name))
            if not found or is_deleting(found):
                raise TransientError(f"{error}, and is being deleted") from None
            if not _is_ours(found, request):
                fix = "delete it, or choose another name"
                raise PermanentError(f"{error}, and is not this resource's; {fix}") from None
            made = await api.call("PATCH", item(path, request.name), body, fieldManager="encamp")
        return Observed(made["metadata"]["uid"], Phase.READY, request.labels)

    async def delete(self, observed: Observed) -> None:
        if observed.raw:  # else it is gone, and its name may be another object's by now
            await self.provider.api.delete(observed.raw, propagationPolicy="Foreground")  # a Job's pods would stay


def is_a_charts(found: Object) -> bool:
    return "meta.helm.sh/release-name" in (found["metadata"].get("annotations") or {})


def _is_ours(found: Object, wanted: Request) -> bool:
    """A release's objects are in the topology too, and only its chart says which of those go."""
    owner = (found["metadata"].get("annotations") or {}).get(_OWNER)
    is_known = found["metadata"]["uid"] == wanted.spec.get("uid") and not is_a_charts(found)
    return bool(owner == wanted.spec["owner"] or is_known)


class Cluster(KubernetesProvider):
    kinds: ClassVar[dict[str, type[Kind[Any]]]] = {
        **KubernetesProvider.kinds,
        "object": AnyObject,
        "release": DriverRelease,
    }
    pace = (0.2, 2.0)


def location_of(job: Job) -> Location[Cluster]:
    given = job.request.location["properties"]
    cluster, user = _login(given)
    if not kubeconfig.is_url(str(cluster.get("server"))):
        raise InputError("deploymentLocation.properties leads to no server; give a `clientConfig`, or `k8s-server`")
    config = {
        "clusters": [{"name": "it", "cluster": {name: cluster[name] for name in _OF_CLUSTER if cluster.get(name)}}],
        "users": [{"name": "it", "user": {name: user[name] for name in _OF_USER if user.get(name)}}],
        "contexts": [{"name": "location", "context": {"cluster": "it", "user": "it"}}],
    }
    file = write_private(job.folder / "kubeconfig", json.dumps(config, default=str))
    location = Location[Cluster](job, {"kubeconfig": file, "context": "location", "namespace": namespace_of(given)})
    location.provider.helm = SandboxedHelm(location.provider.api, job)
    return location


def namespace_of(given: Mapping[str, Any]) -> str:
    names = ("defaultObjectNamespace", "default_object_namespace", "k8s-namespace")
    namespace = str(next(filter(None, map(given.get, names)), "default"))
    if not re.fullmatch("[a-z0-9-]{1,63}", namespace):
        raise InputError(f"{namespace[:80]!r} cannot be a namespace; use up to 63 lower-case letters, digits and '-'")
    return namespace


def _login(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    config = given.get("clientConfig") or given.get("client_config")
    if not config:
        earlier = {name.removeprefix("k8s-"): value for name, value in given.items() if name.startswith("k8s-")}
        return earlier, {name: value for name, value in earlier.items() if name != "username"}  # only a label there
    config = documents.document("clientConfig", config) if isinstance(config, str) else config
    parts = {}
    for part in ("cluster", "user", "context"):
        entries = documents.sequence(documents.mapping(config, "clientConfig").get(f"{part}s"), f"clientConfig.{part}s")
        if len(entries) != 1:
            raise InputError(f"clientConfig must have exactly one {part}, not {len(entries)}")
        parts[part] = documents.mapping(documents.mapping(entries[0], "clientConfig").get(part), f"clientConfig.{part}")
        for name in _NEVER:
            if parts[part].get(name):
                fix = "embed the credentials"
                raise InputError(f"clientConfig: `{name}` would use this server's files or programs; {fix}")
    return parts["cluster"], parts["user"]
