"""Starts, pauses and kills a container.

Where a rootless container has no cgroup of its own, Podman cannot pause it. Its processes are then stopped by a signal,
and its name says so meanwhile, as Podman shows it as running.
"""

from __future__ import annotations

from typing import NamedTuple

from encamp.provider import PermanentError, Request
from encamp.providers.podman import helper
from encamp.providers.podman.api import Api

_SIGNALLED = "paused."  # before its name


class Condition(NamedTuple):
    """A container's `state` in Podman's words, and its name."""

    state: str
    name: str

    @property
    def is_signalled(self) -> bool:
        return self.state == "running" and self.name.startswith(_SIGNALLED)

    @property
    def own_name(self) -> str:
        return self.name.removeprefix(_SIGNALLED)


async def start(api: Api, request: Request, container: str, condition: Condition) -> None:
    if condition.is_signalled:
        await _signal_all(api, request, container, "CONT")
    if condition.name != condition.own_name:
        await api.call("POST", f"/libpod/containers/{container}/rename", name=condition.own_name)
    await api.call("POST", f"/libpod/containers/{container}/{'unpause' if condition.state == 'paused' else 'start'}")


async def pause(api: Api, request: Request, container: str, condition: Condition) -> None:
    if condition.state != "running":
        return
    if not condition.is_signalled:
        try:
            await api.call("POST", f"/libpod/containers/{container}/pause")
            return
        except PermanentError as error:
            if "cgroup" not in str(error).lower():
                raise
        await api.call("POST", f"/libpod/containers/{container}/rename", name=_SIGNALLED + condition.name)
    await _signal_all(api, request, container, "STOP")


async def kill(api: Api, container: str, condition: Condition) -> None:
    if condition.state in ("running", "paused", "stopping"):
        await api.call("POST", f"/libpod/containers/{container}/kill", signal="KILL")
        # Until it has left its networks. That can change a gateway's MAC address, which stalls a login under way.
        await api.call("POST", f"/libpod/containers/{container}/wait", interval="10ms")


async def _signal_all(api: Api, request: Request, container: str, signal: str) -> None:
    # The first process heeds only a signal from outside, and the others can be reached only from inside.
    script = 'kill -s "$1" -- -1 2>/dev/null || true'  # there may be no other
    work, inside = "signal its processes", {"nsmode": "container", "value": container}
    await api.call("POST", f"/libpod/containers/{container}/kill", signal=signal)
    await helper.run(api, request, work, script, [signal], pidns=inside, cap_add=["KILL"])
