"""A machine is a job that installs one system and then reserves it.

Beaker keeps a job for good. So one that is over counts as failed while it has its labels, and as gone without them.
"""

from __future__ import annotations

import asyncio
import dataclasses
import math
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

from encamp.provider import (
    Declared,
    Kind,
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
from encamp.providers.beaker import job_xml
from encamp.providers.beaker.hub import NoSuchJobError
from encamp.providers.beaker.job import RESERVED, Job, sought, whiteboard
from encamp.providers.beaker.job_xml import MachineSpec
from encamp.providers.beaker.options import MachineOptions

if TYPE_CHECKING:
    from encamp.providers.beaker import BeakerProvider  # noqa: F401 (named in a string)

_USUAL_SECONDS = 24 * 3600
_SECONDS_PAST_THE_END = 15 * 60  # for what runs on the machine as the environment ends
_MOST_SECONDS = 2**31 - 1  # that XML-RPC can carry
_NOTICE = "Beaker takes its machines back after the `ttl`, or with none after `beaker.duration`, by default 24h"


class Reservation(Kind["BeakerProvider"]):
    understands = frozenset({"image", "cpus", "memory"})
    Options = MachineOptions
    outputs = frozenset({"address", "distro"})
    updatable = frozenset({"duration", "whiteboard"})
    relabels = True
    timeout = 2 * 3600.0

    def expand(self, declared: Declared[Machine]) -> Iterable[Resource]:
        machine = declared.settings
        if not (machine.image or declared.options.distro_requires):
            raise SettingError("image", "a Beaker machine needs a distro's name, such as `image: Fedora-42`")
        portable = {
            "image": machine.image,
            "cpus": machine.cpus and math.ceil(machine.cpus),
            "memory": machine.memory and math.ceil(machine.memory / 2**20),
            "user": machine.user or "root",
            "public_key": declared.public_key,
        }
        spec = cast(MachineSpec, portable | declared.options.model_dump(mode="json"))
        return [Resource(declared.key, "machine", spec)]

    def adopt(self, declared: Declared[Machine], itself: Resource) -> Iterable[Resource]:
        return [dataclasses.replace(itself, spec={**itself.spec, "reserved": True})]

    async def check(self, request: Request[MachineSpec], lookups: Lookups) -> Mapping[str, Any]:
        spec, xml = request.spec, job_xml.distro(request.spec)
        if not await lookups.once(xml, lambda: self.provider.hub.call("distrotrees.filter", {"xml": xml, "limit": 1})):
            wanted = ", ".join(filter(None, [spec["image"], spec["variant"], spec["arch"], *spec["distro_requires"]]))
            fix = "see `bkr distro-trees-list`, and write `%` for any text in a name"
            setting = "image" if spec["image"] else "beaker.distro_requires"
            raise SettingError(setting, f"Beaker has no distro that fits {wanted}; {fix}")
        if not spec["duration"]:
            self.provider.notice = _NOTICE
        return {}

    async def find(self, request: Request) -> Observed | None:
        number = re.fullmatch(r"(?:J:)?([0-9]+)", request.spec["name"])
        job = await self._job(f"J:{number[1]}") if number else None
        if job is None or job.is_over:
            return None
        phase = Phase.READY if job.status == "Reserved" else Phase.PENDING
        if phase != Phase.READY and request.spec.get("reserved"):
            raise SettingError("name", f"{job.id} is {job.status}; wait until it is Reserved")
        return Observed(job.id, phase, outputs=_outputs(job), message=f"{job.id} is {job.status}", raw=job)

    async def observe(self, query: Query) -> Iterable[Observed]:
        owner = self.provider.options.owner
        whose: dict[str, Any] = {"owner": owner} if owner else {"mine": True}
        ids = await self.provider.hub.call("jobs.filter", {**whose, "whiteboard": sought(query.labels)})
        jobs = await asyncio.gather(*map(self._job, ids))
        return [self._observed(job, job.labels) for job in jobs if job and job.labels]

    async def observe_by_id(self, request: Request) -> Observed | None:
        job = await self._job(request.id or "")
        if job is None or not job.has_token(request.token) or (job.is_over and not job.labels):
            return None
        return self._observed(job, job.labels or request.labels)

    async def create(self, request: Request[MachineSpec]) -> Observed:
        text = whiteboard(_description(request), request.labels)
        xml = job_xml.job(request, text, self.provider.options.owner, _seconds_to_keep(request))
        job_id = await self.provider.hub.call("jobs.upload", xml)
        return Observed(job_id, Phase.PENDING, request.labels, message=f"{job_id} is New")

    async def update(self, request: Request[MachineSpec], observed: Observed) -> Observed | None:
        """Sets the reservation's end, and then says so in the labels."""
        hub, job, labels = self.provider.hub, observed.raw, dict(request.labels)
        # Before it is reserved, the same call would move the installation's deadline.
        if observed.phase in (Phase.INCOMPLETE, Phase.READY):
            if not job.has_its_end or request.changed != {"whiteboard"}:
                await hub.call("recipes.extend", job.recipe_id, _seconds_to_keep(request))
            labels[RESERVED] = job.id
        text = _description(request) if "whiteboard" in request.changed else job.text
        await hub.set_whiteboard(job.id, whiteboard(text, labels))
        return None

    async def delete(self, observed: Observed) -> None:
        hub, job = self.provider.hub, await self._job(observed.id)
        if job is None or not (observed.raw or job.has_token(observed.labels[Label.TOKEN])):
            return
        if not job.is_over:
            await hub.call("taskactions.stop", job.id, "cancel", "Released by Encamp")
        if job.labels:
            await hub.set_whiteboard(job.id, job.text)

    async def _job(self, job_id: str) -> Job | None:
        with suppress(NoSuchJobError):
            return Job(await self.provider.hub.call("taskactions.to_xml", job_id, False, True, False))
        return None

    def _observed(self, job: Job, labels: Mapping[str, str]) -> Observed:
        message = f"{job.id} is {job.status}" + (f" on {job.system}" if job.system else "")
        if job.status == "Reserved" and (job.result == "Pass" or job.has_its_end):
            phase = Phase.READY if job.has_its_end else Phase.INCOMPLETE
            return Observed(job.id, phase, labels, _outputs(job), message, raw=job)
        if job.status != "Reserved" and not job.is_over:
            return Observed(job.id, Phase.PENDING, labels, message=message, raw=job)
        # A failed installation is reserved too.
        why = "its reservation is over" if job.has_its_end else job.complaint or f"its result is {job.result}"
        message += f": {why} ({self.provider.hub.url}/jobs/{job.id.removeprefix('J:')})"
        error = NoCapacityError(message, never=True) if "does not match any systems" in why else None
        return Observed(job.id, Phase.FAILED, labels, message=message, error=error, raw=job, lost=job.is_over)


def _outputs(job: Job) -> dict[str, Any]:
    return {"address": job.system, "user": "root", "distro": job.distro}


def _description(request: Request[MachineSpec]) -> str:
    return request.spec["whiteboard"] or f"{request.key.partition('.')[2]} of {request.labels[Label.ENV]}"


def _seconds_to_keep(request: Request[MachineSpec]) -> int:
    """Returns the seconds from now to keep it for. Never 0, which would return the machine at once."""
    end, seconds = request.labels.get(Label.EXPIRES, ""), request.spec["duration"] or _USUAL_SECONDS
    if end.isdecimal():
        seconds = max(int(end) - time.time(), 0) + _SECONDS_PAST_THE_END
    return min(math.ceil(seconds), _MOST_SECONDS)
