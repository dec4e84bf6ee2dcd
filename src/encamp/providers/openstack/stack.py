"""A Heat stack.

Each create and update carries a new revision in the stack's tags. A status counts only under the revision that
was last asked for, so the `_COMPLETE` or `_FAILED` of an earlier operation is never taken for that of this one.
"""

from __future__ import annotations

import dataclasses
import math
import re
import secrets
from collections import deque
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from encamp.provider import (
    Declared,
    Label,
    Lookups,
    Observed,
    PermanentError,
    Phase,
    Query,
    Request,
    Resource,
    SettingError,
    Stack,
    TransientError,
    digest,
    is_pending,
)
from encamp.providers.openstack import errors, labels, template
from encamp.providers.openstack.api import Item
from encamp.providers.openstack.base import Expected, NamedKind, without_none
from encamp.providers.openstack.collection import ApiCollection
from encamp.providers.openstack.errors import RefusalError

if TYPE_CHECKING:
    from encamp.providers.openstack import OpenStackProvider

_REVISION = "encamp.revision"
_USED = re.compile(r"(?<!\$)\$\{((?:networks|volumes|security_groups)\.[^}]+)\.\w+\}")
_DEEPEST = 5  # levels of nested stacks, which is also Heat's own limit


class StackSpec(template.Package):
    parameters: dict[str, Any]
    timeout: float | None


class _Stacks(ApiCollection):
    async def all(self, **query: Any) -> list[Item]:
        query = {"name" if key == "stack_name" else key: value for key, value in query.items()}
        return await super().all(**query)

    async def by_id(self, item_id: str) -> Item | None:
        return next((stack for stack in await self.all(id=item_id) if stack["id"] == item_id), None)


class HeatStack(NamedKind):
    understands = frozenset({"template", "parameters", "environment_files"})
    outputs = frozenset({"managed", "outputs"})
    updatable = frozenset({"template", "files", "environment_files", "parameters", "timeout"})
    holds_data = idempotent = mends = True
    timeout = 3600.0

    def __init__(self, provider: OpenStackProvider) -> None:
        super().__init__(provider)
        # So that a DELETE_FAILED of ours is told from one that we found.
        self._deleted: deque[str] = deque(maxlen=10_000)

    @property
    def collection(self) -> ApiCollection:
        return _Stacks(self.api.heat, "stack", "/stacks", "stacks", name_field="stack_name")

    def expand(self, declared: Declared[Stack]) -> Iterable[Resource]:
        stack = declared.settings
        if not stack.template:
            raise SettingError("template", "a stack needs one; name its HOT file")
        package = template.load(declared.read, stack.template, stack.environment_files, stack.parameters)
        spec = StackSpec(**package, parameters=without_none(stack.parameters), timeout=stack.timeout)
        # Its resources may be on what its parameters name, which therefore must outlive it.
        return [Resource(declared.key, "stack", spec, tuple(dict.fromkeys(_USED.findall(str(stack.parameters)))))]

    async def resolve(self, request: Request[StackSpec], lookups: Lookups) -> Mapping[str, Any]:
        is_restricted, fix = (await self.api.identity()).is_restricted, "log in by password"
        if is_restricted:
            raise SettingError("", f"Heat makes a trust, which a restricted application credential may not; {fix}")
        if is_restricted is not None:
            message = "Heat makes a trust, which a patched Keystone refuses to every application credential"
            lookups.warn(request, "", f"{message}; if it fails, {fix}")
        parameters = request.spec["parameters"]
        known = {name: value for name, value in parameters.items() if not is_pending(str(value))}
        package = {**_package(request), "parameters": known}

        async def validate() -> None:
            try:
                await self.api.heat.call("POST", "/validate", package)
            except RefusalError as error:
                # A condition may read a parameter that is not known yet. It is checked again once it is.
                if known == parameters or "was not provided" not in str(error):
                    raise SettingError("template", str(error)) from error

        await lookups.once(f"template {digest(package)}", validate)
        return {"revision": secrets.token_hex(5)}

    async def _details(self, stack: Item) -> Item | None:
        answer = await self.api.heat.try_call("GET", _path(stack))
        return answer["stack"] if answer and answer["stack"]["stack_status"] != "DELETE_COMPLETE" else None

    async def describe(self, item: Item, request: Request[StackSpec]) -> Observed:
        found = _observed(await self._details(item) or item, None)
        if found.phase != Phase.READY:
            raise SettingError("external", f"the stack cannot be used while {found.message}")
        return found

    async def ours(self, query: Query) -> list[Item]:
        return await self.collection.all(tags=",".join(labels.as_tags(query.labels)) or None)

    async def translate(self, items: list[Item], expected: Expected[StackSpec], outputs: bool) -> Iterable[Observed]:
        found = []
        for stack in items:
            if stack["stack_status"] != "DELETE_COMPLETE":
                request = expected.get(_tags(stack).get(Label.TOKEN) or stack["id"])
                found.append(await self._in_full(stack, request) if request and outputs else _observed(stack, request))
        return filter(None, found)

    async def _in_full(self, stack: Item, request: Request[StackSpec]) -> Observed | None:
        """Translates a stack with what a listing lacks: its outputs, or the resources that made it fail."""
        listed = _observed(stack, request)
        if listed.phase == Phase.READY:
            details = await self._details(stack)
            return _observed(details, request) if details else None
        if listed.phase != Phase.FAILED:
            return listed
        answer = await self.api.heat.try_call("GET", f"{_path(stack)}/resources", query={"nested_depth": _DEEPEST})
        failed = [each for each in (answer or {}).get("resources", ()) if each["resource_status"].endswith("_FAILED")]
        innermost = [each for each in failed if not any(link["rel"] == "nested" for link in each["links"])] or failed
        causes = [
            f"{each['resource_name']} ({each['resource_type']}): {_line(each['resource_status_reason'])}"
            for each in innermost[:3]
        ]
        news = [cause for cause in causes if cause.rpartition(": ")[2] not in listed.message]
        message = "; ".join([listed.message, *news])
        return dataclasses.replace(listed, message=message, error=errors.as_no_capacity(message))

    async def create(self, request: Request[StackSpec]) -> Observed:
        made = await self.api.heat.try_call("POST", "/stacks", {"stack_name": request.name, **_body(request)}, [409])
        if made is None:
            raise TransientError("an earlier call has made it")
        stack = {"id": made["stack"]["id"], "stack_name": request.name, "stack_status": "CREATE_IN_PROGRESS"}
        return Observed(stack["id"], Phase.PENDING, request.labels, message="it is in CREATE_IN_PROGRESS", raw=stack)

    async def update(self, request: Request[StackSpec], observed: Observed) -> None:
        """Sends the update, unless an operation is under way. After that the stack is INCOMPLETE, and is sent it."""
        stack = await self.collection.by_id(observed.id)
        if stack and _tags(stack).get(_REVISION) != request.resolved["revision"] and not _is_busy(stack):
            await self.api.heat.try_call("PUT", _path(stack), _body(request), [409])

    async def delete(self, observed: Observed) -> None:
        stack = observed.raw or await self.collection.by_id(observed.id)  # its path has its name
        if stack is None:
            return
        if stack["stack_status"] == "DELETE_FAILED" and observed.id in self._deleted:
            self._deleted.remove(observed.id)
            raise PermanentError(observed.message)
        await self.api.heat.try_call("DELETE", _path(stack), transient=[409])
        if observed.id not in self._deleted:
            self._deleted.append(observed.id)


