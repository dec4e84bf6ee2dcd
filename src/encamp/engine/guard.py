"""Decides whether something may be destroyed (rule 14). Every delete, replacement and forced detach asks here."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto


@dataclass(frozen=True, kw_only=True)
class Consent:
    """What a command's user has agreed to lose. By default, nothing."""

    everything: bool = False  # `down`, an expiry that the cloud confirms, or a `run` that is known to be dead
    purge: bool = False  # with `everything`: what is retained too
    named: frozenset[str] = frozenset()  # the keys that the command names, as `--replace` does
    from_file: bool = False  # the command has read the user's file, so that file is the last word on what is wanted
    leaving: frozenset[str] = frozenset()  # the keys that have left the file or their group. The engine fills it in


class Standing(Enum):
    """How a resource in the cloud relates to this state's records."""

    RECORDED = auto()
    TWIN = auto()  # a repeated create made it beside the recorded one, so nobody has used it
    DISCARDED = auto()  # it was deleted with consent, or given up unanswered, and is listed late
    UNRECORDED = auto()  # this state may be a copy or an old backup, so it may well be in use
    HEIR = auto()  # it has the token of a recorded one that does not show, so a restore may have put it in its place
    EXTERNAL = auto()

    @property
    def is_unknown(self) -> bool:
        return self in (Standing.UNRECORDED, Standing.HEIR)


@dataclass(frozen=True, kw_only=True)
class Target:
    """What the guard knows of something that is about to be destroyed."""

    key: str
    standing: Standing
    holds_work: bool = True  # its kind holds data, and it was ready before this command began
    retained: bool = False
    goes_with: tuple[str, ...] = ()  # for a machine's part: the machine, and what it links that to
    used_by: str | None = None  # the id of another live environment that has taken it


def objection(target: Target, consent: Consent) -> str | None:
    """Why `target` may not be destroyed, or None if it may."""
    if target.standing in (Standing.TWIN, Standing.DISCARDED):
        return None
    if target.standing == Standing.EXTERNAL:
        return "it is external"
    if target.used_by:
        return f"the environment {target.used_by}, which this state does not know, is using it"
    if not consent.named.isdisjoint((target.key, *target.goes_with)):
        return None
    if target.retained and target.holds_work and not consent.purge:
        return "it is retained"
    if consent.everything:
        return None
    if target.standing.is_unknown:
        return "this state has no record of it"
    if target.holds_work and target.key not in consent.leaving:
        return "it has been ready, and may hold somebody's work"
    return None
