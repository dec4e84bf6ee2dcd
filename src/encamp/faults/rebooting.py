"""Reboots machines, and waits until their old boot is over."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from encamp.engine import making
from encamp.engine.context import Context, describe
from encamp.engine.ending import failure
from encamp.engine.pacing import Deadline, UnhealthyError, together
from encamp.errors import ProviderError
from encamp.guests.scripts import route_to
from encamp.provider import Fault
from encamp.records import Record, RecordState, profile_of
from encamp.ssh import remote

# A container shares its kernel's boot id, so the start of its first process counts too.
_WHICH_BOOT = (
    "read -r id </proc/sys/kernel/random/boot_id && read -r s </proc/1/stat && set -- ${s##*) } && echo $id ${20}"
)
_SECONDS_FOR_A_LOGIN = 20
_PACE = (0.2, 3.0)


async def reboot(context: Context, machines: Sequence[Record], fault: Fault) -> None:
    """Leaves them as pending, for the reconciler to wait for their logins."""
    context.journal.save_environment("updating")
    failed: dict[str, str] = {}

    async def reboot_one(machine: Record) -> None:
        old_boot = await _which_boot(context, machine) if profile_of(machine)["ready"] != "none" else None
        context.journal.save(machine, RecordState.PENDING, "rebooting")
        await context.journal.commit()
        try:
            if await making.inflict(context, machine, fault) is None and old_boot:
                await _wait_for_another_boot(context, machine, old_boot)
        except (ProviderError, UnhealthyError) as error:
            failed[machine.key] = describe(error)

    await together(map(reboot_one, machines))
    if failed:
        context.journal.save_environment("degraded", "a reboot has failed")
        raise failure(context, failed, "The machines are left as they are", "up")


async def _wait_for_another_boot(context: Context, machine: Record, old_boot: str) -> None:
    deadline = Deadline(context.kind(machine).timeout, _PACE)
    while True:
        boot = await _which_boot(context, machine)
        if boot not in (None, old_boot):
            return
        await asyncio.sleep(deadline.pause("it has not gone down; try --hard" if boot else "it takes no login"))


async def _which_boot(context: Context, machine: Record) -> str | None:
    """None if it does not answer."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_SECONDS_FOR_A_LOGIN):
            result = await remote.run(route_to(context, machine), "sh", stdin=_WHICH_BOOT.encode(), connect_seconds=5)
        return result.stdout.strip() if result.ok else None
    return None
