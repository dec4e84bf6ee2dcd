"""Holds a sandbox to its limits on memory and processes, with no cgroup, which a server's user may not make.

The supervisor adds up what the sandbox uses, and ends it past a limit. Between two of its looks, the kernel's own
limits hold back a single process or a fork bomb.
"""

from __future__ import annotations

import resource
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from encamp import processes

SECONDS_BETWEEN_LOOKS = 0.5
_IN_MEMORY = ("tmp", "dev")  # the sandbox's file systems that take memory


def restrain(limits: Mapping[str, int]) -> None:
    """Sets the kernel's limits, inside the sandbox. They are wider, since they also count reservations and threads."""
    for which, most in ((resource.RLIMIT_DATA, 2 * limits["memory"]), (resource.RLIMIT_NPROC, 4 * limits["processes"])):
        least = min(each for each in (most, resource.getrlimit(which)[1]) if each != resource.RLIM_INFINITY)
        resource.setrlimit(which, (least, least))


def overuse(limits: Mapping[str, int]) -> str | None:
    """Says which limit this process's descendants are over, if any."""
    inside, memory = processes.descendants(psutil.Process()), limits["memory"]
    if len(inside) > limits["processes"]:
        limit = f"{limits['processes']} processes, the server's `sandbox.processes`"
        return f"the run was ended for going over the limit of {limit}; lower `forks`"
    room = memory - _in_files(inside)
    # Forks share most of their pages. Counting each page once is slow, so it is done only in doubt.
    if _resident(inside, shared_once=False) > room and _resident(inside, shared_once=True) > room:
        limit = f"{memory / 2**20:g} MiB of memory, the server's `sandbox.memory`"
        return f"the run was ended for going over the limit of {limit}; keep large data out of variables and /tmp"
    return None


def _resident(inside: list[psutil.Process], *, shared_once: bool) -> int:
    total = 0
    for process in inside:
        with suppress(psutil.Error):
            size = process.memory_info().rss
            with suppress(psutil.AccessDenied):
                size = process.memory_full_info().pss if shared_once else size
            total += size
    return total


def _in_files(inside: list[psutil.Process]) -> int:
    used: dict[int, int] = {}
    for name in _IN_MEMORY:
        for process in inside:
            with suppress(OSError):
                place = Path(f"/proc/{process.pid}/root", name)
                device = place.stat().st_dev
                if device not in used and device != Path("/", name).stat().st_dev:  # bubblewrap sees ours
                    used[device] = shutil.disk_usage(place).used
    return sum(used.values())
