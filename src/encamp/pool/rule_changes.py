"""Changes the pool's rules, from values as people write them."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from encamp.errors import InputError, Problem
from encamp.pool.ledger import Ledger
from encamp.pool.model import OwnerLimits, Rules
from encamp.text import suggest

_FILES = ("prepare", "clean", "key")


def change(ledger: Ledger, changes: Mapping[str, str], owner: str | None) -> None:
    """Sets the pool's rules, or one owner's. An empty value restores the default. Bookings that exist stand."""
    if owner is None:
        gap = ledger.gap
        ledger.put_rules(ledger.rules.model_copy(update=_read(Rules, changes, {})))
        if ledger.gap != gap:
            ledger.apply_gap()
        return
    limits, update = ledger.owner_limits(), _read(OwnerLimits, changes, {"owner": owner})
    limits[owner] = limits.get(owner, OwnerLimits(owner=owner)).model_copy(update=update)
    ledger.put_owner_limits(each for each in limits.values() if each.max_length or each.max_host_hours or each.project)


def _read(model: type[Rules | OwnerLimits], changes: Mapping[str, str], fixed: Mapping[str, str]) -> dict[str, Any]:
    changes = {name.lower().replace("-", "_"): value for name, value in changes.items()}
    known = model.model_fields.keys() - fixed.keys()
    for name in sorted(changes):
        if name not in known:
            raise InputError(f"{'an owner' if fixed else 'the pool'} has no rule {name!r}; {suggest(name, known)}")
    try:
        read = model.model_validate({**{name: value for name, value in changes.items() if value}, **fixed})
    except ValidationError as error:
        raise InputError(
            Problem(f"{each['loc'][0]}: {each['msg'].removeprefix('Value error, ')}") for each in error.errors()
        ) from None
    values = {name: getattr(read, name) for name in changes}
    for name in _FILES:  # or the first booking would find out, and put its hosts into quarantine
        if values.get(name) and not Path(values[name]).is_file():
            raise InputError(f"{name}: there is no file {values[name]} on the machine that keeps the pool")
    return values
