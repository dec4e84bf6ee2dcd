"""A claim as a volume. One with a host path also has its own PersistentVolume, of the same name.

The two are one resource, so that `retain` keeps both.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

from pydantic import Field

from encamp.provider import (
    Declared,
    Line,
    Lookups,
    Observed,
    Phase,
    Query,
    Request,
    Resource,
    SettingError,
    Settings,
    Volume,
    is_pending,
    suggest,
)
from encamp.providers.kubernetes import events
from encamp.providers.kubernetes.api import Object, item, selector
from encamp.providers.kubernetes.objects import (
    ObjectKind,
    is_deleting,
    is_ours,
    metadata,
    notes_on,
    report,
    report_deleting,
)

_VOLUMES = "/api/v1/persistentvolumes"
_CLASSES = "/apis/storage.k8s.io/v1/storageclasses"
_IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"
_USUAL_SIZE = 2**30


class KubernetesVolumeOptions(Settings):
    """What a claim alone understands."""

    storage_class: Line | None = Field(None, description="Default: the cluster's default class.")
    access_mode: Literal["ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany", "ReadOnlyMany"] = "ReadWriteOnce"
    host_path: Line | None = Field(None, description="A folder on the node, in place of a storage class.")
    node: Line | None = Field(None, description="The node that has `host_path`. Default: wherever the pod runs.")


class ClaimSpec(TypedDict):
    size: int
    storage_class: str | None
    access_mode: str
    host_path: str | None
    node: str | None


def claim_spec(size: int | None, own: KubernetesVolumeOptions) -> ClaimSpec:
    return {
        "size": size or _USUAL_SIZE,
        "storage_class": own.storage_class,
        "access_mode": own.access_mode,
        "host_path": own.host_path,
        "node": own.node,
    }


class Claim(ObjectKind):
    plural = "persistentvolumeclaims"
    holds_data = True
    understands = frozenset({"size"})
    Options = KubernetesVolumeOptions
    outputs = frozenset({"name"})

    def expand(self, declared: Declared[Volume]) -> Iterable[Resource]:
        own = declared.options
        if own.host_path and own.storage_class:
            raise SettingError("kubernetes.host_path", "takes the place of `storage_class`; give one of the two")
        if own.host_path and not (own.host_path.startswith("/") or is_pending(own.host_path)):
            raise SettingError("kubernetes.host_path", f"must be an absolute path, such as /{own.host_path}")
        if own.node and not own.host_path:
            raise SettingError("kubernetes.node", "goes with `host_path`; add that, or remove this")
        return [Resource(declared.key, "volume", claim_spec(declared.settings.size, own))]

    async def check(self, request: Request[ClaimSpec], lookups: Lookups) -> Mapping[str, Any]:
        needs = {"persistentvolumeclaims": 1, "requests.storage": request.spec["size"]}
        return {"needs": needs, "binds_late": await self._binds_late(request, lookups)}

    async def _binds_late(self, request: Request[ClaimSpec], lookups: Lookups) -> bool:
        """Whether it may stay unbound until a pod uses it. Raises if nothing could ever bind it."""
        spec, wanted = request.spec, request.spec["storage_class"]

        async def listed(path: str) -> list[Object] | None:
            return await lookups.once(path, lambda: self.api.listing_if_allowed(path))

        if spec["host_path"]:
            if await listed(_VOLUMES) is None:
                message = "you have no right to PersistentVolumes; use `storage_class`"
                raise SettingError("kubernetes.host_path", message)
            return False
        classes = None if is_pending(wanted) else await listed(_CLASSES)
        if classes is None:
            return True
        for each in sorted(classes, key=lambda each: each["metadata"]["creationTimestamp"], reverse=True):
            is_default = (each["metadata"].get("annotations") or {}).get(_IS_DEFAULT) == "true"
            if each["metadata"]["name"] == wanted or (is_default and not wanted):
                if each.get("reclaimPolicy") == "Retain":
                    message = f"the storage class {each['metadata']['name']} keeps a volume's disk after `down`"
                    lookups.warn(request, "", f"{message}; delete its PersistentVolume yourself, or name another class")
                return bool(each.get("volumeBindingMode") == "WaitForFirstConsumer")
        # Volumes made by hand need no class object.
        volumes = await listed(_VOLUMES)
        if volumes is None or any((each["spec"].get("storageClassName") or None) == wanted for each in volumes):
            return False
        names = [each["metadata"]["name"] for each in classes]
        if wanted:
            fix = suggest(wanted, names) if names else "it has none, so use `host_path`"
            raise SettingError("kubernetes.storage_class", f"the cluster has no storage class {wanted!r}; {fix}")
        fix = "give the volume a `storage_class` or a `host_path`"
        raise SettingError("", f"the cluster has no default storage class; {fix}")

    async def observe(self, query: Query) -> Iterable[Observed]:
        labels = selector(query.labels)
        needed = any(request.spec["host_path"] for request in query.expected)
        claims = await self.api.listing(self.path, labelSelector=labels)
        volumes = await (self.api.listing if needed else self.api.listing_if_allowed)(_VOLUMES, labelSelector=labels)
        namespace = self.api.namespace
        here = [each for each in volumes or () if each["spec"].get("claimRef", {}).get("namespace") == namespace]
        pairs: dict[str, dict[str, Object]] = {}
        for path, listed in ((self.path, claims), (_VOLUMES, here)):
            for found in filter(is_ours, listed):
                pairs.setdefault(found["metadata"]["name"], {})[path] = found
        return await events.explained(self.api, query, list(map(self._observe_pair, pairs.values())), claims)

    async def observe_by_id(self, request: Request[ClaimSpec]) -> Observed | None:
        paths = [self.path, _VOLUMES] if request.spec["host_path"] else [self.path]
        answers = {path: await self.api.find(item(path, str(request.id))) for path in paths}
        pair = {path: found for path, found in answers.items() if found}
        return self._observe_pair(pair) if pair else None

    def _observe_pair(self, pair: dict[str, Object]) -> Observed:
        """Translates what exists of a claim and its volume, each under its collection. `raw` lists the collections."""
        first, claim = next(iter(pair.values())), pair.get(self.path)
        if all(map(is_deleting, pair.values())):
            observed = report_deleting(first)
        elif claim and not is_deleting(claim):
            observed = self.observed(claim)
        elif claim or first.get("status", {}).get("phase") in ("Released", "Failed"):
            observed = report(first, Phase.FAILED, message="its claim has been deleted")
        elif first.get("status", {}).get("phase", "Pending") == "Pending":
            # A claim made before the cluster has taken its volume in is bound only at the next sweep, up to 15 s later.
            observed = report(first, Phase.PENDING, message="waiting for the cluster to take its PersistentVolume in")
        else:
            observed = report(first, Phase.INCOMPLETE)
        return dataclasses.replace(observed, raw=list(pair))

    def observed(self, found: Object) -> Observed:
        phase, outputs = found.get("status", {}).get("phase"), {"name": found["metadata"]["name"]}
        if phase == "Lost":
            return report(found, Phase.FAILED, message="its PersistentVolume is gone")
        if phase == "Bound" or notes_on(found).get("binds_late"):
            return report(found, Phase.READY, outputs)
        return report(found, Phase.PENDING, outputs, message="waiting for the cluster to bind a volume to its claim")

    async def create(self, request: Request[ClaimSpec]) -> Observed:
        if request.spec["host_path"]:
            return self._observe_pair({_VOLUMES: await self.api.create(_VOLUMES, self._host_volume(request))})
        return self._observe_pair({self.path: await self.api.create(self.path, self.body(request))})

    async def update(self, request: Request[ClaimSpec], observed: Observed) -> Observed | None:
        if "labels" in request.changed:
            for path in observed.raw:
                await self.api.call("PATCH", item(path, observed.id), {"metadata": {"labels": dict(request.labels)}})
        elif observed.phase == Phase.INCOMPLETE:
            await self.api.create(self.path, self.body(dataclasses.replace(request, name=observed.id)))
        return None

    async def delete(self, observed: Observed) -> None:
        # The claim even if it was not listed: it may have been made since.
        for path in dict.fromkeys([self.path, *(observed.raw or ())]):
            await self.api.delete(item(path, observed.id))

    def body(self, request: Request[ClaimSpec]) -> Object:
        spec = request.spec
        claim = {
            "accessModes": [spec["access_mode"]],
            "resources": {"requests": {"storage": _quantity(spec["size"])}},
            "storageClassName": spec["storage_class"],
        }
        if spec["host_path"]:
            claim.update(storageClassName="", volumeName=request.name)
        return {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": metadata(request, binds_late=request.resolved.get("binds_late")),
            "spec": claim,
        }

    def _host_volume(self, request: Request[ClaimSpec]) -> Object:
        spec = request.spec
        volume = {
            "accessModes": [spec["access_mode"]],
            "capacity": {"storage": _quantity(spec["size"])},
            "hostPath": {"path": spec["host_path"], "type": "DirectoryOrCreate"},
            "persistentVolumeReclaimPolicy": "Retain",  # the folder may have been there before us
            "claimRef": {"namespace": self.api.namespace, "name": request.name},  # no other claim can take it
        }
        if spec["node"]:
            term = {"key": "kubernetes.io/hostname", "operator": "In", "values": [spec["node"]]}
            volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [term]}]}}
        return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata(request), "spec": volume}


def _quantity(size: int) -> str:
    return f"{-(-size // 1024)}Ki"
