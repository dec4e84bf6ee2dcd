"""A container as a machine."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from encamp.provider import (
    Declared,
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
    is_pending,
)
from encamp.providers.podman import images, login, logs, setup, specs, startup
from encamp.providers.podman.api import is_ours, label_filter, segment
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


class Container(Kind["PodmanProvider"]):
    understands = frozenset(
        {"image", "networks", "volumes", "ports", "entrypoint", "command", "environment", "cpus", "memory"}
    )
    Options = specs.PodmanMachineOptions
    outputs = frozenset({"ports"})
    stoppable = idempotent = True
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
        publish = spec["podman"].get("publish_ssh", api.service.is_rootless() and not spec["ssh"]["jump"])
        return {"image": image["id"], "publish_ssh": publish, **startup.findings(spec, image)}

    async def _check_limits(self, spec: ContainerSpec, lookups: Lookups) -> None:
        """Without the cgroup controller, rootless Podman may drop a limit and still report success."""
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
        return found and _inspected(found, None, rootless=self.provider.api.service.is_rootless())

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
        phase, outputs = _PHASES.get(container["State"], Phase.PENDING), None
        if request and with_outputs and phase == Phase.READY:
            if await self._awaits_setup(request, container["Id"]):
                phase = Phase.INCOMPLETE
            else:
                outputs = _outputs(await self._settings(container, request), request)
        message = await self._ending(container, request) if container.get("Exited") else ""
        return Observed(container["Id"], phase, container["Labels"], outputs, message, raw=container["State"])

    async def _settings(self, container: Mapping[str, Any], request: Request[ContainerSpec]) -> Mapping[str, Any]:
        """Its networks and ports. Before 5.5, Podman lists only the first of several consecutive ports."""
        settings = _network_settings(container)
        if all(f"{port['port']}/{port['protocol']}" in settings["Ports"] for port in request.spec["ports"]):
            return settings
        inspected = await self.provider.api.find(f"/libpod/containers/{container['Id']}/json")
        return inspected["NetworkSettings"] if inspected else settings

    async def observe_by_id(self, request: Request[ContainerSpec]) -> Observed | None:
        container = await self.provider.api.find(f"/libpod/containers/{request.id}/json")
        if container is None:
            return None
        found = _inspected(container, request)
        if found.phase == Phase.READY and await self._awaits_setup(request, found.id):
            return dataclasses.replace(found, phase=Phase.INCOMPLETE, outputs=None)
        return found

    async def _awaits_setup(self, request: Request[ContainerSpec], container: str) -> bool:
        return "setup" in request.spec["podman"] and not await setup.is_done(self.provider.api, container)

    async def _ending(self, container: Mapping[str, Any], request: Request[ContainerSpec] | None) -> str:
        """How it ended. The log costs a call, so that is read only if it may have died while we waited for it."""
        message = f"it exited with {container['ExitCode']}"
        young = container["ExitedAt"] - container["StartedAt"] <= self.timeout
        if not (young and request):
            return message
        said = await logs.last_words(self.provider.api, container["Id"])
        return _with_entrypoint_hint(f"{message}: {said}" if said else message, request)

    async def create(self, request: Request[ContainerSpec]) -> Observed:
        answer = await self.provider.api.call("POST", "/libpod/containers/create", specs.create_body(request))
        return Observed(answer["Id"], Phase.INCOMPLETE, request.labels)

    async def update(self, request: Request[ContainerSpec], observed: Observed) -> Observed:
        api, path = self.provider.api, f"/libpod/containers/{observed.id}"
        if observed.phase == Phase.INCOMPLETE:
            keys = [request.spec["ssh"]["key"] or "", *request.spec["podman"].get("authorized_keys", ())]
            await login.authorize(api, observed.id, request.spec["user"], "\n".join(keys))
        if request.running or observed.phase == Phase.INCOMPLETE:
            await api.call("POST", f"{path}/{'unpause' if observed.raw == 'paused' else 'start'}")
            if await self._awaits_setup(request, observed.id):
                await setup.run(api, observed.id, request.spec["podman"]["setup"])
        if not request.running:
            await api.call("POST", f"{path}/stop")
        result = _inspected(await api.get(f"{path}/json"), request)
        if request.running and result.phase == Phase.STOPPED:
            said = await logs.last_words(api, observed.id)
            why = f"{result.message} at once" + (f": {said}" if said else "; its command must keep running")
            return Observed(result.id, Phase.FAILED, result.labels, message=_with_entrypoint_hint(why, request))
        return result

    async def delete(self, observed: Observed) -> None:
        # Both spellings: Podman 4 reads `v` and later ones `volumes`. They mean the image's anonymous volumes.
        options = {"force": "true", "timeout": "0", "v": "true", "volumes": "true"}
        await self.provider.api.delete(f"/libpod/containers/{observed.id}", **options)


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


def _inspected(
    container: Mapping[str, Any], request: Request[ContainerSpec] | None, *, rootless: bool = False
) -> Observed:
    state = container["State"]
    phase = _PHASES.get(state["Status"], Phase.PENDING)
    outputs = _outputs(container["NetworkSettings"], request, rootless=rootless) if phase == Phase.READY else None
    message = f"it exited with {state['ExitCode']}" if phase == Phase.STOPPED else ""
    return Observed(container["Id"], phase, container["Config"]["Labels"] or {}, outputs, message, raw=state["Status"])


def _outputs(
    settings: Mapping[str, Any], request: Request[ContainerSpec] | None, *, rootless: bool = False
) -> dict[str, Any]:
    """Where a container is. With no request it is somebody else's, and `rootless` decides how it is reached."""
    attached = settings.get("Networks") or {}
    names = {each["name"]: each["as"] for each in request.spec["networks"]} if request else {n: n for n in attached}
    addresses = {
        alias: attached[name].get("IPAddress") or attached[name].get("GlobalIPv6Address")
        for name, alias in names.items()
        if name in attached
    }
    published = {key.removesuffix("/tcp"): bound[0] for key, bound in (settings.get("Ports") or {}).items() if bound}
    outputs = {
        "address": next(iter(addresses.values()), None),
        "addresses": addresses,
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
