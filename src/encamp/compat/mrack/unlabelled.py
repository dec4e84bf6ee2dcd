"""Hosts that mrack itself made. They carry no labels, so the ids in its state file are all there is to go by."""

from __future__ import annotations

import asyncio
from contextlib import suppress

from encamp.compat.mrack.state import Entry, raw
from encamp.engine.cloud import Cloud
from encamp.engine.deleting import Deletion, Remains
from encamp.engine.guard import Consent, Standing, Target
from encamp.errors import ProviderError
from encamp.provider import Observed, Request


async def find(cloud: Cloud, entry: Entry) -> Observed | None:
    found = await _find(cloud, "machine", entry["host_id"]) if entry["host_id"] else None
    # A provider also finds by name, and only the id is proof that it is this host.
    return found if found and found.id == entry["host_id"] else None


async def _find(cloud: Cloud, kind: str, name: str) -> Observed | None:
    return await cloud.call(lambda: cloud.kinds[kind].find(Request(name, kind, "", "", {}, {"name": name})))


class _HostDeletion(Deletion):
    def __init__(self, cloud: Cloud, entry: Entry) -> None:
        super().__init__(cloud, "machine", Consent(everything=True))  # `destroy` is mrack's `down`
        self._entry = entry

    async def look(self, within: float) -> Remains:
        await asyncio.sleep(within)
        found = await find(self.cloud, self._entry)
        return Remains([found] if found else [], sure=True)

    def target(self, observed: Observed) -> Target:
        return Target(key=observed.id, standing=Standing.RECORDED)


async def delete(cloud: Cloud, entry: Entry) -> None:
    await _HostDeletion(cloud, entry).complete()


async def release_networks(cloud: Cloud, containers: list[Entry]) -> None:
    """Tries to delete the containers' networks. Jobs with one domain share one, so a refusal is no failure."""
    for name in {raw(entry, "mrack_req").get("network") for entry in containers}:
        if isinstance(name, str):
            with suppress(ProviderError):
                await _release(cloud, name)


async def _release(cloud: Cloud, name: str) -> None:
    found = await _find(cloud, "network", name)
    if found and (found.outputs or {}).get("name") == name:
        await cloud.once(lambda: cloud.kinds["network"].delete(found))
