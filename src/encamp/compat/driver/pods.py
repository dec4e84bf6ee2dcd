"""The earlier Kubernetes driver's storage, networks and pods, as the provider's volumes, networks and machines."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from encamp.compat.driver.base import SITE, Job
from encamp.compat.driver.cluster import Cluster
from encamp.compat.driver.documents import Tosca, mapping, sequence
from encamp.compat.driver.kegd import safe_name
from encamp.compat.driver.location import Location, failing_as
from encamp.compat.driver.wire import Code, Request, StepError
from encamp.engine import making, sweeping
from encamp.engine.context import fill
from encamp.engine.lookups import SiteLookups
from encamp.engine.pacing import together
from encamp.errors import InputError, SettingError
from encamp.model import Label
from encamp.provider import Declared, Machine, Network, Resource, Volume
from encamp.records import Record
from encamp.spec import references
from encamp.text import label_value

# In the order of creation: the kind, its section of the file, and its declaration.
_TYPES: dict[str, tuple[str, str, Any]] = {
    "accanto.nodes.K8sStorage": ("volume", "volumes", Volume),
    "accanto.nodes.K8sNetwork": ("network", "networks", Network),
    "accanto.nodes.K8sCompute": ("machine", "machines", Machine),
}
_OBJECTS = {
    "volume": "v1:PersistentVolumeClaim",
    "network": "k8s.cni.cncf.io/v1:NetworkAttachmentDefinition",
    "machine": "v1:Pod",
}


def read(request: Request, name: str) -> dict[str, Any]:
    """The resources behind the file's nodes, and where each output comes from. Raises InputError."""
    step = request.step.capitalize()
    if step not in ("Create", "Delete"):
        raise InputError(f"{name} does not support the step {request.step}; it has Create and Delete")
    if step == "Delete":
        return {"step": step}
    tosca = Tosca(request.files, name, {**request.properties.system, **request.properties.resource})
    types = {node: next((each for each in tosca.lineage(node) if each in _TYPES), "") for node in tosca.nodes}
    unknown = [node for node in types if not types[node]]
    if unknown:
        raise InputError(f"{name}: {unknown[0]} is of a type that is not supported; choose from {', '.join(_TYPES)}")
    return {"step": step, "resources": list(_resources(tosca, types)), "outputs": _outputs(tosca, types)}


