"""Gives each guest its host name, and the names of the others."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any

from encamp.engine.context import Actor
from encamp.engine.pacing import together
from encamp.errors import PermanentError
from encamp.guests import scripts
from encamp.records import Record, RecordState, machine_key, place_of, profile_of
from encamp.text import digest, listed

_LOGINS_AT_ONCE = 32
_SECONDS = 120.0


class NamesActor(Actor):
    """Writes the names on the guests.

    `record.resolved` holds a digest of what each guest was last given, so that only a change costs a login.
    """

    def is_done(self, spec: Mapping[str, Any]) -> bool:
        return not self._due(spec)

    async def perform(self) -> Mapping[str, Any]:
        context, record = self.context, self.record
        slots = asyncio.Semaphore(_LOGINS_AT_ONCE)
        failed: dict[str, list[str]] = {}

        async def write(name: str, lines: str) -> None:
            machine = context.records[machine_key(name)]
            try:
                async with slots, asyncio.timeout(_SECONDS):
                    await scripts.run(context, machine, "names.sh", profile_of(machine)["hostname"], lines)
                record.resolved[name] = digest([machine.id, lines])
            except (PermanentError, TimeoutError) as error:
                failed.setdefault(str(error) or "it does not answer", []).append(name)

        record.resolved = {name: given for name, given in record.resolved.items() if name in record.spec["machines"]}
        await together(write(name, lines) for name, lines in self._due(record.spec).items())
        # Only a warning: a machine is of use without them, and its user may have no sudo.
        for why, names in failed.items():
            fix = "The next `up` tries again, unless you set `resolve_names: false`"
            message = f"cannot write /etc/hosts on {listed(names)}: {why}. {fix}"
            context.journal.say(record.key, "warning", message, "warning")
        return {}

    def _due(self, spec: Mapping[str, Any]) -> dict[str, str]:
        """The lines for each running guest that lacks them."""
        records = (self.context.records.get(machine_key(name)) for name in spec["machines"])
        guests = [each for each in records if each and each.profile and "guest" in each.profile]
        due = {}
        for guest in guests:
            if guest.state == RecordState.READY and profile_of(guest)["guest"]["names"] and not guest.external:
                name, lines = _name(guest), lines_for(guest, guests)
                if self.record.resolved.get(name) != digest([guest.id, lines]):
                    due[name] = lines
        return due


def lines_for(guest: Record, guests: Iterable[Record]) -> str:
    """A guest's lines of /etc/hosts. Its own is first, so that it wins a short name that two machines share."""
    lines = []
    for other in sorted(guests, key=lambda other: other is not guest):
        hostname = profile_of(other)["hostname"]
        names = dict.fromkeys([hostname, hostname.partition(".")[0], _name(other)])
        if address := _address(other, seen_from=guest):
            lines.append(f"{address} {' '.join(names)} # encamp")
    return "\n".join(lines)


def _name(machine: Record) -> str:
    return machine.key.partition(".")[2]


def _address(machine: Record, seen_from: Record) -> str | None:
    facts = machine.facts
    if place_of(machine.site) != place_of(seen_from.site):
        return facts.get("address")
    own = seen_from.facts.get("addresses", {})
    shared = (address for network, address in facts.get("addresses", {}).items() if network in own.keys() - {"public"})
    return next(shared, None) or facts.get("private_address") or facts.get("address")
