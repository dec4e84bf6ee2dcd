"""A container as a machine."""

from __future__ import annotations

import dataclasses
import posixpath
import sys
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from encamp.provider import (
    Declared,
    Fault,
    Kind,
    Label,
    Lookups,
    Machine,
    Observed,
    Phase,
    Query,
    Request,
    Resource,
    SettingError,
    TransientError,
    is_pending,
)
from encamp.providers.podman import (
    addresses,
    helper,
    identity,
    images,
    login,
    logs,
    partition,
    power,
    setup,
    specs,
    startup,
    tagged,
)
from encamp.providers.podman.api import Api, MissingError, is_ours, label_filter, segment
from encamp.providers.podman.power import Condition
from encamp.providers.podman.specs import ContainerSpec

if TYPE_CHECKING:
    from encamp.providers.podman import PodmanProvider  # noqa: F401 (named as text below)

_PHASES = {
    **dict.fromkeys(("configured", "created", "initialized"), Phase.INCOMPLETE),
    **dict.fromkeys(("exited", "stopped", "paused"), Phase.STOPPED),
    "running": Phase.READY,
    "removing": Phase.DELETING,
    "dead": Phase.FAILED,
}
_ANY_ADDRESS = ("", "0.0.0.0", "::")
_RESTORED_FROM = "encamp.restored-from"  # a label, with the id of a snapshot's image
_CONSOLE_LINES = 10_000
_EXEC = [sys.executable, "-I", "-S", str(Path(__file__).with_name("exec.py"))]


