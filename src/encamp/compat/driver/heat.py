"""The Heat driver: Create, Adopt and Delete of one stack, and finding a network."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar
from urllib.parse import quote

from encamp.compat.driver import documents, networks, wire
from encamp.compat.driver.base import Driver, Job
from encamp.compat.driver.location import Location, failing_as
from encamp.compat.driver.wire import Code
from encamp.engine import making
from encamp.engine.removing import destroy
from encamp.errors import InputError
from encamp.playbooks.folders import write_private
from encamp.playbooks.properties import Properties
from encamp.provider import Kind, Observed, PermanentError, Phase, Query, Request, TransientError
from encamp.providers.openstack import OpenStackProvider
from encamp.providers.openstack.api import Item
from encamp.providers.openstack.stack import HeatStack
from encamp.spec.packages import is_key

_ENTRY = "InfrastructureStack"
_CLOUD = "encamp-deployment-location"
_SCOPES = ("tenant", "project", "domain", "user_domain", "project_domain", "default_domain")
_LOGIN = ("username", "user_id", "password", "trust_id", *(f"{of}_{by}" for of in _SCOPES for by in ("name", "id")))
_LONGEST_NAME = 255


class _CallersStack(HeatStack):
    """A stack that is found by its id or name, and not by tags, so that one made by another driver will do."""

    timeout = 3700.0  # Heat gives up after an hour, and says why

    async def details(self, name_or_id: str) -> Item | None:
        answer = await self.api.heat.try_call("GET", f"/stacks/{quote(name_or_id, safe='')}")
        return answer["stack"] if answer and answer["stack"]["stack_status"] != "DELETE_COMPLETE" else None

    async def observe(self, query: Query) -> Iterable[Observed]:
        return filter(None, [await self.observe_by_id(wanted) for wanted in query.expected])

    async def observe_by_id(self, request: Request) -> Observed | None:
        stack = await self.details(request.id or request.name)
        return _observed(stack, request) if stack else None

    async def create(self, request: Request) -> Observed:
        body = {"stack_name": request.name, **request.spec, "disable_rollback": True}
        made = await self.api.heat.try_call("POST", "/stacks", body, ignore=[409])
        if made is None:
            raise TransientError("an earlier request has made it")
        return Observed(made["stack"]["id"], Phase.PENDING, request.labels)


def _observed(stack: Item, wanted: Request) -> Observed:
    status, outputs, error = stack["stack_status"], None, None
    message = f"the stack is in {status}: {' '.join((stack.get('stack_status_reason') or '').split())}".rstrip(": ")
    if status.endswith("_FAILED") or status.startswith("SUSPEND") or status == "ROLLBACK_COMPLETE":
        phase, error = Phase.FAILED, PermanentError(message)
    elif status.endswith("_IN_PROGRESS") or status == "INIT_COMPLETE":
        phase = Phase.DELETING if status.startswith("DELETE") else Phase.PENDING
    else:
        phase = Phase.READY
        outputs = {"outputs": {each["output_key"]: each["output_value"] for each in stack.get("outputs") or ()}}
    return Observed(stack["id"], phase, wanted.labels, outputs, message, error, raw=stack)


class _Heat(OpenStackProvider):
    kinds: ClassVar[dict[str, type[Kind[Any]]]] = {"stack": _CallersStack}
    pace = (0.5, 5.0)

    async def cloud_identity(self) -> str:
        return ""  # each request names its cloud, and no record outlives one


class HeatDriver(Driver):
    announces = True
    provider = _Heat

    async def plan(self, job: Job) -> Mapping[str, Any]:
        request, step = job.request, job.request.step.capitalize()
        if step not in ("Create", "Adopt", "Delete"):
            offer = "it has Create, Adopt and Delete"
            raise InputError(f"the Heat driver does not support the step {request.step}; {offer}")
        existing = _existing(step, request.properties)
        body = _body(request) if step == "Create" and not existing else None
        location = _location_of(job)
        if body:
            await location.ask(lambda: location.provider.api.heat.call("POST", "/validate", body))
        elif existing:
            found = await location.ask(lambda: _CallersStack(location.provider).details(str(existing)))
            if step != "Delete" and (not found or found["stack_status"].startswith("DELETE")):
                raise InputError(f"the stack {existing} does not exist, or is being deleted")
            existing = found["id"] if found else None
        return {"step": step, "existing": existing, "body": body}

    async def perform(self, job: Job, plan: Mapping[str, Any]) -> None:
        properties, existing = job.request.properties, plan["existing"]
        name = _name(properties.system, job.id)
        record = _location_of(job).record("stack", "stack", plan["body"] or {}, name, existing)
        with failing_as(Code.INFRASTRUCTURE):
            if plan["step"] == "Delete":
                job.announce({})
                await destroy(job.context, record)
                job.outcome.topology = dict.fromkeys(properties.topology.keys() & {_ENTRY})
                return
            observed = None if existing else await making.create(job.context, record)
            job.outcome.topology = {_ENTRY: {"id": record.id, "type": "Openstack"}}
            job.announce(job.outcome.topology)
            await making.settle(job.context, record, observed, True, None)
        job.outcome.outputs = record.outputs["outputs"]

    async def find(self, job: Job) -> Mapping[str, Any] | None:
        search, location = networks.Search(job.request), _location_of(job)
        return await location.ask(lambda: search.among(location.provider.api.neutron))


def _location_of(job: Job) -> Location[_Heat]:
    """The caller's cloud. Nothing of its login is a path, a plug-in or a variable of this server's."""
    given = job.request.location["properties"]
    if str(given.get("os_auth_enabled", True)).lower() == "false":
        raise InputError("os_auth_enabled: false is not supported, since Heat is found through Keystone")
    for name in ("os_api_url", "os_auth_api", "os_auth_password"):
        if not given.get(name):
            raise InputError(f"deploymentLocation.properties has no `{name}`")
    url = f"{str(given['os_api_url']).rstrip('/')}/{str(given['os_auth_api']).lstrip('/')}"
    if not re.match("https?://", url):
        raise InputError("os_api_url must start with http:// or https://")
    auth = {name: str(given[f"os_auth_{name}"]) for name in _LOGIN if given.get(f"os_auth_{name}")}
    cloud: dict[str, Any] = {"auth_type": "password", "auth": {"auth_url": url, **auth}}
    for name in ("cacert", "cert", "key"):
        if given.get(f"os_{name}"):
            cloud[name] = write_private(job.folder / f"{name}.pem", str(given[f"os_{name}"]))
    file = write_private(job.folder / "clouds.json", json.dumps({"clouds": {_CLOUD: cloud}}))
    return Location(job, {"cloud": _CLOUD, "clouds_file": file, "listing_lag": 5.0})


def _existing(step: str, properties: Properties) -> str | None:
    """The stack that the request names, if it names one."""
    topology = properties.topology
    if step == "Adopt":
        if len(topology) != 1:
            raise InputError(f"Adopt needs exactly one entry in associatedTopology, not {len(topology)}")
        return str(next(iter(topology.values()))["id"])
    if step == "Delete":
        return str(topology[_ENTRY]["id"]) if _ENTRY in topology else None
    given = str(properties.resource.get("stack_id") or "").strip()
    return None if given in ("", "0") else given


def _name(system: Mapping[str, Any], request_id: str) -> str:
    has_both = system.get("resourceName") and system.get("resourceId")
    name = f"{system['resourceName']}.{system['resourceId']}" if has_both else f"s{request_id}"
    name = re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[-_LONGEST_NAME:]
    return name if name[0].isalpha() else f"s{name[1 - _LONGEST_NAME :]}"


def _body(request: wire.Request) -> dict[str, Any]:
    files, properties = request.files, request.properties
    kind = str(properties.request.get("template-type") or "").upper()
    if kind not in ("", "HEAT", "TOSCA"):
        raise InputError(f"template-type must be HEAT, not {kind!r}")
    name = documents.named(files, "heat")
    if kind == "TOSCA" or (not (name or kind) and documents.named(files, "tosca")):
        raise InputError("translating TOSCA to HOT is not supported; put a heat.yaml in the driver files")
    template = documents.text_of(files, name or "heat.yaml")
    offered: dict[str, Any] = {}
    for key, value in {**properties.resource, **{f"system_{k}": v for k, v in properties.system.items()}}.items():
        if is_key(value):
            halves = {f"{key}_public": value.get("publicKey"), f"{key}_private": value["privateKey"]}
            offered.update({key: value.get("keyName"), **halves})
        else:
            offered[key] = value
    declared = documents.mapping(documents.document(str(name), template).get("parameters"), f"{name}: parameters")
    extra = [each for each in files.contents if each.startswith("files/")]
    return {
        "template": template,
        "files": {each.removeprefix("files/"): documents.text_of(files, each) for each in extra},
        "parameters": {key: offered[key] for key in declared if offered.get(key) is not None},
    }
