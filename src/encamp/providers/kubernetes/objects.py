"""What all kinds share: each is a labelled object in the namespace, and its name is its id."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from encamp.provider import Kind, Label, Observed, Phase, Query, Request
from encamp.providers.kubernetes import events
from encamp.providers.kubernetes.api import Api, Object, item, selector

if TYPE_CHECKING:
    from encamp.providers.kubernetes.provider import KubernetesProvider  # noqa: F401 (named as text below)

# What the file said that the object cannot tell, so that a listing alone gives its phase and outputs.
_NOTES = "encamp.notes"


def metadata(request: Request, **notes: Any) -> Object:
    kept = {name: value for name, value in notes.items() if value}
    annotations = {_NOTES: json.dumps(kept)} if kept else {}
    return {"name": request.name, "labels": dict(request.labels), "annotations": annotations}


def annotation(found: Object, name: str) -> Any:
    """Returns an annotation's JSON value, or None."""
    try:
        return json.loads((found["metadata"].get("annotations") or {}).get(name, ""))
    except ValueError:
        return None


def notes_on(found: Object) -> Object:
    notes = annotation(found, _NOTES)
    return notes if isinstance(notes, dict) else {}


def is_ours(found: Object) -> bool:
    """Whether Encamp made it. Labels alone will not do: somebody's copy of one of ours has them too."""
    token = (found["metadata"].get("labels") or {}).get(Label.TOKEN)
    return bool(token and found["metadata"]["name"].endswith(token))


def is_deleting(found: Object) -> bool:
    return "deletionTimestamp" in found["metadata"]


def report(found: Object, phase: Phase, outputs: Mapping[str, Any] | None = None, **more: Any) -> Observed:
    return Observed(found["metadata"]["name"], phase, found["metadata"].get("labels") or {}, outputs, **more)


def report_deleting(found: Object) -> Observed:
    holders = ", ".join(found["metadata"].get("finalizers") or ())
    message = f"it is held by the finalizer {holders}" if holders else "it is ending"
    return report(found, Phase.DELETING, message=message)


def merged(base: Any, over: Any) -> Any:
    """Lays `over` on `base`: mappings merge key by key, lists are added to, and anything else is replaced."""
    if isinstance(base, dict) and isinstance(over, dict):
        return {**base, **{key: merged(base.get(key), value) for key, value in over.items()}}
    return [*base, *over] if isinstance(base, list) and isinstance(over, list) else over


class ObjectKind(Kind["KubernetesProvider"]):
    plural: ClassVar[str]
    group: ClassVar[str] = "/api/v1"
    holds_data: ClassVar[bool] = False
    idempotent = relabels = True
    timeout = 300.0

    @property
    def api(self) -> Api:
        return self.provider.api

    @property
    def path(self) -> str:
        return self.api.path(self.plural, self.group)

    @abstractmethod
    def body(self, request: Request) -> Object:
        """The object to create."""

    @abstractmethod
    def observed(self, found: Object) -> Observed:
        """Translates an object that is not being deleted."""

    def current_state(self, found: Object) -> Observed:
        return report_deleting(found) if is_deleting(found) else self.observed(found)

    async def find(self, request: Request) -> Observed | None:
        found = await self.api.find(item(self.path, request.spec["name"]))
        return self.observed(found) if found and not is_deleting(found) else None

    async def observe(self, query: Query) -> Iterable[Observed]:
        listed = await self.api.listing(self.path, labelSelector=selector(query.labels))
        ours = list(filter(is_ours, listed))
        return await events.explained(self.api, query, list(map(self.current_state, ours)), ours)

    async def observe_by_id(self, request: Request) -> Observed | None:
        found = await self.api.find(item(self.path, str(request.id)))
        return self.current_state(found) if found else None

    async def create(self, request: Request) -> Observed:
        return self.current_state(await self.api.create(self.path, self.body(request)))

    async def update(self, request: Request, observed: Observed) -> Observed | None:
        await self.api.call("PATCH", item(self.path, observed.id), {"metadata": {"labels": dict(request.labels)}})
        return None

    async def delete(self, observed: Observed) -> None:
        await self.api.delete(item(self.path, observed.id))
