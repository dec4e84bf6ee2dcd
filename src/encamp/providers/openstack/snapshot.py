"""The parts of a snapshot: an image of each server, and a snapshot of each volume.

A restore stops every server and takes its volumes off, as Cinder reverts only a volume that is free. Each server is
then rebuilt, gets its volumes back, and is left stopped. Every id stays, so cloud-init sees no new instance.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypedDict

from encamp.provider import Lookups, Observed, PermanentError, Phase, Query, Request, Resource, Rollback
from encamp.providers.openstack import labels
from encamp.providers.openstack.api import Item
from encamp.providers.openstack.base import Expected, OpenStackKind
from encamp.providers.openstack.server_image import ServerImage

_PHASES = {"available": Phase.READY, "deleting": Phase.DELETING, "error": Phase.FAILED, "error_deleting": Phase.FAILED}
_REVERTS = {"OpenStack-API-Version": "volume 3.40"}
_SUPERSEDED = "its volume has a later snapshot, and Cinder goes back only to the latest"


class ServerPartSpec(TypedDict):
    machine: str
    flush: bool
    volumes: list[str]  # the ids of those that are rolled back with it


def parts(own: Sequence[Request]) -> Iterator[Resource]:
    servers = {each.id: each for each in own if each.kind == "machine"}
    volumes = {each.id: each for each in own if each.kind in ("volume", "disk")}
    links = [each.spec for each in own if each.kind == "attachment" and each.spec["volume"] in volumes]
    for stack in (each for each in own if each.kind == "stack"):
        raise PermanentError(f"what {stack.key} holds cannot be rolled back")
    for link in (each for each in links if each["server"] not in servers):
        raise PermanentError(f"{volumes[link['volume']].key} is on an external machine, which Encamp never stops")
    for volume in volumes.values():
        yield Resource(volume.key, "volume_snapshot", {"volume": volume.id}, (volume.key,))
    for server in servers.values():
        if server.spec["volumes"]:
            raise PermanentError(f"{server.key} boots from a volume, which Nova never frees for Cinder to revert")
        attached = [link["volume"] for link in links if link["server"] == server.id]
        spec = ServerPartSpec(machine=str(server.id), flush=True, volumes=attached)
        yield Resource(server.key, "snapshot", spec, (server.key,), after=tuple(volumes[each].key for each in attached))


async def _volume(kind: OpenStackKind, volume_id: str) -> Item:
    volume: Item = (await kind.api.cinder.call("GET", f"/volumes/{volume_id}"))["volume"]
    if volume["status"].startswith("error"):
        raise PermanentError(f"Cinder has the volume {volume['name']} in {volume['status']}")
    return volume


def _is_on(volume: Item, server: str) -> bool:
    return any(link["server_id"] == server for link in volume["attachments"])


class ServerSnapshot(ServerImage):
    section = "snapshots."
    ends_with_machine = True  # or rather after it: Ceph keeps an image while a server that was rebuilt from it lives

    async def resolve(self, request: Request[ServerPartSpec], lookups: Lookups) -> Mapping[str, Any]:
        """Nova gives each volume the first free device, so they get theirs back if they return in that order."""
        answer = await self.api.nova.call("GET", f"/servers/{request.spec['machine']}/os-volume_attachments")
        devices = {link["volumeId"]: link.get("device") or "" for link in answer["volumeAttachments"]}
        return {"volumes": sorted(request.spec["volumes"], key=lambda volume: devices.get(volume, ""))}

    async def prepare_restore(self, rollback: Rollback) -> bool:
        server = rollback.snapshot.spec["machine"]
        if not await self._stopped(server):
            return False
        for volume_id in rollback.snapshot.resolved["volumes"]:
            volume = await _volume(self, volume_id)
            if _is_on(volume, server):
                if volume["status"] == "in-use":
                    path = f"/servers/{server}/os-volume_attachments/{volume_id}"
                    await self.api.nova.try_call("DELETE", path, transient=[400, 409])
                return False
        return True

    async def restore(self, rollback: Rollback) -> Mapping[str, str] | None:
        server_id, notes = rollback.snapshot.spec["machine"], rollback.notes
        path, server = f"/servers/{server_id}", await self._stopped(server_id)
        if not server:
            return None
        if not notes.get("rebuilt"):
            action = {"rebuild": {"imageRef": rollback.snapshot.id}}
            await self.api.nova.call("POST", f"{path}/action", action, transient=[409])
            notes["rebuilt"] = True
            return None
        if server["status"] == "ERROR":
            notes.clear()  # the next try rebuilds it again
            fault = server.get("fault", {}).get("message", "it gives no reason")
            raise PermanentError(f"Nova cannot rebuild {rollback.subjects[0].key}: {fault}")
        for volume_id in rollback.snapshot.resolved["volumes"]:
            volume = await _volume(self, volume_id)
            if volume["status"] not in ("available", "in-use"):
                return None
            if not _is_on(volume, server_id):
                link = {"volumeAttachment": {"volumeId": volume_id}}
                await self.api.nova.call("POST", f"{path}/os-volume_attachments", link, transient=[409])
                return None
        return {}

    async def _stopped(self, server_id: str) -> Item | None:
        """The server, once it is off. Until then, takes the next step towards that."""
        server: Item = (await self.api.nova.call("GET", f"/servers/{server_id}"))["server"]
        status = server["status"]
        if server.get("OS-EXT-STS:task_state"):
            return None
        if status in ("SHUTOFF", "ERROR"):
            return server
        if status not in ("ACTIVE", "PAUSED"):
            raise PermanentError(f"the server {server['name']} is in {status}; make it ACTIVE or SHUTOFF again")
        action = {"unpause" if status == "PAUSED" else "os-stop": None}
        await self.api.nova.call("POST", f"/servers/{server_id}/action", action, transient=[409])
        return None


class VolumeSnapshot(OpenStackKind):
    relabels = True
    timeout = 3600.0

    async def list_all(self, query: Query, expected: Expected[Any]) -> Iterable[Observed]:
        listed = await self.api.cinder.pages("/snapshots/detail", "snapshots")
        oldest_first = sorted(listed, key=lambda each: each["created_at"])
        latest = {each["volume_id"]: each["id"] for each in oldest_first if each["status"] != "deleting"}
        return [_observed(each, is_latest=latest.get(each["volume_id"]) == each["id"]) for each in listed]

    async def observe_by_id(self, request: Request) -> Observed | None:
        answer = await self.api.cinder.try_call("GET", f"/snapshots/{request.id}")
        return _observed(answer["snapshot"]) if answer else None

    async def create(self, request: Request) -> Observed:
        fields = {"volume_id": request.spec["volume"], "name": request.name, "metadata": dict(request.labels)}
        made = await self.api.cinder.call(
            "POST", "/snapshots", {"snapshot": {**fields, "force": True}}
        )  # though in use
        return _observed(made["snapshot"])

    async def update(self, request: Request, observed: Observed) -> None:
        await self.api.cinder.call("POST", f"/snapshots/{observed.id}/metadata", {"metadata": dict(request.labels)})

    async def restore(self, rollback: Rollback) -> Mapping[str, str] | None:
        volume = await _volume(self, rollback.snapshot.spec["volume"])
        found = await self.observe_by_id(rollback.snapshot)
        if found is None or found.phase not in (Phase.READY, Phase.PENDING):
            raise PermanentError(f"Cinder has lost the snapshot of {rollback.subjects[0].key}")
        if volume["status"] != "available" or found.phase != Phase.READY:
            return None
        if rollback.notes.get("reverted"):
            return {}
        # 400 and 409: the spare snapshot that Cinder takes during a revert may still be there.
        action, path = {"revert": {"snapshot_id": found.id}}, f"/volumes/{volume['id']}/action"
        await self.api.cinder.call("POST", path, action, headers=_REVERTS, transient=[400, 409])
        rollback.notes["reverted"] = True
        return None

    async def delete(self, observed: Observed) -> None:
        # 400: it is still being made, or reverted to.
        await self.api.cinder.try_call("DELETE", f"/snapshots/{observed.id}", transient=[400])


def _observed(snapshot: Item, *, is_latest: bool = True) -> Observed:
    status, found = snapshot["status"], labels.among(snapshot["metadata"])
    phase = _PHASES.get(status, Phase.PENDING)
    if phase != Phase.READY:
        return Observed(snapshot["id"], phase, found, message=f"Cinder has it in {status}")
    if not is_latest:
        return Observed(snapshot["id"], Phase.FAILED, found, message=_SUPERSEDED)
    return Observed(snapshot["id"], phase, found, {})
