"""The commands that `encamp run`, pytest and `encamp spares` give to a spare."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING

from encamp.errors import EncampError, NotFoundError, OperationError
from encamp.model import BEGUN
from encamp.records import Record, profile_of
from encamp.service.command import ProjectCommand
from encamp.service.commands.down import Down
from encamp.service.naming import family_of
from encamp.service.options import TETHERED_TTL
from encamp.service.report import Status

if TYPE_CHECKING:
    from encamp.service.executor import Change

_SECONDS_FOR_A_LOGIN = 20


@dataclass(frozen=True)
class Claim(ProjectCommand[Status]):
    """Takes a spare of this file. From then on it goes down unless its tether is renewed."""

    action = "claim"

    async def perform(self, change: Change) -> Status:
        from encamp.engine import acting
        from encamp.engine.expiry import publish_expiry
        from encamp.engine.pacing import together
        from encamp.service.spares import as_it_would_be

        context, environment, options = change.context, change.environment, self.project.options
        is_waiting = environment.status == "ready" and (environment.expires or 0) > context.clock()
        if environment.spare != family_of(self.project) or not is_waiting:
            raise NotFoundError(f"{environment.name} is no spare of this file")
        desired = await change.runtime.compute(lambda: as_it_would_be(context, self.project))
        if desired is None:
            raise NotFoundError(f"{environment.name} was made from another version of this file")
        machines = [each for each in context.records.values() if each.profile]
        dead = list(filter(None, await together(_why_no_login(change, machine) for machine in machines)))
        if dead:
            context.take_over()
            context.journal.save_environment("failed", dead[0])
            raise OperationError(environment.message)
        environment.spare, environment.source = "", str(self.project.source.path)
        environment.created, environment.expires = context.clock(), None
        environment.tethered, environment.was_tethered = not change.runtime.on_server, change.runtime.on_server
        desired.set_expiry(options.ttl, options.default_ttl or TETHERED_TTL)
        if environment.last_ready:
            environment.last_ready["manifest"] = environment.manifest
        context.take_over()
        change.say(BEGUN, f"{environment.name}, id {environment.id}", "progress")
        change.say("claimed", "")
        context.graph = desired.blueprint.graph(desired.overrides.choices(desired.blueprint))
        syncs = [acting.perform(context, node, forced=False) for node in context.graph.values() if node.kind == "sync"]
        try:
            await together([publish_expiry(context), *syncs])
        except EncampError as error:  # no job has it, so it is for the next refill to remove
            environment.spare, environment.tethered, environment.was_tethered = family_of(self.project), False, False
            context.journal.save_environment("failed", str(error))
            raise
        return change.status()


async def _why_no_login(change: Change, machine: Record) -> str | None:
    """Tries a login, and returns why it has failed.

    It uses OpenSSH, which starts sooner than the library that waits for new machines loads.
    """
    from encamp.guests.scripts import route_to
    from encamp.ssh import causes, remote, windows
    from encamp.threads import aside

    ready = profile_of(machine)["ready"]
    if ready == "none":
        return None
    command = ready["command"] if isinstance(ready, dict) else "exit 0"
    try:
        route = route_to(change.context, machine)
        async with asyncio.timeout(_SECONDS_FOR_A_LOGIN):
            if route.connection == "winrm":
                result = await aside(lambda: windows.log_in(route, command))
            else:
                result = await remote.run(route, 'eval "$(cat)"', stdin=command.encode(), connect_seconds=5)
    except (TimeoutError, EncampError) as error:
        return f"{machine.key} takes no login: {str(error) or 'no answer'}"
    return None if result.ok else f"{machine.key} is not ready: {causes.last_line(result.stderr) or result.status}"


@dataclass(frozen=True)
class Discard(Down):
    """Takes a spare down, unless it has been claimed meanwhile."""

    action = "discard"

    async def perform(self, change: Change) -> Status:
        return await super().perform(change) if change.environment.spare else change.status()
