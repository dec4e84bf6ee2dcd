"""Snapshots: an image of each container, and a copy of each volume."""

from __future__ import annotations

import dataclasses
import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from encamp.provider import (
    Label,
    Lookups,
    Observed,
    PermanentError,
    Phase,
    Query,
    Request,
    Resource,
    Rollback,
    TransientError,
)
from encamp.providers.podman import addresses, container, helper, hosting, tagged
from encamp.providers.podman.volume import PodmanVolume

# The copy gets its name only once it is whole, and nothing is wiped without it.
_SAVE = "rm -rf /copy/part /copy/whole; cp -a --reflink=auto /volume /copy/part; mv /copy/part /copy/whole"
_RESTORE = "ls -d /copy/whole >/dev/null; find /volume -mindepth 1 -delete; cp -aT --reflink=auto /copy/whole /volume"


def parts(own: Sequence[Request]) -> Iterator[Resource]:
    """A container comes back after the file's volumes, and before those that its image declares, which it makes."""
    volumes = [each for each in own if each.kind == "volume"]
    for volume in volumes:
        yield Resource(volume.key, "volume_copy", {"volume": volume.id}, uses=(volume.key,))
    for machine in (each for each in own if each.kind == "machine"):
        mounted = {each["name"] for each in machine.spec["volumes"]}
        after = tuple(volume.key for volume in volumes if volume.id in mounted)
        anonymous = _anonymous_mounts(machine)
        spec = {"container": machine.id, "mounts": [*anonymous, *_declared_mounts(machine)], "starts": not anonymous}
        yield Resource(machine.key, "snapshot", spec, uses=(machine.key,), after=after)
        for number, mount in enumerate(anonymous, 1):
            spec = {"container": machine.id, "mount": mount}
            yield Resource(f"{machine.key}.{number}", "volume_copy", spec, uses=(machine.key,), after=(machine.key,))


def _declared_mounts(machine: Request) -> list[str]:
    mounts = [each["destination"] for each in hosting.body(machine.spec["podman"])["mounts"]]
    return [posixpath.normpath(each) for each in (*mounts, *(volume["mount"] for volume in machine.spec["volumes"]))]


def _anonymous_mounts(machine: Request) -> list[str]:
    return sorted(set(map(posixpath.normpath, machine.resolved.get("volumes", ()))) - set(_declared_mounts(machine)))


def _volumes_of(inspected: Mapping[str, Any]) -> dict[str, str]:
    """Returns the names of a container's volumes, by where they are mounted."""
    return {posixpath.normpath(at["Destination"]): at["Name"] for at in inspected["Mounts"] if at["Type"] == "volume"}


class ContainerSnapshot(tagged.TaggedImage):
    purpose = tagged.SNAPSHOT

    async def check(self, request: Request, lookups: Lookups) -> Mapping[str, Any]:
        """Notes what Podman has chosen for the container, and a restore must ask for."""
        found = await self.provider.api.get(f"/libpod/containers/{request.spec['container']}/json")
        for mount in sorted(_volumes_of(found).keys() - set(request.spec["mounts"])):
            fix = "`encamp up --replace` makes it anew, and from then on that is saved too"
            raise PermanentError(f"{found['Name']} has a volume at {mount} that a restore would lose; {fix}")
        ports = [
            {"port": int(port), "protocol": protocol, "published": int(at["HostPort"]), "address": at["HostIp"]}
            for name, bindings in (found["HostConfig"]["PortBindings"] or {}).items()
            for port, protocol in [name.split("/")]
            for at in bindings or ()
        ]
        attachments = addresses.claimed(found["Config"]["Labels"]) or addresses.in_use(found)
        return {"attachments": attachments, "ports": [{**at, "address": at["address"] or "0.0.0.0"} for at in ports]}

    async def create(self, request: Request) -> Observed:
        labels = tagged.labels_for(self.purpose, request.labels)
        labels[addresses.CLAIM] = addresses.as_label(request.resolved["attachments"])
        image = await tagged.commit(self.provider.api, request.spec["container"], self.purpose, request.token, labels)
        return Observed(image, Phase.READY, request.labels, {})

    async def delete(self, observed: Observed) -> None:
        try:
            await super().delete(observed)
        except tagged.InUseError:  # with no name, it goes with the container that was restored from it
            await self.provider.api.call("POST", f"/libpod/images/{observed.id}/untag")

    async def prepare_restore(self, rollback: Rollback) -> bool:
        api, (machine,) = self.provider.api, rollback.subjects
        # By its name too, as a restore that was given up may have made one whose id was never stored.
        found = await api.find(f"/libpod/containers/{machine.id}/json")
        found = found or await api.find(f"/libpod/containers/{machine.name}/json")
        if found:
            await container.remove(api, found["Id"], found["Config"]["Labels"], spare=rollback.snapshot.id)
        return True

    async def restore(self, rollback: Rollback) -> Mapping[str, str]:
        api, (machine,), saved = self.provider.api, rollback.subjects, rollback.snapshot
        same = dataclasses.replace(
            machine,
            spec={**machine.spec, "ports": saved.resolved["ports"]},
            resolved={**machine.resolved, "image": saved.id},
        )
        made = None
        try:
            made = await container.create(api, same, saved.resolved["attachments"], restored_from=saved.id or "")
        except TransientError:  # an earlier try may have made it
            with suppress(PermanentError):
                made = (await api.get(f"/libpod/containers/{machine.name}/json"))["Id"]
            if made is None:
                raise
        if saved.spec["starts"]:  # the reconciler would, but only after all the others are back
            await api.call("POST", f"/libpod/containers/{made}/start")
        return {machine.key: made}


class VolumeCopy(PodmanVolume):
    """A snapshot of a volume. It is copied back in place, so a volume stays the same one for all who use it."""

    section = "snapshots"
    holds_data = False
    create_timeout = tagged.SLOW_SECONDS

    async def observe(self, query: Query) -> Iterable[Observed]:
        unanswered = {request.token for request in query.expected if request.id is None}
        return [
            dataclasses.replace(each, phase=Phase.INCOMPLETE) if each.labels[Label.TOKEN] in unanswered else each
            for each in await super().observe(query)
        ]

    async def create(self, request: Request) -> Observed:
        return await self.update(request, await super().create(request))

    async def update(self, request: Request, observed: Observed) -> Observed:
        await self._copy(request, observed.id, request.spec.get("container"), _SAVE)
        return dataclasses.replace(observed, phase=Phase.READY)

    async def restore(self, rollback: Rollback) -> Mapping[str, str]:
        await self._copy(rollback.snapshot, rollback.snapshot.id or "", rollback.subjects[0].id, _RESTORE)
        return {}

    async def _copy(self, request: Request, copy: str, machine: str | None, script: str) -> None:
        api, volume = self.provider.api, request.spec.get("volume")
        if volume:
            await api.get(f"/libpod/volumes/{volume}/json")  # or Podman would make a missing one, with no labels
        else:
            volume = _volumes_of(await api.get(f"/libpod/containers/{machine}/json")).get(request.spec["mount"])
        if volume:  # Podman can be set to give an image's volumes no storage
            mounts = [{"Name": volume, "Dest": "/volume"}, {"Name": copy, "Dest": "/copy"}]
            await helper.run(api, request, f"copy the volume {volume}", script, volumes=mounts)

    async def delete(self, observed: Observed) -> None:
        await helper.clear(self.provider.api, observed.labels[Label.TOKEN])
        await super().delete(observed)
