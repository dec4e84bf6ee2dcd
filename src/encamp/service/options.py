"""What `up` is told beside the file, and the defaults. A client needs these, and no store."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from encamp.spec.manifest import Source

TETHERED_TTL = 4 * 3600.0
LOCK_SECONDS = 1800.0
GRACE_SECONDS = 3600.0  # by which another state's environment outlasts its end
UNFINISHED = ("saving", "restoring", "updating")  # the statuses in which a kill can leave a snapshot half done


def default_home() -> Path:
    home = os.environ.get("ENCAMP_HOME")
    if home:
        return Path(home).expanduser().absolute()
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "encamp")


@dataclass(frozen=True, kw_only=True)
class UpOptions:
    name: str | None = None
    named: bool = True  # false where `name` is only what a client has read from the file
    variables: Mapping[str, Any] = field(default_factory=dict)
    ttl: float | None = None
    default_ttl: float | None = None  # for a file that has no end of its own
    replace: Sequence[str] = ()
    reset: bool = False
    keep_on_failure: bool = False
    configure: bool = True
    verbosity: int = 0
    spare: bool = False
    wait: bool = False  # for a lease: until it has started, and then keep its time

    @property
    def is_named(self) -> bool:
        return self.name is not None and self.named


@dataclass(frozen=True)
class Project:
    """A user's file with all that it names, and what the user said beside it."""

    source: Source
    options: UpOptions
