"""Restarts a worker before it can act on locks that it may have lost.

The database refuses a stale worker's writes, but a cloud would not refuse its calls, and one of those may be
half sent. So an alarm is always set for a little before the locks could lapse. A worker that was frozen
past it meets the signal's handler before any more of its own code, and never returns from there.
"""

from __future__ import annotations

import asyncio
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

import psutil

from encamp.server.server import log
from encamp.store.shared_locks import SharedLocks

_RESTARTED = "_ENCAMP_WORKER_RESTARTED"
_MARGIN = 0.1  # of a lock's time


def tidy_after_restart() -> bool:
    """Ends the playbooks of this process's last life. False if this is its first."""
    if not os.environ.pop(_RESTARTED, None):
        return False
    children = psutil.Process().children(recursive=True)
    for child in children:
        with suppress(psutil.Error):
            child.kill()
    psutil.wait_procs(children, timeout=2.0)
    log.warning("restarted: this worker was frozen or cut off from the database, so others may have taken its work")
    return True


async def watch(locks: SharedLocks) -> None:
    """Keeps moving the alarm. This runs on the event loop, so that a loop that hangs also gives up its locks."""
    signal.signal(signal.SIGALRM, _restart)
    try:
        while True:
            signal.setitimer(signal.ITIMER_REAL, max(locks.certain_for() - locks.seconds * _MARGIN, 0.001))
            await asyncio.sleep(locks.seconds / 50)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _restart(*_: object) -> NoReturn:
    # Nothing comes first: any pause would let another thread call a cloud. The next life tidies up.
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], {**os.environ, _RESTARTED: "1"})
