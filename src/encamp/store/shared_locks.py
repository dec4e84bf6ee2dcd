"""Locks across machines: rows that their holder keeps renewing, and that anyone may take once it has stopped."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from encamp.errors import BusyError, OperationError
from encamp.model import new_id
from encamp.store.locks import FileLock, signature
from encamp.store.tables import locks

if TYPE_CHECKING:
    from encamp.store.postgres import Postgres

_NOW = sa.func.clock_timestamp(type_=sa.DateTime(timezone=True))  # the database's: no two machines' clocks need agree
# KEY SHARE holds off a takeover until this transaction ends, and lets renewals pass.
_STILL_HELD = sa.text("SELECT 1 FROM locks WHERE name = :name AND process = :process FOR KEY SHARE")

# Tasks inherit it, so everything done under a lock is fenced by it, whichever table it writes.
_fencing: ContextVar[tuple[SharedLock, ...]] = ContextVar("fencing", default=())


class SharedLocks:
    """All the locks that one process holds in one database."""

    def __init__(self, database: Postgres, folder: Path) -> None:
        self.seconds = 30.0  # from its last renewal until a lock is free
        self.process = new_id()
        self.database = database
        self._folder = folder
        self._alive = FileLock(folder / self.process)
        self._renewed: dict[str, float] = {}  # by name, when the last successful renewal was sent
        self._guard = threading.Lock()
        self._closed = threading.Event()
        self._renewer: threading.Thread | None = None

    def certain_for(self) -> float:
        """For how many more seconds nobody can take any of them."""
        now = time.monotonic()
        return min([now, *self._renewed.values()]) + self.seconds - now

    def take(self, name: str, purpose: str) -> bool:
        def attempt() -> bool:
            sent = time.monotonic()
            row = {"name": name, "process": self.process, "holder": signature(purpose), "expires": self._expiry}
            # One of our own is left over from a release or an attempt that got no answer.
            free = (locks.c.expires < _NOW) | locks.c.process.in_([self.process, *self._dead()])
            with self.database.unfenced() as connection:
                connection.execute(locks.delete().where(locks.c.name == name, free))
                taken = connection.scalar(insert(locks).values(row).on_conflict_do_nothing().returning(locks.c.name))
            if taken:
                self._renewed[name] = sent
            return bool(taken)

        with self._guard:
            if self._renewer is None:
                self._alive.acquire(purpose)
                self._renewer = threading.Thread(target=self._renew, name="encamp-locks", daemon=True)
                self._renewer.start()
            return name not in self._renewed and self.database.patiently(attempt)

    def give_back(self, name: str) -> None:
        def attempt() -> None:
            with self.database.unfenced() as connection:
                connection.execute(locks.delete().filter_by(name=name, process=self.process))

        with self._guard, suppress(OperationError):  # no longer renewed, it frees itself
            del self._renewed[name]
            self.database.patiently(attempt, patience=1.0)

    def holder(self, name: str) -> str | None:
        def attempt() -> str | None:
            query = sa.select(locks.c.holder, locks.c.process).where(locks.c.name == name, locks.c.expires >= _NOW)
            with self.database.reading() as connection:
                row = connection.execute(query).first()
            return row.holder if row and row.process not in self._dead() else None

        return self.database.patiently(attempt)

    def fence(self, connection: sa.Connection) -> None:
        for lock in _fencing.get():
            if not lock.held or lock.locks.database.name != self.database.name:
                continue
            if not connection.scalar(_STILL_HELD, {"name": lock.name, "process": lock.locks.process}):
                raise BusyError("another process has taken over this environment, so this one stopped")

    def close(self) -> None:
        self._closed.set()
        if self._renewer:
            self._renewer.join(timeout=1.0)
        self._alive.release()

    @property
    def _expiry(self) -> sa.ColumnElement[datetime]:
        return _NOW + timedelta(seconds=self.seconds)

    def _dead(self) -> list[str]:
        """Returns the processes that shared our state folder and died. The kernel vouches for it, so nobody waits."""
        others = (path for path in self._folder.glob("*") if path.name != self.process)
        return [path.name for path in others if FileLock(path).holder() is None and path.exists()]

    def _bury(self) -> None:
        dead = self._dead()
        if dead:
            with self.database.unfenced() as connection:
                connection.execute(locks.delete().where(locks.c.process.in_(dead)))
            for process in dead:
                (self._folder / process).unlink(missing_ok=True)

    def _renew(self) -> None:
        # A thread, so that a busy event loop does not cost the process its locks.
        while not self._closed.wait(self.seconds / 15):
            with suppress(OperationError, OSError):
                self.database.patiently(self._renew_once, patience=1.0)
                self.database.patiently(self._bury, patience=0.0)

    def _renew_once(self) -> None:
        sent, names = time.monotonic(), list(self._renewed)
        if not names:
            return
        ours = locks.update().where(locks.c.process == self.process, locks.c.name.in_(names))
        with self.database.unfenced() as connection:
            renewed = connection.scalars(ours.values(expires=self._expiry).returning(locks.c.name)).all()
        with self._guard:
            self._renewed.update((name, max(sent, self._renewed[name])) for name in renewed if name in self._renewed)


class SharedLock:
    def __init__(self, shared: SharedLocks, name: str, *, fences: bool) -> None:
        self.locks, self.name, self._fences = shared, name, fences
        self.held = False  # as far as its holder knows

    def acquire(self, purpose: str) -> bool:
        if not self.locks.take(self.name, purpose):
            return False
        self.held = True
        if self._fences:
            _fencing.set((*(each for each in _fencing.get() if each.held and each is not self), self))
        return True

    def release(self) -> None:
        if self.held:
            self.held = False
            self.locks.give_back(self.name)

    def holder(self) -> str | None:
        return self.locks.holder(self.name)
