"""Finds or builds the image of an entry of `images`."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Mapping
from contextlib import aclosing, suppress
from typing import Any

from encamp.engine.context import Actor, Context, fill_known
from encamp.engine.lookups import SiteLookups
from encamp.errors import BusyError, EncampError, InputError, NotFoundError, PermanentError, SettingError
from encamp.images import usage
from encamp.images.building import Build, Use
from encamp.model import Event, new_id
from encamp.playbooks.step_actor import PlaybookActor
from encamp.provider import Request
from encamp.records import EnvironmentRecord, Record, StoredImage, machine_key, place_of
from encamp.service import executor
from encamp.service.commands.down import Down
from encamp.service.desired import Desired
from encamp.service.overrides import Overrides
from encamp.service.runtime import Runtime
from encamp.spec import references
from encamp.spec.manifest import Manifest
from encamp.text import digest

_SECONDS_TO_WAIT = 6 * 3600.0  # for another command's build of the same, or for the download of its base


class ImageActor(Actor):
    """Finds or builds an image.

    `record.resolved` has the name of the `holder`, which is the environment that holds the image.
    """

    def __init__(self, context: Context, record: Record, runtime: Runtime) -> None:
        super().__init__(context, record)
        self._name = record.key.partition(".")[2]
        self._runtime = copy.copy(runtime)
        self._runtime.owner, self._runtime.listener = context.environment.owner, self._pass_on

    def _pass_on(self, event: Event) -> None:
        """Shows the builder's progress as this entry's."""
        if event.resource:
            self.context.journal.show(dataclasses.replace(event, resource=f"{self.record.key}/{event.resource}"))
        elif event.level == "warning":
            self.context.journal.show(dataclasses.replace(event, resource=self.record.key))

    @property
    def _holder(self) -> EnvironmentRecord | None:
        holder = self._runtime.known(self.record.resolved.get("holder", ""))
        return holder if holder and holder.status != "down" else None

    def is_done(self, spec: Mapping[str, Any]) -> bool:
        is_same = all(spec[key] == self.record.spec[key] for key in ("provider", "recipe"))
        holder = self._holder if is_same else None
        return holder is not None and self._fits(holder, spec)

    def _fits(self, holder: EnvironmentRecord, spec: Mapping[str, Any]) -> bool:
        """Whether it is built, and no edit since bears on what its playbooks did."""
        if not (holder.image and holder.image["id"] and holder.status == "ready"):
            return False
        built = self._runtime.reading(dataclasses.replace(holder, manifest=self.context.environment.manifest))
        built.from_checkout = self.context.from_checkout
        steps = [(built.records[key], now) for key, now in spec.get("playbooks", {}).items()]
        return not any(PlaybookActor(built, step).edits({**step.spec, **now}) for step, now in steps)

    async def perform(self) -> Mapping[str, Any]:
        spec, context = self.record.spec, self.context
        stored = Manifest.restored(context.environment.manifest, context.journal.store.files(context.environment.id))
        builder = self.builder(spec, stored)
        try:
            bases = await self.bases(builder, dry_run=False) if builder else []
            recipe = digest([place_of(spec["provider"]), spec["recipe"], bases])
            async with self._runtime.turn(f"image-{recipe[:16]}", "up", timeout=_SECONDS_TO_WAIT):
                image = await self._find(recipe) or await self._build(recipe, builder)
        except EncampError as error:  # the holder's advice is of no use to anybody
            raise PermanentError(str(error.without_advice())) from error
        return {"id": image}

    def builder(self, spec: Mapping[str, Any], manifest: Manifest) -> Manifest | None:
        if "document" not in spec["recipe"]:
            return None
        document, secrets = references.escaped(spec["recipe"]["document"]), self.context.environment.secrets
        return dataclasses.replace(manifest, document=document, secrets=secrets, is_builder=True)

    async def bases(self, builder: Manifest, *, dry_run: bool) -> list[str]:
        """The ids of what the builder starts from. They stay pinned, as those of a machine's image do."""
        pins, site = self.context.environment.pins, self.record.spec["provider"]
        trial = self._runtime.reading(self._runtime.stored_or_new(f"image-{new_id()}"))
        trial.environment.pins, trial.environment.sites = pins, self.context.environment.sites
        node = Desired(trial, builder, Overrides({})).blueprint.graph({})[machine_key(self._name)]
        request = Request(node.key, node.kind, "", "", {}, fill_known(node.spec, {})[0])
        async with aclosing(SiteLookups(trial, site, dry_run=dry_run)) as lookups:
            try:
                check = functools.partial(trial.kind(node).check, request, lookups)
                await trial.cloud(site).call(check, timeout=_SECONDS_TO_WAIT)
            except SettingError as error:
                raise InputError(str(error)) from None
        return sorted(lookups.pinned)

    async def _find(self, recipe: str) -> str | None:
        for holder in self._runtime.all_known():
            if holder.status == "down" or not holder.image or holder.image["recipe"] != recipe:
                continue
            if holder.image["id"] is None:  # whoever was building it has died, or we would not have the turn
                await executor.execute(self._runtime, holder.name, Down())
            elif self._fits(holder, self.record.spec):
                await self._turn_to(holder.name)
                with suppress(NotFoundError):  # it has been deleted while this waited for it
                    status = await executor.execute(self._runtime, holder.name, Use(self.record.spec["keep"]))
                    if status.status == "ready":
                        return holder.image["id"]
        return None

    async def _turn_to(self, holder: str) -> None:
        """Stores that the holder's image is in use. Whoever was deleting it before that still has the holder's lock."""
        self.record.resolved = {"holder": holder}
        self.context.journal.save(self.record)
        await self.context.journal.commit()

    async def _build(self, recipe: str, builder: Manifest | None) -> str | None:
        context, spec, name = self.context, self.record.spec, f"image-{self._name[:40]}-{new_id(6)}"
        await self._turn_to(name)
        image = StoredImage(name=self._name, recipe=recipe, keep=spec["keep"], id=None)
        site = (spec["provider"], context.environment.sites[spec["provider"]])
        tether = context.journal.store.lock(context.environment.owner, name, "tether")
        tether.acquire("encamp up")  # without it, `gc` takes the builder
        try:
            status = await executor.execute(self._runtime, name, Build(image, site, context, builder, spec["recipe"]))
        finally:
            tether.release()
            self._keep_logs(name)
        return status.image.id if status.image else None

    def _keep_logs(self, name: str) -> None:
        """Copies the output of the build's steps, so that `encamp logs NAME` has it."""
        holder, store = self._runtime.known(name), self.context.journal.store
        if holder is None:
            return
        for step, _ in store.logs(holder.id):
            if "/" not in step:
                self.context.journal.log(self.record.key, [], store.log(holder.id, step), is_shown=False)

    async def retire(self) -> None:
        """An image's time runs from its last use. A build that was killed leaves nothing."""
        holder = self._holder
        with suppress(BusyError):
            if holder and holder.image and holder.image["id"] is None:
                await executor.execute_if_unchanged(self._runtime, holder, Down())
            elif holder and holder.image and usage.has_aged(holder, self.context.clock()):
                await executor.execute_if_unchanged(self._runtime, holder, Use(holder.image["keep"]))
