"""From a machine in the file to resources, and from a pod's spec to the object that is sent."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from typing import Any, Literal, TypedDict

from pydantic import Field

from encamp.provider import (
    Declared,
    Label,
    Line,
    Machine,
    Request,
    Resource,
    SettingError,
    Settings,
    Text,
    is_pending,
    reference,
)
from encamp.providers.kubernetes.api import Object
from encamp.providers.kubernetes.objects import merged, metadata
from encamp.providers.kubernetes.service import POD_LABEL, service_for
from encamp.providers.kubernetes.volume import KubernetesVolumeOptions, claim_spec

CONTAINER = "machine"
_NETWORKS = "k8s.v1.cni.cncf.io/networks"
_BRIDGED = "encamp.bridged"
# An idle machine still holds somebody's files, so an autoscaler must not evict it to save a node.
_STAYS = {"karpenter.sh/do-not-disrupt": "true", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
# Takes the user and the key as arguments. With no right to chown, it is running as that user already.
_AUTHORIZE = """
while IFS=: read -r name _ uid gid _ home _; do
  [ "$name" = "$1" ] || continue
  mkdir -p "$home" && umask 077 && mkdir -p "$home/.ssh" || exit
  printf '\\n%s\\n' "$2" >>"$home/.ssh/authorized_keys" || exit
  chown "$uid:$gid" "$home/.ssh" "$home/.ssh/authorized_keys"
  exit 0