def _resources(tosca: Tosca, types: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    for node in types:
        try:
            resource = _resource(tosca, node, types)
        except (SettingError, ValidationError) as error:
            faults = error.errors() if isinstance(error, ValidationError) else ()
            said = next((f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in faults), error)
            raise InputError(f"{tosca.name}: {node}: {said}") from None
        yield {"key": resource.key, "kind": resource.kind, "spec": resource.spec, "external": resource.external}


def _outputs(tosca: Tosca, types: Mapping[str, str]) -> dict[str, list[Any]]:
    outputs = {}
    for output, (node, what) in tosca.outputs().items():
        kind = _TYPES[types[node]][0] if node else None
        if node and (kind, what) not in (("network", "address"), ("machine", "private_address"), ("machine", "name")):
            offer = "a network's address, or a pod's name or private_address"
            raise InputError(f"{tosca.name}: the output {output} can be {offer}")
        outputs[output] = [node and _plain(node), what]
    return outputs


def _plain(node: str) -> str:
    return safe_name([node])


def _resource(tosca: Tosca, node: str, types: Mapping[str, str]) -> Resource:
    kind, section, model = _TYPES[types[node]]
    given, name = references.escaped(tosca.properties(tosca.nodes[node])), _plain(node)
    settings: dict[str, Any]
    own: dict[str, Any]
    if kind == "volume":
        size, path = str(given.get("size")), given.get("hostpath") or given.get("host_path")
        settings = {"size": f"{size}Gi" if re.fullmatch(r"[\d.]+", size) else size}
        own = {"host_path": path} if path else {"storage_class": given.get("class")}
    elif kind == "network":
        if not given.get("subnet"):
            return Resource(f"{section}.{name}", kind, {"name": str(given.get("name", node))}, external=True)
        span = {"start": given.get("range_start"), "end": given.get("range_end")}
        settings = {"cidr": given["subnet"]}
        own = {"bridge": given.get("bridge"), "range": span if span["start"] else None}
    else:
        settings = {"image": given.get("image"), "connection": "exec", **_links(tosca, node, types)}
        ports = [{"containerPort": _port(given["container_port"])}] if given.get("container_port") else []
        # The orchestrator never looks again, so the kubelet must restart what ends.
        own = {"container": {"ports": ports}, "pod": {"restartPolicy": "Always"}}
    handler: Any = Cluster.kinds[kind]
    options = handler.Options.model_validate(own)
    declared = Declared(f"{section}.{name}", name, SITE, model.model_validate(settings), options, _no_file, name)
    resource: Resource = next(each for each in handler(None).expand(declared) if each.key == declared.key)
    return resource


def _port(given: Any) -> int:
    if not re.fullmatch("[0-9]{1,5}", str(given)):
        raise SettingError("", "container_port must be a number")
    return int(given)


def _no_file(path: str, setting: str) -> str:
    raise SettingError(setting, "cannot name a file")


def _links(tosca: Tosca, node: str, types: Mapping[str, str]) -> dict[str, list[Any]]:
    links: dict[str, list[Any]] = {"volumes": [], "networks": []}
    for requirement in sequence(tosca.nodes[node].get("requirements"), f"{tosca.name}: {node}: requirements"):
        for needed in mapping(requirement, f"{tosca.name}: {node}: requirements").values():
            link = needed if isinstance(needed, dict) else {"node": needed}
            target = str(link.get("node"))
            kind = _TYPES[types[target]][0] if target in types else None
            if kind not in ("volume", "network"):
                raise SettingError("", f"it requires {target!r}, which is no storage or network of this file")
            relationship = link.get("relationship")
            mount = tosca.properties(relationship).get("location") if isinstance(relationship, dict) else None
            name = _plain(target)
            links[f"{kind}s"].append({"volume": name, "mount": references.escaped(mount)} if kind == "volume" else name)
    return links


async def perform(job: Job, location: Location[Cluster], described: Mapping[str, Any]) -> None:
    with failing_as(Code.INFRASTRUCTURE):
        if described["step"] == "Delete":
            job.outcome.topology = await _delete(job, location)
            return
        lookups = SiteLookups(location.context, SITE, dry_run=False)
        try:
            for kind in _OBJECTS:
                resources = [each for each in described["resources"] if each["kind"] == kind]
                await together(_make(job, location, each, lookups) for each in resources)
        finally:
            await lookups.aclose()
    job.outcome.outputs = outputs_of(described["outputs"], location.context.records)


def outputs_of(wanted: Mapping[str, Any], records: Mapping[str, Record]) -> dict[str, Any]:
    pods = {key.partition(".")[2]: record.outputs for key, record in records.items() if record.kind == "machine"}
    outputs = {"host": next(iter(pods.values()))["name"]} if pods else {}
    for name, (node, what) in wanted.items():
        if node and what == "address":
            outputs[name] = next((pod["addresses"][node] for pod in pods.values() if node in pod["addresses"]), None)
        else:
            outputs[name] = pods[node]["name" if what == "name" else "address"] if node else what
    return outputs


async def _make(job: Job, location: Location[Cluster], wanted: Mapping[str, Any], lookups: SiteLookups) -> None:
    context, system = location.context, job.request.properties.system
    record = location.record(wanted["key"], wanted["kind"], fill(wanted["spec"], context.records))
    kind, node = context.kind(record), record.key.partition(".")[2]
    if wanted["external"]:
        found = await location.cloud.call(lambda: kind.find(context.request(record)))
        if not found:
            raise StepError(Code.NOT_FOUND, f"there is no network {record.spec['name']!r}; make it, or give a subnet")
        record.id = found.id
        return
    record.name = safe_name([f"{system['resourceName']}-{node}"], longest=54) + f"-{record.token}"
    record.labels[Label.RESOURCE] = label_value(record.key)
    record.labels["infrastructure_id"] = label_value(str(system["resourceId"]))
    record.resolved = dict(await location.cloud.call(lambda: kind.check(context.request(record), lookups)))
    observed = await making.create(context, record)
    if observed.labels.get(Label.ID) != record.labels[Label.ID]:
        raise StepError(Code.ALREADY_EXISTS, f"{record.name} exists already, and is not this resource's")
    entry = _entry(location, record.kind, record.name)
    job.outcome.topology[entry] = {"id": record.name, "type": _OBJECTS[record.kind]}
    await making.settle(context, record, observed, True, None)


async def _delete(job: Job, location: Location[Cluster]) -> dict[str, Any]:
    found = await sweeping.find(location.cloud, location.labels, _OBJECTS)
    await sweeping.delete(location.cloud, found, job.context.consent, lambda gone: job.progress(f"{gone.key} deleted"))
    known = [name for name, each in job.request.properties.topology.items() if each["type"] in _OBJECTS.values()]
    return dict.fromkeys([*known, *(_entry(location, each.kind, each.observed.id) for each in found)])


def _entry(location: Location[Cluster], kind: str, name: str) -> str:
    return f"{_OBJECTS[kind]}:{location.provider.api.namespace}:{name}"
