"""The parts of a snapshot: an EBS snapshot of each volume, and of each of a machine's own disks.

A restore stops no machine, as that would cost it its public address. Each volume is swapped for a new one under it,
and then EC2 replaces its root volume, which reboots it. A machine that is stopped has its root swapped like the rest.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NotRequired

from encamp.provider import Label, Lookups, Observed, PermanentError, Phase, Request, Resource, Rollback, TransientError
from encamp.providers.aws.api import Item
from encamp.providers.aws.base import CapturedKind, TaggedSpec, tags_of
from encamp.providers.aws.instance import Instance
from encamp.providers.aws.volume import NOT_ATTACHED, EbsVolume

_PHASES = {"completed": Phase.READY, "pending": Phase.PENDING}
_TOO_SOON = ("SnapshotCreationPerVolumeRateExceeded", "ConcurrentSnapshotLimitExceeded")
_NOT_YET = (EbsVolume.not_found, "IncorrectState")


class PartSpec(TaggedSpec):
    device: str | None  # with this, its subject is the machine that has the disk
    is_root: bool
    flush: NotRequired[bool]
    subject: str


def parts(own: Sequence[Request]) -> Iterator[Resource]:
    machines = {each.id: each for each in own if each.kind == "machine"}
    volumes = {each.id: each for each in own if each.kind == "volume"}
    links = [each.spec for each in own if each.kind == "attachment" and each.spec["volume"] in volumes]
    for link in (each for each in links if each["machine"] not in machines):
        raise PermanentError(f"{volumes[link['volume']].key} is on an external machine, which Encamp never reboots")
    for volume in volumes.values():
        yield _part(volume.key, volume, None)
    for machine in machines.values():
        root = _root_device(machine)
        devices = {*machine.resolved["image"]["disks"], *(disk["device"] for disk in machine.spec["volumes"])} - {root}
        disks = [_part(f"{machine.key}.{device.rpartition('/')[2]}", machine, device) for device in sorted(devices)]
        attached = [volumes[link["volume"]].key for link in links if link["machine"] == machine.id]
        spec = PartSpec(device=root, is_root=True, flush=True, subject=str(machine.id))
        yield from disks
        yield Resource(machine.key, "snapshot", spec, (machine.key,), after=(*attached, *(disk.key for disk in disks)))


def _part(key: str, subject: Request, device: str | None) -> Resource:
    return Resource(key, "snapshot", PartSpec(device=device, is_root=False, subject=str(subject.id)), (subject.key,))


def _root_device(machine: Request) -> str:
    root, size = (machine.resolved.get("image") or {}).get("root_device"), machine.spec["size"]
    if not root:
        raise PermanentError(f"{machine.key} is not known to boot from EBS")
    if ".metal" in size and not size.startswith("mac"):
        raise PermanentError(f"EC2 replaces no root volume on {size}, the type of {machine.key}")
    if machine.spec["aws"].get("keep_root_disk"):
        raise PermanentError(f"{machine.key} has `keep_root_disk`, and a restore would delete that disk")
    return str(root)


def _volume_at(instance: Item, device: str | None) -> str | None:
    mappings = instance.get("BlockDeviceMappings", ())
    return next((each["Ebs"]["VolumeId"] for each in mappings if each["DeviceName"] == device), None)


class EbsSnapshot(CapturedKind):
    """A restore's notes have the `old` volume, the `new` one, the `link` that it takes over, or else the `task`."""

    resource_type = "snapshot"
    listing = ("describe_snapshots", "Snapshots")
    owners = "OwnerIds"
    id_filter = ("snap-", "snapshot-id")
    not_found = "InvalidSnapshot.NotFound"

    async def resolve(self, request: Request[PartSpec], lookups: Lookups) -> Mapping[str, Any]:
        """Finds the volume, and what it takes to make its like."""
        volume_id: str | None = request.spec["subject"]
        if request.spec["device"]:
            volume_id = _volume_at(await self._instance(request.spec["subject"]), request.spec["device"])
        volume = await self._volume(volume_id)
        if volume is None:
            raise PermanentError(
                f"{request.spec['subject']} has lost its volume {request.spec['device'] or ''}".strip()
            )
        tunable = {"gp3": ("Iops", "Throughput"), "io1": ("Iops",), "io2": ("Iops",)}.get(volume["VolumeType"], ())
        like = {name: volume.get(name) for name in ("AvailabilityZone", "VolumeType", *tunable)}
        return {"volume": volume_id, "like": like}

    def observed(self, item: Item, request: Request[PartSpec] | None) -> Observed:
        state, labels = item["State"], tags_of(item)
        if not item.get("Description", "").endswith(labels.get(Label.TOKEN, "")):
            labels = {}  # an image's, or a backup or a copy of something of ours, tags and all
        phase = _PHASES.get(state, Phase.FAILED)
        message = "" if phase == Phase.READY else item.get("StateMessage") or f"it is {state}"
        return Observed(item["SnapshotId"], phase, labels, {}, message)

    async def create(self, request: Request[PartSpec]) -> Observed:
        made = await self.api.call(
            "create_snapshot",
            transient=_TOO_SOON,
            VolumeId=request.resolved["volume"],
            Description=request.name,
            TagSpecifications=self.tag_specifications(request),
        )
        return Observed(made["SnapshotId"], Phase.PENDING, request.labels, message="it is pending")

    async def delete(self, observed: Observed) -> None:
        await self.delete_snapshot(observed.id)

    async def prepare_restore(self, rollback: Rollback) -> bool:
        """Makes the new volume, so that nothing is touched unless there is room for all."""
        spec, notes, [subject] = rollback.snapshot.spec, rollback.notes, rollback.subjects
        if "old" not in notes and spec["device"]:
            instance = await self._instance(str(subject.id))
            if instance["State"]["Name"] in ("pending", "stopping"):
                return False
            notes["old"], notes["link"] = _volume_at(instance, spec["device"]), [subject.id, spec["device"]]
            notes["by_task"] = spec["is_root"] and instance["State"]["Name"] == "running"
        elif "old" not in notes:
            links = (await self._volume(subject.id) or {}).get("Attachments", ())
            notes["old"] = subject.id
            notes["link"] = next(([link["InstanceId"], link["Device"]] for link in links), None)
        if notes.get("by_task"):
            return True
        if "new" not in notes:
            # With its subject's labels it passes for a twin, which `down` and `gc` remove if this goes no further.
            made = await self.api.call(
                "create_volume",
                ClientToken=_client_token(rollback),
                SnapshotId=rollback.snapshot.id,
                TagSpecifications=[{"ResourceType": "volume", "Tags": self.tags(subject, subject.labels)}],
                **rollback.snapshot.resolved["like"],
            )
            notes["new"] = made["VolumeId"]
        state = (await self._volume(notes["new"]) or {}).get("State")
        if state == "error":
            await self.api.try_call("delete_volume", [EbsVolume.not_found], VolumeId=notes["new"])
            raise _failed(rollback, "EC2 cannot make its new volume")
        return state in ("available", "in-use")

    async def restore(self, rollback: Rollback) -> Mapping[str, str] | None:
        notes, [subject] = rollback.notes, rollback.subjects
        if notes.get("start_again"):
            notes["start_again"] = not await self.prepare_restore(rollback)
            return None
        if notes.get("by_task"):
            return {} if await self._replace_root(rollback) else None
        if not (await self._discard_old(rollback) and await self._attach_new(rollback)):
            return None
        if not rollback.snapshot.spec["device"]:
            return {subject.key: notes["new"]}
        # As the disk that it replaces, it goes with its machine and has no labels.
        mapping = {"DeviceName": notes["link"][1], "Ebs": {"DeleteOnTermination": True}}
        await self.api.call(
            "modify_instance_attribute",
            transient=["InvalidInstanceAttributeValue"],  # the instance does not show it yet
            InstanceId=subject.id,
            BlockDeviceMappings=[mapping],
        )
        own_tags = {tag["Key"] for tag in self.tags(subject, {})}
        labels = [{"Key": tag["Key"]} for tag in self.tags(subject, subject.labels) if tag["Key"] not in own_tags]
        await self.api.call("delete_tags", Resources=[notes["new"]], Tags=labels)
        return {}

    async def _discard_old(self, rollback: Rollback) -> bool:
        old, [subject] = await self._volume(rollback.notes["old"]), rollback.subjects
        if old is None or old["State"] in ("deleting", "deleted"):
            return True
        volume = old["VolumeId"]
        if not old.get("Attachments"):
            busy = ["VolumeInUse", "IncorrectState"]
            await self.api.try_call("delete_volume", [EbsVolume.not_found], transient=busy, VolumeId=volume)
            return True
        if Label.TOKEN not in tags_of(old):  # off its machine, nothing else would tell that it is ours
            await self.api.call("create_tags", Resources=[volume], Tags=self.tags(subject, subject.labels))
        if old["Attachments"][0]["State"] != "detaching":
            # By force, since the machine may have it mounted, and what it holds is given up.
            await self.api.try_call("detach_volume", NOT_ATTACHED, VolumeId=volume, Force=True)
        return False

    async def _attach_new(self, rollback: Rollback) -> bool:
        notes = rollback.notes
        if not notes["link"]:
            return True
        links = (await self._volume(notes["new"]) or {}).get("Attachments")
        if not links:
            machine, device = notes["link"]
            await self.api.try_call(
                "attach_volume",
                ["VolumeInUse"],  # an earlier call has attached it
                transient=[*_NOT_YET, "InvalidParameterValue"],  # the device may still pass for taken
                VolumeId=notes["new"],
                InstanceId=machine,
                Device=device,
            )
        return bool(links and links[0]["State"] == "attached")

    async def _replace_root(self, rollback: Rollback) -> bool:
        notes, [machine] = rollback.notes, rollback.subjects
        if "task" not in notes:
            made = await self.api.call(
                "create_replace_root_volume_task",
                ClientToken=_client_token(rollback),
                InstanceId=machine.id,
                SnapshotId=rollback.snapshot.id,
                DeleteReplacedRootVolume=True,
            )
            notes["task"] = made["ReplaceRootVolumeTask"]["ReplaceRootVolumeTaskId"]
        listing = ("describe_replace_root_volume_tasks", "ReplaceRootVolumeTasks")
        tasks = await self.api.describe(*listing, {"instance-id": str(machine.id)})
        state = next((each["TaskState"] for each in tasks if each["ReplaceRootVolumeTaskId"] == notes["task"]), None)
        if state in ("failed", "failed-detached"):
            raise _failed(rollback, f"EC2's task {notes['task']}, to replace its root volume, has {state}")
        if state != "succeeded":
            return False
        root = _volume_at(await self._instance(str(machine.id)), rollback.snapshot.spec["device"])
        if root in (None, notes["old"]):
            return False
        await self.api.call("create_tags", transient=_NOT_YET, Resources=[root], Tags=self.tags(machine, {}))
        return True

    async def _instance(self, instance_id: str) -> Item:
        reservations = await self.api.describe(*Instance.listing, {"instance-id": instance_id})
        if not reservations:
            raise TransientError(f"EC2 does not list {instance_id}", refused=True)
        instance: Item = reservations[0]["Instances"][0]
        if instance["State"]["Name"] in ("shutting-down", "terminated"):
            raise PermanentError(f"{instance_id} is {instance['State']['Name']}")
        return instance

    async def _volume(self, volume_id: str | None) -> Item | None:
        found = await self.api.describe(*EbsVolume.listing, {"volume-id": volume_id}) if volume_id else ()
        return next(iter(found), None)


def _client_token(rollback: Rollback) -> str:
    return f"{rollback.snapshot.token}-{rollback.token}-{rollback.notes.get('failures', 0)}"


def _failed(rollback: Rollback, why: str) -> PermanentError:
    """Makes the next try start afresh, with a client token that EC2 has no answer to yet."""
    failures = rollback.notes.get("failures", 0) + 1
    rollback.notes.clear()
    rollback.notes.update(failures=failures, start_again=True)
    return PermanentError(f"{rollback.subjects[0].key}: {why}")
