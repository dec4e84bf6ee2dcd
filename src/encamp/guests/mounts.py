"""Mounts one volume in one guest."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from encamp.engine.context import Actor
from encamp.errors import PermanentError
from encamp.guests import scripts
from encamp.records import Record, RecordState, hosts_in, machine_key, profile_of


class MountActor(Actor):
    """Mounts a volume in a guest. `record.resolved` holds the `path` and the `device` of what is mounted."""

    @property
    def _machine(self) -> Record | None:
        return self.context.records.get(machine_key(hosts_in(self.record.spec)[0]))

    async def perform(self) -> Mapping[str, Any]:
        record, machine = self.record, self._machine
        assert machine, "an action comes after its machines"
        if "guest" not in profile_of(machine):  # it has fallen back to a container, whose provider mounts it
            return {}
        name, path = record.spec["disk"], record.spec["path"]
        devices = machine.facts.get("device_candidates", {}).get(name) or [machine.facts["devices"][name]]
        try:
            if record.resolved.get("path", path) != path:
                await self._unmount(machine)
            device = await scripts.run(self.context, machine, "mount.sh", path, *devices)
        except PermanentError as error:
            raise PermanentError(f"cannot mount {name} at {path}: {error}") from None
        record.resolved = {"path": path, "device": device.splitlines()[-1]}
        return {}

    async def retire(self) -> None:
        machine = self._machine
        if not (self.record.resolved and machine and machine.state == RecordState.READY):
            return
        if self.context.environment.status != "deleting":
            await self._unmount(machine)
        elif self._outlives_down():
            with suppress(PermanentError):  # a busy volume has been flushed, and a dead machine cannot be helped
                await self._unmount(machine)

    def _outlives_down(self) -> bool:
        # The record of an external volume may have been let go already.
        volume = self.context.records.get(f"volumes.{self.record.spec['disk']}")
        is_retained = volume is not None and volume.retain and not self.context.consent.purge
        return is_retained or bool(self.record.spec["volume"] and (volume is None or volume.external))

    async def _unmount(self, machine: Record) -> None:
        mounted = self.record.resolved
        await scripts.run(self.context, machine, "unmount.sh", mounted["path"], mounted["device"])
        self.record.resolved = {}
