"""Keeps apart the tests of several processes that share an environment, and gives each what it is owed.

All of it is files in the environment's private folder, whose locks end with their holders.
"""

from __future__ import annotations

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from encamp.api import Environment
from encamp.errors import EncampError

SNAPSHOT = "pytest"


class Turns:
    """Keeps apart the workers that share an environment. `run` is the same for all workers of one pytest."""

    def __init__(self, environment: Environment, run: str) -> None:
        self._environment, self._run, self._folder = environment, run, environment.inventory.parent
        self._saved_by, self._used = self._folder / "pytest-saved-by", self._folder / "pytest-used"
        self._failed = self._folder / "pytest-failed"
        self._presence: IO[str] | None = None
        self._refusal: EncampError | None = None

    @contextmanager
    def _locked(self, *, alone: bool) -> Iterator[None]:
        with _opened(self._folder / "pytest-turn") as turn:
            # Whoever waits to be alone holds the queue, so a stream of others cannot keep it waiting.
            with _opened(self._folder / "pytest-queue") as queue:
                fcntl.flock(queue, fcntl.LOCK_EX)
                fcntl.flock(turn, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
            yield

    def join(self, *, wants_snapshot: bool) -> None:
        """Saves the snapshot before any test has run, unless another worker has."""
        if not wants_snapshot:
            return
        with self._locked(alone=True):
            self._presence = _opened(self._folder / "pytest-present")
            is_first = _is_alone(self._presence)
            fcntl.flock(self._presence, fcntl.LOCK_SH)
            if self._saved_by.exists() and (not is_first or self._saved_by.read_text() == self._run):
                return
            self._forget()  # an earlier run's, and its user may have worked on the machines since
            try:
                self._environment.snapshot(SNAPSHOT)
            except EncampError as error:
                self._refusal = error
            else:
                self._saved_by.write_text(self._run)

    @contextmanager
    def turn(self, *, is_exclusive: bool, is_fresh: bool) -> Iterator[None]:
        """A restore waits for the next test, so the last one's failure is still there to be looked at."""
        if is_fresh and self._refusal:
            raise self._refusal
        while not (is_exclusive or is_fresh):
            with self._locked(alone=False):
                if not self._needs_restoring():
                    yield
                    return
            with self._locked(alone=True):
                self._restore()
        with self._locked(alone=True):
            self._restore()
            if is_fresh:
                self._used.touch()
            yield

    def _needs_restoring(self) -> bool:
        return self._presence is not None and self._used.exists()

    def _restore(self) -> None:
        if self._needs_restoring():
            self._environment.restore(SNAPSHOT)
            self._used.unlink()

    def leave(self, *, lives_on: bool, has_failed: bool) -> bool:
        """The last to leave an environment that lives on leaves it as it was found, unless any worker's test failed.

        Returns whether it is the last, and has left a restore undone.
        """
        if self._presence is None:
            return False
        with self._presence as presence:
            if not (lives_on and self._folder.exists()):
                return False
            with self._locked(alone=True):
                if has_failed:
                    self._failed.touch()
                is_last = _is_alone(presence) and self._saved_by.exists()
                if is_last and not self._failed.exists():
                    self._restore()
                    self._environment.delete_snapshot(SNAPSHOT)
                    self._forget()
                fcntl.flock(presence, fcntl.LOCK_UN)
                return is_last and self._used.exists()

    def _forget(self) -> None:
        for note in (self._saved_by, self._used, self._failed):
            note.unlink(missing_ok=True)


def _opened(path: Path) -> IO[str]:
    return path.open("a")


def _is_alone(presence: IO[str]) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(presence, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
