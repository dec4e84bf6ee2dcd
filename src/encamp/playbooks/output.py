"""Carries what Ansible prints out of a run's folder."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_BYTES_AT_ONCE = 2**20  # all that a pipe can hold


@contextmanager
def piped(path: Path, sink: Callable[[bytes], None]) -> Iterator[str]:
    """Makes a named pipe, and gives `sink` all that is written to it. A file could fill the disk."""
    os.mkfifo(path, 0o600)
    pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)  # for writing too, so that it never reads as ended

    def read() -> None:
        with suppress(BlockingIOError):
            sink(os.read(pipe, _BYTES_AT_ONCE))

    loop = asyncio.get_running_loop()
    loop.add_reader(pipe, read)
    try:
        yield str(path)
    finally:
        loop.remove_reader(pipe)
        read()
        os.close(pipe)
