"""Locks, and the kind that the kernel frees when its holder dies."""

from __future__ import annotations

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from encamp.errors import OperationError


class Lock(Protocol):
    def acquire(self, purpose: str) -> bool:
        """Takes it if it is free. Never waits for it."""

    def release(self) -> None: ...

    def holder(self) -> str | None:
        """Who holds it now, or None."""


def signature(purpose: str) -> str:
    return f"`{purpose}` (pid {os.getpid()} on {socket.gethostname()})"


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    """Waits for its turn. For short work only."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


class FileLock:
    """A lock file that names its holder and exists only while it is held, or after a crash."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None

    def acquire(self, purpose: str) -> bool:
        try:
            return self._acquire(purpose)
        except OSError as error:
            raise OperationError(
                f"cannot take a lock in {self._path.parent}: {error.strerror}. Nothing was changed. "
                "Make that disk writable, and see that it has room"
            ) from error

    def _acquire(self, purpose: str) -> bool:
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        # Taking turns keeps a release's unlink, and another process's peek, out of the way.
        with exclusively(self._path.parent):
            descriptor = os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600)
            if not _try_lock(descriptor):
                os.close(descriptor)
                return False
            self._descriptor = descriptor
            with suppress(OSError):  # a full disk must not stop a `down`
                os.ftruncate(descriptor, 0)
                os.write(descriptor, signature(purpose).encode())
        return True

    def release(self) -> None:
        if self._descriptor is None:
            return
        with suppress(FileNotFoundError), exclusively(self._path.parent):
            self._path.unlink()
        os.close(self._descriptor)
        self._descriptor = None

    def holder(self) -> str | None:
        with suppress(FileNotFoundError), exclusively(self._path.parent), self._path.open() as file:
            if not _try_lock(file.fileno()):
                return file.read() or "another process"
        return None


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
