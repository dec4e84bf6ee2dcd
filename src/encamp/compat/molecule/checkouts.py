"""Keeps checkouts apart: Molecule names its ephemeral folders after the project folder's name alone."""

from __future__ import annotations

import fcntl
import functools
import logging
import os
import time
from pathlib import Path

_LOG = logging.getLogger("molecule.encamp")


@functools.cache
def take_turn(folder: Path, checkout: str) -> None:
    """Waits until no other checkout's Molecule runs, and keeps them out until this process ends.

    Runs from one checkout share its lock, so they go on side by side.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if not _try_to_take(folder, checkout):
        _LOG.warning(
            "Waiting for Molecule in another checkout of this name, whose ephemeral folder is the same. "
            "To run side by side, give each its own MOLECULE_EPHEMERAL_DIRECTORY."
        )
        while not _try_to_take(folder, checkout):
            time.sleep(0.5)


def _try_to_take(folder: Path, checkout: str) -> bool:
    with (folder / "guard").open("w") as guard:
        fcntl.flock(guard, fcntl.LOCK_EX)
        own = folder / f"{checkout}.lock"
        if any(_is_held(other) for other in folder.glob("*.lock") if other != own):
            return False
        fcntl.flock(os.open(own, os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_SH)
        return True


def _is_held(path: Path) -> bool:
    with path.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
