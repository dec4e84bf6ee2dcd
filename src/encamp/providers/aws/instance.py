"""An EC2 instance as a machine."""

from __future__ import annotations

import asyncio
import dataclasses
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from encamp.provider import (
    Declared,
    Fault,
    Label,
    Lookups,
    Machine,
    NoCapacityError,
    Observed,
    Phase,
    Query,
    Request,
    Resource,
    SettingError,
)
from encamp.providers.aws import devices, instance_spec, launch_request
from encamp.providers.aws.api import Item
from encamp.providers.aws.base import TaggedKind, tags_of
from encamp.providers.aws.errors import NO_CAPACITY, RefusalError
from encamp.providers.aws.instance_spec import InstanceSpec
from encamp.providers.aws.options import MachineOptions

if TYPE_CHECKING:
    from encamp.providers.aws import AwsProvider

_PHASES = {"running": Phase.READY, "stopped": Phase.STOPPED, "shutting-down": Phase.DELETING}
_MADE_JUST_NOW = ("InvalidKeyPair.NotFound", "InvalidGroup.NotFound", "InvalidSubnetID.NotFound")
_ENDED_BY_ITS_USER = ("", "Client.UserInitiatedShutdown", "Client.InstanceInitiatedShutdown")


class Instance(TaggedKind):
    understands = frozenset(
        {"image", "size", "networks", "volumes", "security_groups", "public_ip", "user_data", "password"}
    )
    Options = MachineOptions
    outputs = frozenset({"private_address", "zone", "interface", "size", "image", "devices"})
    # `near` and `key_name` matter only at launch. A changed `public_ip` is worth a new look at the addresses.
    updatable = frozenset({"tags", "security_groups", "near", "key_name", "public_ip"})
    boots_a_guest = holds_data = stoppable = idempotent = True
    faults = frozenset({Fault.HARD_STOP, Fault.REBOOT})
    timeout = 900.0  # what AWS tells us to allow for a Windows password
    delete_batch = 200
    resource_type = "instance"
    listing = ("describe_instances", "Reservations")
    id_filter = ("i-", "instance-id")
    not_found = "InvalidInstanceID.NotFound"

    def __init__(self, provider: AwsProvider) -> None:
        super().__init__(provider)
        # One that EC2 ended stays listed for an hour. It shows as failed, with the reason, until we delete it.
        self._cleared: deque[str] = deque(maxlen=10_000)

    def expand(self, declared: Declared[Machine]) -> Iterable[Resource]:
        return instance_spec.resources(declared, self.provider.options.login_from)

    def adopt(self, declared: Declared[Machine], itself: Resource) -> Iterable[Resource]:
        instance_spec.check_disks(declared.settings)
        if any(disk.size for disk in declared.settings.volumes):
            raise SettingError("volumes", "an external machine can have only declared volumes; name one")
        return [itself, *instance_spec.links(declared)]

    async def resolve(self, request: Request[InstanceSpec], lookups: Lookups) -> Mapping[str, Any]:
        return await launch_request.resolve(self.provider, request, lookups)

    async def items(self, wanted: Mapping[str, str | Sequence[str]]) -> list[Item]:
        reservations = await super().items(wanted)
        if reservations:
            self.api.known_account = reservations[0]["OwnerId"]
        return [instance for reservation in reservations for instance in reservation["Instances"]]

    def observed(self, item: Item, request: Request[InstanceSpec] | None) -> Observed | None:
        state, reason, labels = item["State"]["Name"], item.get("StateReason") or {}, tags_of(item)
        is_recorded = request is not None and request.id == item["InstanceId"]
        if labels.get(Label.TOKEN) != item.get("ClientToken") and not is_recorded:
            labels = {}  # somebody's copy of ours, tags and all
        if state == "terminated":
            code = reason.get("Code", "")
            if not request or code in _ENDED_BY_ITS_USER or item["InstanceId"] in self._cleared:
                return None
            said = reason.get("Message") or code
            no_room = code.partition(".")[2] in (*NO_CAPACITY, "SpotInstanceTermination")
            error = NoCapacityError(said) if no_room else None
            return Observed(item["InstanceId"], Phase.FAILED, labels, message=said, error=error, lost=True)
        phase = _PHASES.get(state, Phase.PENDING)
        interfaces = sorted(item.get("NetworkInterfaces", ()), key=lambda each: each["Attachment"]["DeviceIndex"])
        outputs = _outputs(item, interfaces, request) if phase == Phase.READY or request is None else None
        message = "" if phase == Phase.READY else f"it is {state}"
        return Observed(item["InstanceId"], phase, labels, outputs, message, raw=interfaces)

    async def complete(self, found: list[Observed], query: Query) -> list[Observed]:
        windows = {request.token for request in query.expected if request.spec["password"]}
        if not windows:
            return found

        async def complete_one(each: Observed) -> Observed:
            if each.phase != Phase.READY or each.labels.get(Label.TOKEN) not in windows:
                return each
            return await self._with_password(each) if query.outputs else dataclasses.replace(each, outputs=None)

        return await asyncio.gather(*map(complete_one, found))

    async def _with_password(self, running: Observed) -> Observed:
        answer = await self.api.try_call("get_password_data", [self.not_found], InstanceId=running.id)
        password = (answer or {}).get("PasswordData", "").strip()
        if password:
            return dataclasses.replace(running, outputs={**(running.outputs or {}), "encrypted_password": password})
        return dataclasses.replace(running, phase=Phase.PENDING, outputs=None, message="waiting for its password")

    async def create(self, request: Request[InstanceSpec]) -> Observed:
        # Its own disks go with it, so they take no labels: with them they would pass for volumes of ours.
        tagging = [*self.tag_specifications(request), {"ResourceType": "volume", "Tags": self.tags(request, {})}]
        made = await self.api.call(
            "run_instances", transient=_MADE_JUST_NOW, TagSpecifications=tagging, **launch_request.arguments(request)
        )
        return Observed(made["Instances"][0]["InstanceId"], Phase.PENDING, request.labels, message="it is pending")

    async def update_settings(self, request: Request[InstanceSpec], observed: Observed) -> None:
        if "security_groups" in request.changed:
            for interface, groups in zip(observed.raw, request.spec["security_groups"], strict=False):
                if groups:
                    await self.api.call(
                        "modify_network_interface_attribute",
                        transient=_MADE_JUST_NOW,
                        NetworkInterfaceId=interface["NetworkInterfaceId"],
                        Groups=groups,
                    )
        if not request.changed:
            await self.api.call(
                "start_instances" if request.running else "stop_instances",
                transient=[self.not_found, "IncorrectInstanceState"],
                InstanceIds=[observed.id],
            )

    async def inflict(self, request: Request[InstanceSpec], fault: Fault) -> None:
        not_yet = [self.not_found, "IncorrectInstanceState"]
        if fault == Fault.REBOOT:
            await self.api.call("reboot_instances", transient=not_yet, InstanceIds=[request.id])
        else:  # `Force` alone would still try a shutdown first
            await self.api.call(
                "stop_instances", transient=not_yet, InstanceIds=[request.id], Force=True, SkipOsShutdown=True
            )

    async def console(self, request: Request[InstanceSpec]) -> str:
        # Only Nitro has the latest. Any other gives what EC2 saved a few minutes after the boot.
        answer = await self.api.try_call(
            "get_console_output", ["UnsupportedOperation"], InstanceId=request.id, Latest=True
        )
        answer = answer or await self.api.call("get_console_output", InstanceId=request.id)
        return str(answer.get("Output") or "")

    async def delete(self, observed: Observed) -> None:
        await self.delete_many([observed])

    async def delete_many(self, batch: Sequence[Observed]) -> None:
        self._cleared.extend(each.id for each in batch if each.phase == Phase.FAILED)
        alive = [each for each in batch if each.phase != Phase.FAILED]
        if not alive:
            return
        try:
            await self.api.call("terminate_instances", InstanceIds=[each.id for each in alive])
        except RefusalError as error:
            # One unknown id spares all the others.
            unknown = {alive[0].id} if len(alive) == 1 else set(re.findall(r"i-[0-9a-f]+", str(error)))
            rest = [each for each in alive if each.id not in unknown]
            if error.code != self.not_found or len(rest) == len(alive):
                raise
            await self.delete_many(rest)


