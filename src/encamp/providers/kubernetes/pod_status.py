"""Reads a pod: whether it is ready, why it never will be, and its addresses."""

from __future__ import annotations

import time
from datetime import datetime
from typing import NamedTuple

from encamp.provider import NoCapacityError, PermanentError, Phase
from encamp.providers.kubernetes.api import Object
from encamp.providers.kubernetes.objects import annotation, notes_on

_NETWORK_STATUS = ("k8s.v1.cni.cncf.io/network-status", "k8s.v1.cni.cncf.io/networks-status")
_FAILED_PULL = ("ErrImagePull", "ImagePullBackOff")
_NO_IMAGE = (*_FAILED_PULL, "ErrImageNeverPull", "InvalidImageName")
# The kubelet tries every failed pull again. These are the failures that say the name or the login is wrong.
_NO_SUCH_IMAGE = (
    *("not found", "notfound", "manifest unknown", "name unknown", "does not exist", "no match for platform"),
    *("unauthorized", "denied", "forbidden", "no basic auth", "no such host", "connection refused", "x509:"),
)
_SECONDS_TO_PULL = 90.0  # in which the kubelet tries four times
_NO_START = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
# The kubelet's own limits and caches, which clear by themselves.
_PASSING = ("QPS exceeded", "timed out waiting for the condition", "context deadline exceeded", "is reserved for")
# The scheduler says these of a claim that is still being bound, and tries again once it is.
_UNBOUND = ("unbound immediate PersistentVolumeClaims", 'persistentvolumeclaim "')
_LONGEST_LOG = 400


class PodState(NamedTuple):
    phase: Phase
    message: str = ""
    error: NoCapacityError | PermanentError | None = None


def state_of(pod: Object, *, autoscaling: bool) -> PodState:
    """How a pod stands. One container that has failed outweighs any that are on their way."""
    status = pod.get("status") or {}
    conditions = {each["type"]: each for each in status.get("conditions") or ()}
    reason = status.get("reason")
    if status.get("phase") == "Failed" and reason:
        # Evicted, or turned away by its node: a new pod may do better.
        message = _line(f"{reason}: {status.get('message', '')}")
        return PodState(Phase.FAILED, message, NoCapacityError(message) if reason.startswith("OutOf") else None)
    failure = _failure(pod, status)
    if failure:
        disrupted = conditions.get("DisruptionTarget", {}).get("status") == "True"
        return PodState(Phase.FAILED, failure, None if disrupted else PermanentError(failure))
    pull = _passing_pull_failure(status)
    if pull:  # a new pod may do better, on another node
        is_late = time.time() - datetime.fromisoformat(status["startTime"]).timestamp() > _SECONDS_TO_PULL
        return PodState(
            Phase.FAILED if is_late and not any(words in pull for words in _PASSING) else Phase.PENDING, pull
        )
    scheduled = conditions.get("PodScheduled", {})
    if scheduled.get("reason") == "Unschedulable":
        message = "it cannot be scheduled: " + _line(scheduled.get("message", "")).partition(" preemption:")[0]
        if autoscaling or status.get("nominatedNodeName") or any(words in message for words in _UNBOUND):
            return PodState(Phase.PENDING, message)
        message = message.rstrip(".") + ". If the cluster adds nodes as needed, set the provider's `autoscaling: true`"
        return PodState(Phase.FAILED, message, NoCapacityError(message))
    ready = {each["name"] for each in status.get("containerStatuses") or () if each.get("ready")}
    unready = [each["name"] for each in pod["spec"]["containers"] if each["name"] not in ready]
    if unready or conditions.get("Ready", {}).get("status") != "True":
        return PodState(Phase.PENDING, _progress(pod, unready))
    # Multus writes the addresses before any container starts, so they will not come later.
    if notes_on(pod).get("networks") and _attachments(pod) is None:
        message = "it started without its networks, so no Multus runs in this cluster; install it, or remove `networks`"
        return PodState(Phase.FAILED, message, PermanentError(message))
    return PodState(Phase.READY)


def addresses(pod: Object) -> dict[str, str]:
    """A pod's addresses, by the networks' names in the file, or for somebody else's pod in the cluster."""
    aliases = notes_on(pod).get("networks") or {}
    found: dict[str, str] = {}
    for attachment in _attachments(pod) or ():
        name = str(attachment.get("name")).rpartition("/")[2]
        if attachment.get("ips") and (name in aliases or not (aliases or attachment.get("default"))):
            found.setdefault(aliases.get(name, name), attachment["ips"][0])
    own = pod.get("status", {}).get("podIP")
    return {"default": own, **found} if own else found


def _attachments(pod: Object) -> list[Object] | None:
    for name in _NETWORK_STATUS:
        listed = annotation(pod, name)
        if isinstance(listed, list):
            return [each for each in listed if isinstance(each, dict)]
    return None


def _failure(pod: Object, status: Object) -> str | None:
    containers = status.get("containerStatuses") or []
    for container in (*(status.get("initContainerStatuses") or ()), *containers):
        who = "it" if containers == [container] else f"its container {container['name']}"
        state = container.get("state") or {}
        waiting, ended = state.get("waiting") or {}, state.get("terminated")
        reason, said = waiting.get("reason"), _line(waiting.get("message", ""))
        may_pass = any(words in said for words in _PASSING)
        if reason in _FAILED_PULL:
            may_pass = not any(words in said.lower() for words in _NO_SUCH_IMAGE)
        if reason in (*_NO_IMAGE, *_NO_START) and not may_pass:
            what = f"cannot pull the image {container['image']}" if reason in _NO_IMAGE else "cannot start"
            return f"{who} {what}: {reason}: {said}"
        if reason == "CrashLoopBackOff":
            last = container.get("lastState", {}).get("terminated")
            return f"{who} keeps crashing (CrashLoopBackOff)" + (f": it {_ending(last)}" if last else "")
        if not ended:
            continue
        if pod["spec"].get("restartPolicy") != "Never":
            # Newer kubelets show it as ended, not as waiting, for most of the back-off.
            if container.get("restartCount") and ended["exitCode"]:
                return f"{who} keeps crashing (CrashLoopBackOff): it {_ending(ended)}"
        elif ended["exitCode"] or container in containers:
            return f"{who} {_ending(ended)}"
    if status.get("phase") in ("Failed", "Succeeded"):
        return "it has ended; its command must keep running"
    return None


def _passing_pull_failure(status: Object) -> str | None:
    for container in (*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())):
        waiting = (container.get("state") or {}).get("waiting") or {}
        if waiting.get("reason") in _FAILED_PULL:
            return f"it cannot pull the image {container['image']} yet: {_line(waiting.get('message', ''))}"
    return None


def _ending(ended: Object) -> str:
    reason = ended.get("reason")
    how = f"exited with {ended['exitCode']}" + ("" if reason in (None, "Error", "Completed") else f" ({reason})")
    said = _line(ended.get("message", ""))[-_LONGEST_LOG:]
    if said:
        return f"{how}: {said}"
    return how if ended["exitCode"] else f"{how}; its command must keep running"


def _progress(pod: Object, unready: list[str]) -> str:
    if not pod["spec"].get("nodeName"):
        return "waiting for a node"
    containers = pod.get("status", {}).get("containerStatuses") or ()
    if not containers or any("waiting" in (each.get("state") or {}) for each in containers):
        return f"starting on {pod['spec']['nodeName']}"
    return f"not ready yet: {', '.join(unready) or 'its readiness gates'}"


def _line(text: str) -> str:
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())
