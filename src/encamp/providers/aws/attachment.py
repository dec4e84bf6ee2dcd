"""A volume on a machine. It takes no tags: it is found on its volume, and ends with its machine."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from encamp.provider import Kind, Observed, PermanentError, Phase, Query, Request, TransientError
from encamp.providers.aws.refusals import RefusalError
from encamp.providers.aws.volume import NOT_ATTACHED, EbsVolume

if TYPE_CHECKING:
    from encamp.providers.aws import AwsProvider  # noqa: F401 (named as text below)

DEVICES = tuple(f"/dev/sd{letter}" for letter in "fghijklmnopqrstuvwxyz")
_PHASES = {"attached": Phase.READY, "busy": Phase.READY, "attaching": Phase.PENDING, "detaching": Phase.DELETING}


class Attachment(Kind["AwsProvider"]):
    updatable = frozenset({"position"})  # a disk in use keeps its device when the list around it changes
    ends_with_machine = True

    async def observe(self, query: Query) -> Iterable[Observed]:
        wanted = {request.spec["volume"] for request in query.expected}
        volumes = await self.provider.api.describe_each(*EbsVolume.listing, "volume-id", wanted)
        states = {
            f"{volume['VolumeId']}:{link['InstanceId']}": link["State"]
            for volume in volumes
            for link in volume.get("Attachments", ())
        }
        return [
            Observed(_id(request), _PHASES[state], request.labels, raw=state)
            for request in query.expected
            if (state := states.get(_id(request), "")) in _PHASES
        ]

    async def create(self, request: Request) -> Observed:
        spec = request.spec
        if spec["zones"][0] != spec["zones"][1]:
            raise PermanentError(
                f"the volume is in {spec['zones'][0]} and the machine in {spec['zones'][1]}; "
                "give both the same `aws: {zone: ...}`"
            )
        try:
            await self.provider.api.call(
                "attach_volume",
                passing=["InvalidInstanceID.NotFound", EbsVolume.not_found, "IncorrectState"],
                VolumeId=spec["volume"],
                InstanceId=spec["machine"],
                Device=spec["device"] or await self._free_device(spec["machine"], spec["position"]),
            )
        except RefusalError as error:
            if not spec["device"] and error.code == "InvalidParameterValue" and "already in use" in str(error):
                raise TransientError(str(error), refused=True) from error  # another volume was quicker
            raise
        return Observed(_id(request), Phase.PENDING, request.labels)

    async def _free_device(self, machine: str, position: int) -> str:
        volumes = await self.provider.api.describe(*EbsVolume.listing, {"attachment.instance-id": machine})
        taken = {link["Device"][-1] for volume in volumes for link in volume["Attachments"]}
        for device in (*DEVICES[position:], *DEVICES[:position]):
            if device[-1] not in taken:
                return device
        raise PermanentError(f"the machine has no free device from {DEVICES[0]} to {DEVICES[-1]}; set `device`")

    async def update(self, request: Request, observed: Observed) -> Observed:
        return observed

    async def delete(self, observed: Observed) -> None:
        volume, _, machine = observed.id.partition(":")
        # "busy" is a detach that the machine holds up by keeping the disk mounted, which it may do for ever.
        await self.provider.api.attempt(
            "detach_volume", NOT_ATTACHED, VolumeId=volume, InstanceId=machine, Force=observed.raw == "busy"
        )


def _id(request: Request) -> str:
    return f"{request.spec['volume']}:{request.spec['machine']}"