class Container(Kind["PodmanProvider"]):
    understands = frozenset(
        {"image", "networks", "volumes", "ports", "entrypoint", "command", "environment", "cpus", "memory"}
    )
    Options = specs.PodmanMachineOptions
    outputs = frozenset({"ports"})
    stoppable = idempotent = deletes_at_once = True
    faults = frozenset(Fault)
    timeout = 180.0

    def expand(self, declared: Declared[Machine]) -> Iterable[Resource]:
        return specs.resources(declared)

    async def check(self, request: Request[ContainerSpec], lookups: Lookups) -> Mapping[str, Any]:
        api, spec = self.provider.api, request.spec
        await self._check_limits(spec, lookups)
        if is_pending(spec["image"]):
            return {}
        image = await lookups.pin(
            "image", spec["image"], lambda name: images.resolve(api, name, lookups), images.PULL_SECONDS
        )
        # A rootless container's address means nothing outside its own network, where a jump host is.
        is_direct = not (spec["ssh"]["jump"] or "connection" in spec)
        publish = spec["podman"].get("publish_ssh", api.service.is_rootless() and is_direct)
        needs = {name: image[name] for name in ("volumes", "identity") if image.get(name)}
        return {"image": image["id"], "publish_ssh": publish, **needs, **startup.findings(spec, image)}

    async def _check_limits(self, spec: ContainerSpec, lookups: Lookups) -> None:
        """Refuses a limit whose cgroup controller is missing. Rootless Podman may drop it and still report success."""
        api = self.provider.api
        for setting, controller, limit in (("cpus", "cpu", spec["cpus"]), ("memory", "memory", spec["memory"])):
            if limit:
                host = (await lookups.once("info", lambda: api.get("/libpod/info")))["host"]
                usable = host["cgroupVersion"] == "v2" and controller in (host["cgroupControllers"] or ())
                if host["security"]["rootless"] and not usable:
                    fix = f"remove it, or have the cgroups v2 controller {controller!r} delegated to you"
                    raise SettingError(setting, f"this rootless Podman cannot set that limit; {fix}")

    async def find(self, request: Request) -> Observed | None:
        found = await self.provider.api.find(f"/libpod/containers/{segment(request.spec['name'])}/json")
        return found and self._inspected(found, None)

    async def observe(self, query: Query) -> Iterable[Observed]:
        # Only the Docker-compatible listing has addresses, and it costs Podman more.
        path = "/containers/json" if query.outputs else "/libpod/containers/json"
        listed = await self.provider.api.get(path, all="true", filters=label_filter(query.labels))
        expected = {request.token: request for request in query.expected}
        ours = [container for container in listed or () if is_ours(container["Names"][0], container["Labels"])]
        return [
            await self._listed(container, expected.get(container["Labels"][Label.TOKEN]), with_outputs=query.outputs)
            for container in ours
        ]

    async def _listed(
        self, container: Mapping[str, Any], request: Request[ContainerSpec] | None, *, with_outputs: bool
    ) -> Observed:
        """One entry of a listing. It has a `request` if somebody is waiting for it."""
        condition = Condition(container["State"], container["Names"][0].lstrip("/"))
        phase, outputs = _phase(condition), None
        if request and with_outputs and phase == Phase.READY:
            if await self._awaits_setup(request, container["Id"]):
                phase = Phase.INCOMPLETE
            else:
                outputs = self._outputs(condition, await self._settings(container, request), request)
        message = await self._ending(container, request) if container.get("Exited") else ""
        return Observed(container["Id"], phase, container["Labels"], outputs, message, raw=condition)

    async def _settings(self, container: Mapping[str, Any], request: Request[ContainerSpec]) -> Mapping[str, Any]:
        """Returns a container's networks and ports.

        Before 5.5, Podman lists only the first of several consecutive ports.
        """
        settings = _network_settings(container)
        if all(f"{port['port']}/{port['protocol']}" in settings["Ports"] for port in request.spec["ports"]):
            return settings
        inspected = await self.provider.api.find(f"/libpod/containers/{container['Id']}/json")
        return inspected["NetworkSettings"] if inspected else settings

    async def observe_by_id(self, request: Request[ContainerSpec]) -> Observed | None:
        container = await self.provider.api.find(f"/libpod/containers/{request.id}/json")
        if container is None:
            return None
        found = self._inspected(container, request)
        if found.phase == Phase.READY and await self._awaits_setup(request, found.id):
            return dataclasses.replace(found, phase=Phase.INCOMPLETE, outputs=None)
        return found

    async def _awaits_setup(self, request: Request[ContainerSpec], container: str) -> bool:
        return "setup" in request.spec["podman"] and not await setup.is_done(
            self.provider.api, container, request.token
        )

    async def _ending(self, container: Mapping[str, Any], request: Request[ContainerSpec] | None) -> str:
        """How it ended. The log costs a call, so that is read only if it may have died while we waited for it."""
        message = f"it exited with {container['ExitCode']}"
        young = container["ExitedAt"] - container["StartedAt"] <= self.timeout
        if not (young and request):
            return message
        said = await logs.last_words(self.provider.api, container["Id"])
        return _with_entrypoint_hint(f"{message}: {said}" if said else message, request)

    async def create(self, request: Request[ContainerSpec]) -> Observed:
        api = self.provider.api
        attachments, may_clash = await addresses.choose(api, request)
        made = await create(api, request, attachments)
        if may_clash and await addresses.is_contested(api, request, attachments):
            await remove(api, made, request.labels)
            raise TransientError("another container has just taken its address")
        return Observed(made, Phase.INCOMPLETE, request.labels, raw=Condition("created", request.name))

    async def update(self, request: Request[ContainerSpec], observed: Observed) -> Observed:
        api, path = self.provider.api, f"/libpod/containers/{observed.id}"
        if _phase(observed.raw) == Phase.INCOMPLETE and not observed.labels.get(_RESTORED_FROM):
            await self._furnish(request, observed.id)
        if request.running or observed.phase == Phase.INCOMPLETE:
            await power.start(api, request, observed.id, observed.raw)
            if await self._awaits_setup(request, observed.id):
                await setup.run(api, observed.id, request.token, request.spec["podman"]["setup"])
        if not request.running:
            await api.call("POST", f"{path}/stop")
        result = self._inspected(await api.get(f"{path}/json"), request)
        if request.running and result.phase == Phase.STOPPED:
            said = await logs.last_words(api, observed.id)
            why = f"{result.message} at once" + (f": {said}" if said else "; its command must keep running")
            return Observed(result.id, Phase.FAILED, result.labels, message=_with_entrypoint_hint(why, request))
        return result

    async def _furnish(self, request: Request[ContainerSpec], container: str) -> None:
        """Puts in what it needs before its first start."""
        api, spec = self.provider.api, request.spec
        keys = list(filter(None, [spec["ssh"]["key"], *spec["podman"].get("authorized_keys", ())]))
        if keys:
            await login.authorize(api, container, spec["user"], "\n".join(keys))
        else:
            await login.account(api, container, spec["user"])  # to fail now if there is no such user
        if "identity" in request.resolved:
            await identity.give(api, container, request.resolved["identity"])

    async def delete(self, observed: Observed) -> None:
        await remove(self.provider.api, observed.id, observed.labels)

    async def inflict(self, request: Request[ContainerSpec], fault: Fault) -> Observed:
        api, container, path = self.provider.api, request.id or "", f"/libpod/containers/{request.id}"
        condition = _condition(await api.get(f"{path}/json"))
        if fault == Fault.PAUSE:
            await power.pause(api, request, container, condition)
        elif fault == Fault.REBOOT:
            await api.call("POST", f"{path}/stop")
        else:
            await power.kill(api, container, condition)
        if fault in (Fault.REBOOT, Fault.HARD_REBOOT):
            await power.start(api, request, container, condition._replace(state="exited"))
        return self._inspected(await api.get(f"{path}/json"), request)

    async def partition(self, request: Request, peers: Sequence[Observed]) -> None:
        await partition.enforce(self.provider.api, request, peers)

    async def console(self, request: Request) -> str:
        return await logs.read(self.provider.api, request.id or "", _CONSOLE_LINES)

    async def read_files(self, request: Request[ContainerSpec], path: str) -> AsyncIterator[bytes]:
        api = self.provider.api
        if not path.startswith("/"):
            path = posixpath.join((await login.account(api, request.id or "", request.spec["user"]))[0], path)
        with suppress(MissingError):
            async for piece in api.pieces(f"/libpod/containers/{request.id}/archive", path=path):
                yield piece

    def _inspected(self, container: Mapping[str, Any], request: Request[ContainerSpec] | None) -> Observed:
        condition = _condition(container)
        phase = _phase(condition)
        outputs = self._outputs(condition, container["NetworkSettings"], request) if phase == Phase.READY else None
        has_exited = condition.state in ("exited", "stopped")
        message = f"it exited with {container['State']['ExitCode']}" if has_exited else ""
        return Observed(container["Id"], phase, container["Config"]["Labels"] or {}, outputs, message, raw=condition)

    def _outputs(
        self, condition: Condition, settings: Mapping[str, Any], request: Request[ContainerSpec] | None
    ) -> dict[str, Any]:
        service = self.provider.api.service
        outputs = _whereabouts(settings, request, rootless=request is None and service.is_rootless())
        if request is None or "connection" in request.spec:
            user = request.spec["user"] if request else "root"
            # By its name, which outlasts a restore. Root by its number, which needs no /etc/passwd.
            outputs["exec"] = [*_EXEC, condition.own_name, "0" if user == "root" else user, *service.lasting_way()]
            outputs["vars"] = {"encamp_container": condition.own_name}
        return outputs


