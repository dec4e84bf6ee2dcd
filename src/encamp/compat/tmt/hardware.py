"""tmt's `hardware` as a machine's keys. A requirement is a list of variants, of which any one will do."""

from __future__ import annotations

import json
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from encamp.errors import InputError

CPUS, MEMORY, ARCH, HOSTNAME = "cpu.processors", "memory", "arch", "hostname"

# `==` takes the next larger, since 4 GB is no whole number of MiB and a cloud has only so many sizes.
_HOLDS = {
    "==": operator.ge,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_USUAL = {CPUS: 1, MEMORY: 2048}  # where there is only an upper bound


@dataclass(frozen=True)
class Need:
    name: str
    operator: str
    value: Any  # memory in MiB
    text: str  # as tmt writes it


@dataclass(frozen=True, order=True)
class Size:
    """A flavor or an instance type. The smaller comes first."""

    memory: int  # MiB
    cpus: int
    disk: int
    name: str
    arch: str | None = None


Variant = Sequence[Need]
Choice = tuple[dict[str, Any], list[Need]]
"""The machine's keys, and what they pass over."""


def as_amounts(variants: Sequence[Variant]) -> Choice:
    """The least `cpus` and `memory` that fit, for a provider that takes those."""

    def keys(needs: Variant) -> dict[str, Any] | None:
        found = {name: _amount(name, needs) for name in _USUAL if any(need.name == name for need in needs)}
        if not all(amount > 0 and _fits(amount, name, needs) for name, amount in found.items()):
            return None
        written = {"cpus": found.get(CPUS), "memory": f"{found[MEMORY]}MiB" if MEMORY in found else None}
        return {key: value for key, value in written.items() if value}

    return _first(variants, _is_an_amount, keys, "its bounds contradict each other")


def as_size(variants: Sequence[Variant], sizes: Sequence[Size]) -> Choice:
    """The smallest of a cloud's sizes that fits."""

    def is_known(need: Need) -> bool:
        return _is_an_amount(need) or (need.name == ARCH and need.operator == "==" and any(s.arch for s in sizes))

    def keys(needs: Variant) -> dict[str, Any] | None:
        arch = next((need.value for need in needs if need.name == ARCH), "x86_64")
        alike = (size for size in sorted(sizes) if size.arch in (None, arch))
        fitting = (size for size in alike if _fits(size.cpus, CPUS, needs) and _fits(size.memory, MEMORY, needs))
        return next(({"size": size.name} for size in fitting), None) if needs else {}

    return _first(variants, is_known, keys, f"none of the cloud's {len(sizes)} sizes fits; lower it, or name a `size`")


def as_requirement(variants: Sequence[Variant]) -> Choice:
    """A requirement for the pool, which chooses among the variants itself."""

    def passed_over(variant: Variant) -> list[Need]:
        return [need for need in variant if not _comparison(need)]

    fewest = min(len(passed_over(variant)) for variant in variants)
    best = [variant for variant in variants if len(passed_over(variant)) == fewest]
    terms = [" and ".join(filter(None, map(_comparison, variant))) for variant in best]
    passed = list(dict.fromkeys(need for variant in best for need in passed_over(variant)))
    return {"where": " or ".join(terms)} if all(terms) else {}, passed


def _first(
    variants: Sequence[Variant],
    is_known: Callable[[Need], bool],
    keys: Callable[[Variant], dict[str, Any] | None],
    refusal: str,
) -> Choice:
    """Of the variants that can be met, the first that passes over the least."""
    for variant in sorted(variants, key=lambda variant: sum(not is_known(need) for need in variant)):
        found = keys(list(filter(is_known, variant)))
        if found is not None:
            return found, [need for need in variant if not is_known(need)]
    raise InputError(f"hardware ({', '.join(need.text for need in variants[0])}): {refusal}")


def _is_an_amount(need: Need) -> bool:
    return need.name in _USUAL and need.operator in _HOLDS


def _fits(amount: int, name: str, needs: Variant) -> bool:
    return all(_HOLDS[need.operator](amount, need.value) for need in needs if need.name == name)


def _amount(name: str, needs: Variant) -> int:
    least, most, barred = [], [_USUAL[name]], []
    for need in (need for need in needs if need.name == name):
        if need.operator in ("==", ">=", ">"):
            least.append(math.floor(need.value) + 1 if need.operator == ">" else math.ceil(need.value))
        elif need.operator == "!=":
            barred.append(need.value)
        else:
            most.append(math.ceil(need.value) - 1 if need.operator == "<" else math.floor(need.value))
    amount: int = max(least) if least else min(most)
    while amount in barred:
        amount += 1
    return amount


def _comparison(need: Need) -> str | None:
    if need.name == HOSTNAME and need.operator in ("==", "!="):
        return f"name {need.operator} {json.dumps(need.value)}"
    if not _is_an_amount(need):
        return None
    if need.name == CPUS:
        return f"vcpus {need.operator} {need.value}"
    return f"memory_mb {'>=' if need.operator == '==' else need.operator} {round(need.value, 2)}"
