"""Keeps hold of a process tree, daemons included, so that it can be ended as a whole."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterable
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def _prctl(option: int) -> None:
    if sys.platform == "linux" and ctypes.CDLL(None, use_errno=True).prctl(option, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl failed")


def adopt_orphans() -> None:
    """Makes a descendant that detaches itself our child, and not init's."""
    _prctl(_PR_SET_CHILD_SUBREAPER)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def descendants(process: psutil.Process) -> list[psutil.Process]:
    try:
        return [child for child in process.children(recursive=True) if is_alive(child)]
    except psutil.NoSuchProcess:
        return []


def kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            process.kill()


def kill_tree(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        top = psutil.Process(pid)
        kill([top, *descendants(top)])


def kill_own_descendants() -> None:
    """Goes round again for any that were forked meanwhile, and gives up on those that it may not signal."""
    for _ in range(100):
        alive = descendants(psutil.Process())
        if not alive:
            return
        kill(alive)