done </etc/passwd
echo "the image has no user $1; set 'user' to one it has, such as root" | tee /dev/termination-log >&2
exit 1
"""


class KubernetesMachineOptions(Settings):
    """What a pod alone understands."""

    labels: dict[str, Text] = Field(default_factory=dict)
    annotations: dict[str, Text] = Field(default_factory=dict)
    container: dict[str, Any] = Field(
        default_factory=dict, description="Laid over the container, in the API's own words."
    )
    pod: dict[str, Any] = Field(default_factory=dict, description="Laid over the pod's spec, in the API's own words.")
    service_type: Literal["NodePort", "LoadBalancer", "ClusterIP"] | None = Field(
        None, description="Default: LoadBalancer with `public_ip`, else NodePort."
    )
    storage_class: Line | None = Field(None, description="Of the machine's own volumes.")


Interface = TypedDict("Interface", {"name": str, "as": str | None, "address": str | None})  # "as" is the file's name


class Mount(TypedDict):
    claim: str
    mount: str


class Login(TypedDict):
    user: str
    key: str | None


class PodSpec(TypedDict):
    image: str
    hostname: str | None
    command: list[str] | None
    environment: dict[str, str]
    ports: list[Object]
    cpus: float | None
    memory: int | None
    networks: list[Interface]
    volumes: list[Mount]
    ssh: Login | None
    kubernetes: dict[str, Any]  # KubernetesMachineOptions, where they differ from the defaults


def resources(declared: Declared[Machine]) -> Iterator[Resource]:
    machine, own = declared.settings, declared.options
    if not machine.image:
        raise SettingError("image", "a Kubernetes machine needs one")
    taken = [name for name in own.labels if name.startswith("encamp.")]
    if taken:
        raise SettingError("kubernetes.labels", f"{taken[0]} is Encamp's own; choose another name")
    if "name" in own.container:
        raise SettingError("kubernetes.container.name", f"it is always {CONTAINER!r}; remove this")
    if any(not interface.network for interface in machine.networks):
        raise SettingError("networks", "Kubernetes has no ports or pools; name one network")
    networks = [(f"networks.{each.network}", each) for each in machine.networks]
    volumes = []
    for number, disk in enumerate(machine.volumes, 1):
        if disk.boot or disk.device:
            raise SettingError("volumes", "a pod's volume is a folder; give it a `mount`, not `boot` or `device`")
        if disk.mount and not (disk.mount.startswith("/") or is_pending(disk.mount)):
            raise SettingError("volumes", f"`mount` must be an absolute path, such as /{disk.mount}")
        key = f"volumes.{disk.volume}" if disk.volume else f"volumes.disk{number}@{declared.name}"
        volumes.append((key, disk.mount or f"/mnt/{disk.volume or f'disk{number}'}"))
        if not disk.volume:
            options = KubernetesVolumeOptions(storage_class=own.storage_class)
            yield Resource(key, "volume", claim_spec(disk.size, options))
    login = Login(user=machine.user or "root", key=declared.public_key)
    spec: PodSpec = {
        "image": machine.image,
        "hostname": declared.hostname,
        "command": None if machine.command is None else list(machine.command),
        "environment": machine.environment,
        "ports": [{"containerPort": port.port, "protocol": port.protocol.upper()} for port in machine.ports],
        "cpus": machine.cpus,
        "memory": machine.memory,
        "networks": [{"name": reference(key), "as": each.network, "address": each.address} for key, each in networks],
        "volumes": [{"claim": reference(key), "mount": mount} for key, mount in volumes],
        "ssh": login if machine.connection == "ssh" else None,
        "kubernetes": own.model_dump(mode="json", exclude_defaults=True, exclude={"service_type", "storage_class"}),
    }
    yield Resource(declared.key, "machine", spec, uses=tuple(key for key, _ in (*networks, *volumes)))
    yield from service_for(declared)


def pod_body(request: Request[PodSpec]) -> Object:
    spec, own = request.spec, request.spec["kubernetes"]
    claims = list(dict.fromkeys(volume["claim"] for volume in spec["volumes"]))
    pod = {
        "hostname": re.sub("[^a-z0-9-]", "-", str(spec["hostname"]).lower().partition(".")[0])[:63].strip("-"),
        "containers": [merged(_container(spec, claims), own.get("container", {}))],
        "volumes": [
            {"name": f"claim-{number}", "persistentVolumeClaim": {"claimName": claim}}
            for number, claim in enumerate(claims)
        ],
        # A restarted container has lost its files, and what a playbook did with them.
        "restartPolicy": "Never",
        # Not 0, which would take it out of the listing before its processes have ended.
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": "serviceAccountName" in own.get("pod", {}),
        "enableServiceLinks": False,
    }
    meta = metadata(request, networks={network["name"]: network["as"] for network in spec["networks"]})
    meta["labels"][POD_LABEL] = request.name
    if spec["networks"]:
        meta["annotations"][_NETWORKS] = json.dumps([_network_request(each) for each in spec["networks"]])
    if request.resolved.get("is_bridged"):
        # A bridge ends at its node, and each node would hand out the same addresses.
        together = {_BRIDGED: request.labels[Label.ID]}
        meta["labels"].update(together)
        term = {"labelSelector": {"matchLabels": together}, "topologyKey": "kubernetes.io/hostname"}
        pod["affinity"] = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    for part in ("labels", "annotations"):
        meta[part] = {**{name: str(value) for name, value in own.get(part, {}).items()}, **meta[part]}
    meta["annotations"] = {**_STAYS, **meta["annotations"]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": merged(pod, own.get("pod", {}))}


def _network_request(network: Interface) -> Object:
    return {"name": network["name"], **({"ips": [network["address"]]} if network["address"] else {})}


def _container(spec: PodSpec, claims: list[str]) -> Object:
    amounts = {}
    if spec["cpus"]:
        amounts["cpu"] = f"{math.ceil(round(spec['cpus'] * 1000, 6))}m"
    if spec["memory"]:
        amounts["memory"] = f"{math.ceil(spec['memory'] / 1024)}Ki"
    container = {
        "name": CONTAINER,
        "image": spec["image"],
        "command": [_unexpanded(word) for word in spec["command"] or ()],
        "env": [{"name": name, "value": _unexpanded(value)} for name, value in spec["environment"].items()],
        "ports": spec["ports"],
        "resources": {"requests": amounts, "limits": amounts},
        "volumeMounts": [
            {"name": f"claim-{claims.index(volume['claim'])}", "mountPath": volume["mount"]}
            for volume in spec["volumes"]
        ],
        "stdin": True,  # keeps a base image's shell running, with no `command`
        "terminationMessagePolicy": "FallbackToLogsOnError",  # the end of its log comes with the listing
    }
    if spec["ssh"]:
        command = ["sh", "-c", _AUTHORIZE, "authorize", spec["ssh"]["user"], spec["ssh"]["key"]]
        container["lifecycle"] = {"postStart": {"exec": {"command": command}}}
    return container


def _unexpanded(text: object) -> str:
    """Escapes text from the kubelet, which would fill in `$(NAME)` and halve `$$`."""
    return str(text).replace("$", "$$")