def _path(stack: Item) -> str:
    return f"/stacks/{quote(stack['stack_name'], safe='')}/{stack['id']}"


def _package(request: Request[StackSpec]) -> template.Package:
    spec = request.spec
    return {"template": spec["template"], "files": spec["files"], "environment_files": spec["environment_files"]}


def _body(request: Request[StackSpec]) -> dict[str, Any]:
    return {
        **_package(request),
        "parameters": request.spec["parameters"],
        "tags": ",".join(labels.as_tags({**request.labels, _REVISION: request.resolved["revision"]})),
        "timeout_mins": math.ceil((request.spec["timeout"] or HeatStack.timeout) / 60),
        "disable_rollback": True,  # a rollback would delete the failing resource, and its reason with it
    }


def _tags(stack: Item) -> dict[str, str]:
    return dict(tag.split("=", 1) for tag in stack.get("tags") or () if "=" in tag)


def _is_busy(stack: Item) -> bool:
    return str(stack["stack_status"]).endswith("_IN_PROGRESS")


def _line(text: str | None) -> str:
    return " ".join((text or "").split()).rstrip(".")


def _observed(stack: Item, request: Request[StackSpec] | None) -> Observed:
    status, tags = stack["stack_status"], _tags(stack)
    message, outputs = f"it is in {status}", None
    wanted = request.resolved.get("revision") if request else None  # an adopted one has none
    if _is_busy(stack):
        phase = Phase.DELETING if status.startswith("DELETE") else Phase.PENDING
    elif wanted and tags.get(_REVISION) != wanted and not status.startswith("DELETE"):
        phase, message = Phase.INCOMPLETE, "it has yet to be updated"
    elif status.endswith("_FAILED") or status in ("ROLLBACK_COMPLETE", "SUSPEND_COMPLETE"):
        phase, message = Phase.FAILED, f"{message}: {_line(stack['stack_status_reason'])}"
    else:
        phase, message = Phase.READY, ""
        if "outputs" in stack:
            known = [each for each in stack["outputs"] or () if not each.get("output_error")]
            values = {each["output_key"]: each["output_value"] for each in known}
            outputs = {"managed": True, "name": stack["stack_name"], "outputs": values}
    return Observed(stack["id"], phase, labels.among(tags), outputs, message, raw=stack)
