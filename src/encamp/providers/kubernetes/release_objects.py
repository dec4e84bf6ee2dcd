"""A release's objects: which of them its chart wants kept, and which helm would leave for no such reason."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from urllib.parse import quote

import yaml

from encamp.provider import PermanentError, in_thread
from encamp.providers.kubernetes.api import Api, ForbiddenError, Object, item
from encamp.providers.kubernetes.release_history import Revision

_POLICY = "helm.sh/resource-policy"
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_DEEPEST = 200
_HOLD_OTHERS = ("CustomResourceDefinition", "Namespace")  # deleting one of these deletes what others have made


class Address(NamedTuple):
    version: str
    kind: str
    namespace: str  # passed over for a kind that has none
    name: str

    @classmethod
    def of(cls, body: Object, namespace: str) -> Address:
        metadata = body["metadata"]
        return cls(body["apiVersion"], body["kind"], metadata.get("namespace") or namespace, metadata["name"])


class Finder:
    """Finds objects of any kind, and asks only once what each group of the API serves."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._served: dict[str, list[Object]] = {}

    async def collection(self, version: str, kind: str, namespace: str) -> tuple[str, str | None] | None:
        """The path of such objects and their namespace, or None if the cluster has no such kind."""
        group = f"/apis/{version}" if "/" in version else f"/api/{version}"
        if group not in self._served:
            self._served[group] = (await self._api.find(group) or {}).get("resources", [])
        for served in self._served[group]:
            if served["kind"] == kind and "/" not in served["name"]:
                within = f"/namespaces/{quote(namespace, safe='')}" if served["namespaced"] else ""
                return f"{group}{within}/{served['name']}", namespace if within else None
        return None

    async def find(self, address: Address) -> tuple[str, Object] | None:
        """Returns an object's path, and the object. What these credentials may not see, they have not made."""
        collection = await self.collection(*address[:3])
        try:
            found = collection and await self._api.find(item(collection[0], address.name))
        except ForbiddenError:
            return None
        return (item(collection[0], address.name), found) if collection and found else None


async def bodies(manifests: Iterable[str]) -> list[Object]:
    """The objects in these texts, with every value as text."""
    texts = list(dict.fromkeys(manifests))
    return await in_thread(lambda: [body for text in texts for body in _bodies(text)])


def _bodies(text: str) -> Iterator[Object]:
    try:
        depth = 0
        for event in yaml.parse(text, _LOADER):  # first, since the loader would overflow its stack
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _DEEPEST:
                raise yaml.YAMLError
        documents = [each for each in yaml.load_all(text, _LOADER) if isinstance(each, dict)]
    except yaml.YAMLError:
        raise PermanentError("the release's manifest cannot be read; remove it with `helm uninstall`") from None
    for document in documents:
        is_a_list = str(document.get("kind")).endswith("List")
        bodies = (document.get("items") or []) if is_a_list else [document]
        for body in bodies:
            if body.get("apiVersion") and body.get("kind") and (body.get("metadata") or {}).get("name"):
                yield body


async def survey(api: Api, revisions: Sequence[Revision]) -> tuple[list[Address], list[str]]:
    """What must be gone once the release is, and the names of what stays.

    Helm itself deletes only the last revision's objects, and none of its hooks'.
    """
    name, namespace, finder = revisions[-1].name, revisions[-1].namespace, Finder(api)
    plain = await bodies(each.content.get("manifest", "") for each in revisions)
    hooks = await bodies(hook["manifest"] for each in revisions for hook in each.hooks)
    files = revisions[-1].content["chart"].get("files") or ()
    definitions = await bodies(
        base64.b64decode(each["data"]).decode(errors="replace")
        for each in files
        if re.fullmatch(r"crds/.+\.(yaml|yml|json)", each["name"])
    )
    stays = {Address.of(body, namespace): _is_kept(body) for body in plain}
    stays.update((Address.of(body, namespace), not _is_disposable_hook(body, name)) for body in hooks)
    stays.update((Address.of(body, namespace), True) for body in definitions)
    staying = [each for each in stays if stays[each] and await finder.find(each)]
    for body in plain:
        if body["kind"] == "StatefulSet":
            staying += await _claims_of(api, body, namespace)
    return [each for each in stays if not stays[each]], sorted({f"{each.kind}/{each.name}" for each in staying})


async def remove(api: Api, addresses: Iterable[Address], name: str, namespace: str) -> list[str]:
    """Deletes those that are still this release's. Returns the names of any that have yet to go."""
    finder, left = Finder(api), []
    for address in addresses:
        path, found = await finder.find(address) or ("", None)
        if found and (_belongs(found, name, namespace) or _is_disposable_hook(found, name)):
            await api.delete(path, propagationPolicy="Background")  # by default, a Job's pods would stay
            if await api.find(path):
                left.append(f"{address.kind}/{address.name}")
    return left


async def pods(api: Api, namespace: str, name: str) -> list[Object]:
    """Lists a release's pods that have not finished, by the label that most charts give them."""
    chosen = {"labelSelector": f"app.kubernetes.io/instance={name}", "fieldSelector": "status.phase!=Succeeded"}
    return await api.listing_if_allowed(f"{item('/api/v1/namespaces', namespace)}/pods", **chosen) or []


async def unswept_hooks(revision: Revision) -> list[Address]:
    """The hooks that helm would have deleted after their run, and that would be in the way of the next."""
    policies = ((hook, hook.get("delete_policies")) for hook in revision.hooks)
    passing = (hook["manifest"] for hook, policy in policies if policy and "before-hook-creation" not in policy)
    return [Address.of(body, revision.namespace) for body in await bodies(passing)]


def _annotations(body: Object) -> Object:
    annotations = body["metadata"].get("annotations")
    return annotations if isinstance(annotations, dict) else {}


def _is_kept(body: Object) -> bool:
    return _POLICY in _annotations(body)  # helm deletes none that has it, whatever it says


def _belongs(found: Object, name: str, namespace: str) -> bool:
    owner = [_annotations(found).get(f"meta.helm.sh/release-{part}") for part in ("name", "namespace")]
    return owner == [name, namespace] and not _is_kept(found)


def _is_disposable_hook(body: Object, release: str) -> bool:
    """Helm marks no hook with its release, so one that does not bear the release's name may be another's too."""
    labels = body["metadata"].get("labels")
    is_named = release in body["metadata"]["name"] or (isinstance(labels, dict) and release in labels.values())
    return "helm.sh/hook" in _annotations(body) and is_named and not _is_kept(body) and body["kind"] not in _HOLD_OTHERS


async def _claims_of(api: Api, stateful_set: Object, namespace: str) -> list[Address]:
    spec, its = stateful_set.get("spec") or {}, Address.of(stateful_set, namespace)
    policy, templates = spec.get("persistentVolumeClaimRetentionPolicy"), spec.get("volumeClaimTemplates")
    if not isinstance(templates, list) or (isinstance(policy, dict) and policy.get("whenDeleted") == "Delete"):
        return []
    stems = {f"{template['metadata']['name']}-{its.name}" for template in templates}
    claims = await api.listing_if_allowed(f"{item('/api/v1/namespaces', its.namespace)}/persistentvolumeclaims")
    names = (claim["metadata"]["name"] for claim in claims or ())
    return [Address("v1", "PersistentVolumeClaim", its.namespace, n) for n in names if n.rpartition("-")[0] in stems]
