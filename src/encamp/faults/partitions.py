"""Keeps packets from passing between machines.

Each side drops the other's, so a partition holds while one of them restarts. Whatever that takes goes with a machine.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from encamp.engine.context import Context, describe
from encamp.engine.ending import failure
from encamp.engine.pacing import together
from encamp.engine.sighting import sight
from encamp.errors import InputError, ProviderError
from encamp.faults.choosing import name_of, require
from encamp.model import Phase
from encamp.provider import Fault, Observed
from encamp.records import Record, RecordState, machine_key, place_of, profile_of
from encamp.text import listed

Partition = list[list[str]]


def between(context: Context, one: Sequence[Record], other: Sequence[Record]) -> Partition:
    """Raises InputError for two sides that cannot be kept apart."""
    sides = [sorted(map(name_of, side)) for side in (one, other)]
    both = set(sides[0]).intersection(sides[1])
    if both:
        raise InputError(f"{listed(sorted(both))} is on both sides; leave it out of one, as in 'all,!{min(both)}'")
    require(context, [*one, *other], Fault.PARTITION)
    if len({place_of(machine.site) for machine in (*one, *other)}) > 1:
        raise InputError("a partition takes machines of one provider, as they see no other's real addresses")
    for side, others in ((one, sides[1]), (other, sides[0])):
        for machine in side:
            jump = profile_of(machine)["ssh"].get("jump")
            if jump in others:
                raise InputError(f"{jump} is the jump host of {name_of(machine)}, so Encamp could no longer log in")
    return sides


async def enforce(context: Context, partitions: Sequence[Partition]) -> None:
    """Makes these the partitions of every running machine. One that is stopped follows when it is started."""
    records, peers = context.records, dict[str, set[str]]()
    for sides in partitions:
        for side, others in (sides, reversed(sides)):
            for name in side:
                peers.setdefault(machine_key(name), set()).update(records.keys() & map(machine_key, others))
    touched = [each for each in records.values() if (each.cut_off or each.key in peers) and each.is_ours]
    # One that has failed, or whose reboot was cut short, may be running all the same.
    unsure = (each for each in touched if each.state in (RecordState.PENDING, RecordState.FAILED))
    machines = [each for each in touched if each.state == RecordState.READY]
    machines += [each for each in unsure if not peers.get(each.key, set()).issuperset(each.cut_from)]
    if not machines:
        return
    for machine in machines:  # record, then act: whoever comes after a kill knows where to heal
        machine.cut_off, machine.cut_from = True, sorted({*machine.cut_from, *peers.get(machine.key, ())})
        context.journal.save(machine)
    await context.journal.commit()
    failed: dict[str, str] = {}

    async def enforce_on(machine: Record) -> None:
        keys = [key for key in sorted(peers.get(machine.key, ())) if records[key].id]
        others = [_as_peer(records[key]) for key in keys]
        request, kind = context.request(machine), context.kind(machine)
        try:
            await context.cloud(machine.site).call(lambda: kind.partition(request, others), changes=True)
        except ProviderError as error:
            if keys or not await _is_gone(context, machine):  # one that is gone has nothing left to heal
                failed[machine.key] = describe(error)
                return
        machine.cut_off, machine.cut_from = bool(keys), keys
        context.journal.save(machine)

    await together(map(enforce_on, machines))
    if failed:
        raise failure(context, failed, "The partitions are as `encamp status` shows them, but for those", "heal")


async def _is_gone(context: Context, machine: Record) -> bool:
    with suppress(ProviderError):
        return (await sight(context, machine, insist=True)).is_gone
    return False


def _as_peer(machine: Record) -> Observed:
    phase = Phase.READY if machine.state == RecordState.READY else Phase.STOPPED
    return Observed(machine.id or "", phase, machine.labels, machine.facts)


def in_force(context: Context) -> list[Partition]:
    """Returns the wanted partitions, and the ended ones that a machine which may be running still has."""
    shown, records = list(context.environment.partitions), context.records
    for machine in (each for each in records.values() if each.cut_from and each.state != RecordState.STOPPED):
        name = name_of(machine)
        apart = {other for sides in shown for side, others in (sides, sides[::-1]) if name in side for other in others}
        rest = {name_of(records[key]) for key in machine.cut_from if key in records} - apart
        if rest:
            shown.append([[name], sorted(rest)])
    return shown


async def follow(context: Context) -> None:
    """Brings the partitions in line after machines have been made, started or removed."""
    environment = context.environment
    left = [[[name for name in side if machine_key(name) in context.records] for side in sides]
            for sides in environment.partitions]  # fmt: skip
    if left != environment.partitions:
        environment.partitions = [sides for sides in left if all(sides)]
        context.journal.save_environment()
    await enforce(context, environment.partitions)