async def create(api: Api, request: Request, attachments: addresses.Attachments, restored_from: str = "") -> str:
    body = specs.create_body(request, attachments)
    # Both even if empty, or it would inherit them from an image that was committed from one of ours.
    body["labels"] |= {addresses.CLAIM: addresses.as_label(attachments), _RESTORED_FROM: restored_from}
    return str((await api.call("POST", "/libpod/containers/create", body))["Id"])


async def remove(api: Api, container: str, labels: Mapping[str, str], spare: str | None = None) -> None:
    """Removes it, and the image of a deleted snapshot that stayed for its sake, unless that is `spare`."""
    # Both spellings: Podman 4 reads `v` and later ones `volumes`. They mean the image's anonymous volumes.
    options = {"force": "true", "timeout": "0", "v": "true", "volumes": "true"}
    try:
        await api.delete(f"/libpod/containers/{container}", **options)
    except TransientError:  # a killed command's helper may depend on it
        await helper.clear(api, labels.get(Label.TOKEN, ""))
        raise
    image = labels.get(_RESTORED_FROM)
    if image and image != spare and await tagged.names_now(api, image) == []:
        with suppress(tagged.InUseError):
            await tagged.remove(api, image)


def _condition(inspected: Mapping[str, Any]) -> Condition:
    return Condition(inspected["State"]["Status"], inspected["Name"])


def _phase(condition: Condition) -> Phase:
    return Phase.STOPPED if condition.is_signalled else _PHASES.get(condition.state, Phase.PENDING)


def _with_entrypoint_hint(message: str, request: Request[ContainerSpec]) -> str:
    hint = request.resolved.get("entrypoint_hint")
    return f"{message.rstrip('.')}. {hint}" if hint else message


def _network_settings(listed: Mapping[str, Any]) -> dict[str, Any]:
    """A listed container's networks and ports, in the form that inspecting it gives."""
    ports = {
        f"{port['PrivatePort']}/{port['Type']}": [{"HostIp": port.get("IP", ""), "HostPort": port["PublicPort"]}]
        for port in listed["Ports"] or ()
        if port.get("PublicPort")
    }
    return {**(listed["NetworkSettings"] or {}), "Ports": ports}


def _whereabouts(
    settings: Mapping[str, Any], request: Request[ContainerSpec] | None, *, rootless: bool
) -> dict[str, Any]:
    """Where a container is. With no request it is somebody else's, and `rootless` decides how it is reached."""
    attached = settings.get("Networks") or {}
    names = {each["name"]: each["as"] for each in request.spec["networks"]} if request else {n: n for n in attached}
    on_each = {
        alias: attached[name].get("IPAddress") or attached[name].get("GlobalIPv6Address")
        for name, alias in names.items()
        if name in attached
    }
    published = {key.removesuffix("/tcp"): bound[0] for key, bound in (settings.get("Ports") or {}).items() if bound}
    outputs = {
        "address": next(iter(on_each.values()), None),
        "addresses": on_each,
        "ports": {port: int(binding["HostPort"]) for port, binding in published.items()},
        "user": "root",
        "disposable": True,
    }
    if request and "no_sshd" in request.resolved:
        outputs["no_sshd"] = request.resolved["no_sshd"]
    ssh = published.get(str(request.spec["ssh"]["port"] if request else 22))
    if ssh and (request.resolved.get("publish_ssh") if request else rootless):
        outputs.update(
            address="127.0.0.1" if ssh["HostIp"] in _ANY_ADDRESS else ssh["HostIp"], port=int(ssh["HostPort"])
        )
    return outputs
