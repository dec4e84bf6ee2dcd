"""A plan's guests as one environment's file."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from encamp.client import is_remote
from encamp.compat.composed import Composed
from encamp.compat.tmt import hardware, sizes
from encamp.errors import InputError
from encamp.spec.manifest import Manifest
from encamp.text import listed


@dataclass(frozen=True)
class Wanted:
    """One item under `provision`."""

    name: str
    machine: dict[str, Any]
    variants: Sequence[hardware.Variant] = field(default_factory=list)
    file: str | None = None
    ttl: str | None = None


async def compose(guests: Sequence[Wanted], root: Path, warn: Callable[[str], None]) -> Composed:
    """The file that declares the guests. `root` is the top of the fmf tree, where paths start."""
    file, ttl = _shared(guests, "file"), _shared(guests, "ttl")
    machines = {guest.name: dict(guest.machine) for guest in guests}

    def composed() -> Composed:
        return Composed(machines, root / "provision", root / Path(file).expanduser() if file else None, ttl)

    manifest = composed().manifest({}, {})
    for guest in guests:
        machine = machines[guest.name]
        if "count" in machine:
            raise InputError(f"guest {guest.name}.count: list each guest under `provision`")
        provider = machine["provider"] = _provider(manifest.document, guest.name)
        if any(guest.variants):
            keys, passed_over = await _choose(guest.variants, manifest, provider)
            if clashing := sorted(keys.keys() & machine.keys()):
                raise InputError(f"guest {guest.name}: `hardware` sets {listed(clashing)} too; keep one of the two")
            machine.update(keys)
            for need in passed_over:
                warn(f"Hardware requirement '{need.text}' of {guest.name} is passed over on {provider}.")
    return composed()


def settings_in(value: Any) -> Iterator[tuple[str, Any]]:
    """Every key of a document with its value, however deep."""
    if isinstance(value, dict):
        yield from value.items()
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from settings_in(item)


def _shared(guests: Sequence[Wanted], key: str) -> str | None:
    values = sorted({str(getattr(guest, key)) for guest in guests if getattr(guest, key) is not None})
    if len(values) > 1:
        raise InputError(f"a plan's guests are one environment, with one `{key}`; choose between {listed(values)}")
    return values[0] if values else None


def _mapping(value: Any) -> dict[str, Any]:
    """A section of the file, or an empty one if it is no mapping: `up` says what is wrong with that."""
    return value if isinstance(value, dict) else {}


def _provider(document: dict[str, Any], guest: str) -> str:
    """A guest's provider. It is never `local` by default, as tests would change and reboot this computer."""
    declared = list(_mapping(document.get("providers")))
    named = document["machines"][guest].get("provider") or _mapping(document.get("defaults")).get("provider")
    if not named and len(declared) != 1:
        raise InputError(f"guest {guest} has no provider; add one, such as `provider: podman`")
    return str(named or declared[0])


async def _choose(variants: Sequence[hardware.Variant], manifest: Manifest, provider: str) -> hardware.Choice:
    kind = _mapping(_mapping(manifest.document.get("providers")).get(provider)).get("type") or provider
    if kind == "pool":
        return hardware.as_requirement(variants)
    if kind in ("local", "static") or (kind in sizes.LISTINGS and is_remote()):  # only the server has that login
        return {}, list(variants[0])
    if kind in sizes.LISTINGS:
        return hardware.as_size(variants, await sizes.offered(manifest, provider))
    return hardware.as_amounts(variants)
