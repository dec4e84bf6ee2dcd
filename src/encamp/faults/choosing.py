"""Refuses a fault before anything changes, unless every machine that it names can take it."""

from __future__ import annotations

from collections.abc import Iterable

from encamp.engine.context import Context
from encamp.errors import InputError
from encamp.provider import Fault
from encamp.records import Record, RecordState
from encamp.text import listed


def name_of(machine: Record) -> str:
    return machine.key.partition(".")[2]


def require(context: Context, machines: Iterable[Record], fault: Fault) -> None:
    reasons: dict[str, list[str]] = {}
    for machine in machines:
        if machine.external:
            reasons.setdefault("Encamp never changes an external machine", []).append(name_of(machine))
        elif fault not in context.kind(machine).faults:
            provider = context.environment.sites[machine.site or ""]["type"]
            reasons.setdefault(f"the {provider} provider cannot do that", []).append(name_of(machine))
    for why, names in reasons.items():
        raise InputError(f"`{fault}` does not work on {listed(names)}: {why}. Nothing was changed")


def require_running(machines: Iterable[Record], what: str) -> None:
    idle = [name_of(machine) for machine in machines if machine.state != RecordState.READY]
    if idle:
        raise InputError(f"{listed(idle)} must be running for {what}; run `encamp start` first")