def _outputs(instance: Item, interfaces: Sequence[Item], request: Request[InstanceSpec] | None) -> dict[str, Any]:
    """A machine's outputs. With no request it is somebody else's, and its networks go by their ids."""
    names = [each.get("SubnetId") for each in interfaces]
    resolved = request.resolved if request else {}  # an adopted one has none
    if request:
        offered = {each["id"]: each["name"] for choices in resolved.get("subnets", ()) for each in choices}
        wanted = zip(request.spec["networks"], names, strict=False)
        names = [each.get("as") or offered.get(subnet, subnet) for each, subnet in wanted] or ["default"]
    addresses = {name: each.get("PrivateIpAddress") for name, each in zip(names, interfaces, strict=False)}
    public, private = instance.get("PublicIpAddress"), instance.get("PrivateIpAddress")
    return {
        **({"address": public} if public else {"candidates": list(addresses.values()) or [private]}),
        "addresses": {**addresses, "public": public} if public else addresses,
        "private_address": private,
        "user": resolved["image"]["user"] if resolved else None,
        "zone": instance["Placement"]["AvailabilityZone"],
        "interface": interfaces[0]["NetworkInterfaceId"] if interfaces else None,
        "size": instance["InstanceType"],
        "image": instance["ImageId"],
        "devices": _own_devices(instance, request) if request else {},
        "disposable": True,
    }


def _own_devices(instance: Item, request: Request[InstanceSpec]) -> dict[str, str]:
    mappings = instance.get("BlockDeviceMappings", ())
    volumes = {each["DeviceName"]: each["Ebs"]["VolumeId"] for each in mappings if "Ebs" in each}
    return {
        f"disk{number}": devices.path(instance["InstanceType"], volumes[disk["device"]], disk["device"])
        for number, disk in enumerate(request.spec.get("volumes", ()), 1)
        if disk["device"] in volumes
    }
