"""The commands on an environment that holds an image."""

from __future__ import annotations

import asyncio
import io
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from encamp.engine import lifecycle, making
from encamp.engine.context import Context
from encamp.engine.guard import Consent
from encamp.engine.pacing import UnhealthyError
from encamp.engine.removing import Remover
from encamp.engine.sighting import survey
from encamp.errors import EncampError, PermanentError
from encamp.guests import scripts
from encamp.images import usage
from encamp.model import Phase
from encamp.records import MARKER, Node, Origin, Record, StoredImage, StoredSite, machine_key, profile_of
from encamp.service.command import Command, Stage
from encamp.service.desired import Desired
from encamp.service.executor import Change
from encamp.service.options import TETHERED_TTL
from encamp.service.overrides import Overrides
from encamp.service.report import Status
from encamp.service.workspace import Workspace
from encamp.spec.images import IMAGE
from encamp.spec.manifest import Manifest


@dataclass(frozen=True)
class Build(Command[Status]):
    """Makes an image, and removes all that it took. If that fails, nothing is left."""

    image: StoredImage
    site: tuple[str, StoredSite]
    user: Context  # the environment that needs it
    builder: Manifest | None
    containerfile: Mapping[str, Any]

    action = "image"
    touches = Stage.ABSENT

    async def perform(self, change: Change) -> Status:
        context, holder = change.context, change.environment
        holder.image, holder.named, holder.pins = self.image.copy(), True, dict(self.user.environment.pins)
        holder.tethered, holder.expires = not change.runtime.on_server, context.clock() + TETHERED_TTL
        context.from_checkout, context.journal.shows_output = self.user.from_checkout, self.user.journal.shows_output
        try:
            await self._build(context)
        except (EncampError, asyncio.CancelledError):
            if context.journal.claimed and holder.status != "down":
                context.consent = Consent(everything=True)
                await lifecycle.take_down(context)
            raise
        return change.status()

    async def _build(self, context: Context) -> None:
        holder, (site, stored) = context.environment, self.site
        holder.sites[site] = stored
        spec = await self._from_builder(context, self.builder) if self.builder else self._from_containerfile(context)
        key = f"images.{self.image['name']}"
        holder.expires = context.clock() + self.image["keep"]  # for its label
        node = Node(key, IMAGE, site, spec, Origin(key))
        try:
            made = await making.make_on_request(context, node)
        except UnhealthyError as error:
            raise PermanentError(str(error)) from None
        # What a playbook has read stays, to tell which edits call for another image.
        rest = [each for each in context.records.values() if each is not made and each.kind not in ("playbook", MARKER)]
        for action in (each for each in rest if each.site is None):  # with no Uninstall, as it takes no more logins
            context.journal.forget(action)
        context.consent = Consent(named=frozenset(each.key for each in rest))
        for key, why in (await Remover(context).remove([each for each in rest if each.site])).items():
            raise PermanentError(f"cannot delete {key}, which has built it: {why}")
        holder.image = {**self.image, "id": made.outputs.get("image", made.id)}
        holder.manifest = {"directory": self.user.environment.manifest["directory"]}
        holder.tethered, holder.last_ready, holder.private_key = False, None, ""
        context.journal.save_files({}, keep=())
        Workspace(context.journal.store.home, holder).remove()
        context.journal.save_environment("ready")

    async def _from_builder(self, context: Context, manifest: Manifest) -> dict[str, Any]:
        await Desired(context, manifest, Overrides({})).apply()
        context.journal.save_environment("creating")
        builder = context.records[machine_key(self.image["name"])]
        own_key = profile_of(builder)["ssh"].get("key")
        public_key = manifest.keys[own_key] if own_key else context.environment.public_key
        try:
            host_keys = await scripts.run(context, builder, "seal.sh", public_key.split()[1])
        except PermanentError as error:
            raise PermanentError(f"cannot take the builder's keys out of it: {error}") from None
        if context.kind(builder).boots_a_guest:  # only then is all of it on its disk
            await _shut_down(context, builder)
        return {"machine": builder.id, "built_from": builder.spec, "host_keys": host_keys.split()}

    def _from_containerfile(self, context: Context) -> dict[str, Any]:
        context.take_over()
        context.journal.save_environment("creating")
        contents = context.journal.store.files(self.user.environment.id)
        path = Workspace(context.journal.store.home, context.environment).ensure() / "context.tar"
        with tarfile.open(path, "w") as archive:
            for name, (stored, is_executable) in sorted(self.containerfile["files"].items()):
                member = tarfile.TarInfo(name)
                member.size, member.mode = len(contents[stored]), 0o755 if is_executable else 0o644
                archive.addfile(member, io.BytesIO(contents[stored]))
        return {"containerfile": self.containerfile["containerfile"], "context": str(path), "host_keys": []}


async def _shut_down(context: Context, builder: Record) -> None:
    found = (await survey(context, [builder]))[builder.token].found
    try:
        await making.settle(context, builder, found, False, None)
    except UnhealthyError as error:
        raise PermanentError(f"the builder does not shut down: {error}") from None


@dataclass(frozen=True)
class Use(Command[Status]):
    """Makes sure that an image is there, and keeps it for longer. If it has gone, its environment goes too."""

    keep: float

    action = "image"

    async def perform(self, change: Change) -> Status:
        context, holder = change.context, change.environment
        assert holder.image, "it holds one"
        if holder.status != "ready":
            return change.status()
        images = [each for each in context.records.values() if each.kind == IMAGE]
        seen = [sighting.found for sighting in (await survey(context, images)).values()]
        holder.image["keep"] = self.keep
        # A late listing may show a new one as not ready yet.
        if not any(each and each.phase not in (Phase.FAILED, Phase.DELETING) for each in seen):
            context.take_over()
            context.consent = Consent(everything=True)
            await lifecycle.take_down(context)
        elif usage.has_aged(holder, context.clock()):
            context.take_over()
            await usage.keep_longer(context)
        return change.status()
