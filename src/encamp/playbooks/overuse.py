"""Holds a sandbox to its limits on memory, processes, disk and processor time, with no cgroup.

A server's user may not make one. So the supervisor adds up what the sandbox uses, and ends it past a limit. Between two
of its looks, the kernel's own limits hold back a single process, a single file or a fork bomb.
"""

from __future__ import annotations

import itertools
import math
import os
import resource
import shutil
import stat
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from encamp import processes

SECONDS_BETWEEN_LOOKS = 0.5
_NICENESS = 5  # more would starve it on a busy machine
_LEAST_FILE = 4096  # so that empty ones count too
_IN_MEMORY = ("tmp", "dev")  # the sandbox's file systems that take memory


def restrain(limits: Mapping[str, int]) -> None:
    """Sets the kernel's limits, inside the sandbox. They are wider, since they also count reservations and threads."""
    os.nice(_NICENESS)  # the server's answers go first
    for which, most in (
        (resource.RLIMIT_DATA, 2 * limits["memory"]),
        (resource.RLIMIT_NPROC, 4 * limits["processes"]),
        (resource.RLIMIT_FSIZE, 2 * limits["disk"]),
        (resource.RLIMIT_CPU, 2 * math.ceil(limits["cpu"])),
    ):
        least = min(each for each in (most, resource.getrlimit(which)[1]) if each != resource.RLIM_INFINITY)
        resource.setrlimit(which, (least, least))


class Meter:
    """Measures this process's descendants. `folders` are those on disk that they can write to."""

    def __init__(self, limits: Mapping[str, int], folders: Sequence[str]) -> None:
        self._limits, self._folders = limits, folders
        self._next_walk = 0.0

    def overuse(self) -> str | None:
        """Says which limit they are over, if any."""
        inside, limits = processes.descendants(psutil.Process()), self._limits
        if len(inside) > limits["processes"]:
            return _over(f"{limits['processes']} processes", "processes", "lower `forks`")
        room = limits["memory"] - _in_files(inside)
        # Forks share most of their pages. Counting each page once is slow, so it is done only in doubt.
        if _resident(inside, shared_once=False) > room and _resident(inside, shared_once=True) > room:
            limit = f"{limits['memory'] / 2**20:g} MiB of memory"
            return _over(limit, "memory", "keep large data out of variables and /tmp")
        if _processor_seconds(inside) > limits["cpu"]:
            return _over(f"{limits['cpu']:g} seconds of processor time", "cpu", "do heavy work on the machines")
        if time.monotonic() >= self._next_walk:
            return self._overuse_of_disk(inside)
        return None

    def _overuse_of_disk(self, inside: list[psutil.Process]) -> str | None:
        began, limit = time.process_time(), f"{self._limits['disk'] / 2**20:g} MiB of disk"
        found = itertools.chain(_files_in(self._folders), _unnamed_files(inside, self._folders[0]))
        try:
            sizes = {(each.st_dev, each.st_ino): max(each.st_blocks * 512, _LEAST_FILE) for each in found}
        except OSError as error:
            return _over(limit, "disk", f"a folder that cannot be measured ({error.strerror}) counts as over it")
        self._next_walk = time.monotonic() + 20 * (time.process_time() - began)  # so that many files cost little
        is_over = sum(sizes.values()) > self._limits["disk"]
        return _over(limit, "disk", "keep large files on the machines") if is_over else None


def _over(limit: str, setting: str, fix: str) -> str:
    return f"the run was ended for going over the limit of {limit}, the server's `sandbox.{setting}`; {fix}"


def _processor_seconds(inside: list[psutil.Process]) -> float:
    """Adds up their processor time. Those that have ended are in the figures of whoever waited for them."""
    total = os.times().children_user + os.times().children_system
    for process in inside:  # parents come first, so one that ends meanwhile is not counted twice
        with suppress(psutil.Error):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def _files_in(folders: Sequence[str]) -> Iterator[os.stat_result]:
    left = list(folders)
    while left:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(left.pop()) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    yield (found := entry.stat(follow_symlinks=False))
                    if stat.S_ISDIR(found.st_mode):
                        left.append(entry.path)


def _unnamed_files(inside: list[psutil.Process], beside: str) -> Iterator[os.stat_result]:
    """Yields the files that have been deleted, and take room for as long as they are open."""
    device = Path(beside).stat().st_dev
    for process in inside:
        with suppress(OSError), os.scandir(f"/proc/{process.pid}/fd") as descriptors:
            for descriptor in descriptors:
                with suppress(OSError):
                    if (found := descriptor.stat()).st_dev == device and not found.st_nlink:
                        yield found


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
