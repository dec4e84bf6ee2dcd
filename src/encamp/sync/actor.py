"""Mirrors a machine's folders as a part of `up`."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from encamp.engine.context import Actor
from encamp.errors import PermanentError, SettingError
from encamp.guests.scripts import route_to
from encamp.model import Mirror
from encamp.records import hosts_in, machine_key
from encamp.spec.sources import Folder, Packed
from encamp.sync.mirroring import mirror


class SyncActor(Actor):
    async def perform(self) -> Mapping[str, Any]:
        route = route_to(self.context, self.context.records[machine_key(hosts_in(self.record.spec)[0])])
        for each in self.record.spec["mirrors"]:
            wanted = Mirror(each["source"], each["target"], tuple(each["exclude"]))
            try:
                await mirror(route, wanted, asyncio.ensure_future(self._read(wanted, each["digest"])))
            except (PermanentError, SettingError) as error:
                raise PermanentError(f"cannot sync {wanted.source} to {wanted.target}: {error}") from None
        return {}

    async def _read(self, wanted: Mirror, stored_as: str) -> Folder | Packed:
        environment = self.context.environment
        if self.context.sandboxed:
            return await asyncio.to_thread(Packed, self.context.journal.store.files(environment.id)[stored_as])
        return await asyncio.to_thread(Folder, Path(environment.manifest["directory"]), wanted.source, wanted.exclude)
