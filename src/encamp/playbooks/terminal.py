"""Lets Ansible ask the user. It gets a terminal of its own, which is joined to the user's while it waits for input."""

from __future__ import annotations

import asyncio
import os
import re
import termios
import threading
import tty
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

_LOOK_SECONDS = 0.2
_KEPT_BYTES = 4096
_BANNER = re.compile(rb"\*{3,}\r?\n")
_IN_USE = threading.Lock()  # steps run side by side, and ask one at a time


def is_present() -> bool:
    """Whether a user can answer: our input is a terminal, and we are not in its background."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


@asynccontextmanager
async def attended(on_question: Callable[[bool], None]) -> AsyncIterator[str]:
    """The path of a terminal for Ansible. `on_question` gets True before a question is shown, and False after it."""
    ours, theirs = os.openpty()
    loop, screen = asyncio.get_running_loop(), _Screen(ours)
    loop.add_reader(ours, screen.read)
    watching = asyncio.create_task(_watch(screen, on_question))
    try:
        yield os.ttyname(theirs)
    finally:
        watching.cancel()
        await asyncio.wait([watching])
        loop.remove_reader(ours)
        os.close(ours)
        os.close(theirs)


class _Screen:
    """What Ansible's terminal shows."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.text = b""
        self.user: int | None = None  # the user's terminal, while it is joined
        self._usual_modes = self._modes()

    def _modes(self) -> int:
        return int(termios.tcgetattr(self.descriptor)[3])

    def is_waiting(self) -> bool:
        """A prompt leaves its line unfinished, or turns the echo off."""
        return bool(self.text.rpartition(b"\n")[2].strip()) or self._modes() != self._usual_modes

    def question(self) -> bytes:
        return self.text.rpartition(b"\n")[2] or _BANNER.split(self.text)[-1]

    def read(self) -> None:
        chunk = os.read(self.descriptor, 2**16)
        self.text = (self.text + chunk)[-_KEPT_BYTES:]
        if self.user is not None:
            # The echo of the answer. What follows its line is the next task's, or the next question.
            echo, line_end, _ = chunk.partition(b"\n")
            os.write(self.user, echo + line_end)
            self.user = None if line_end else self.user


async def _watch(screen: _Screen, on_question: Callable[[bool], None]) -> None:
    while True:
        before = screen.text
        await asyncio.sleep(_LOOK_SECONDS)
        if screen.text != before or not screen.is_waiting() or not _IN_USE.acquire(blocking=False):
            continue
        try:
            on_question(True)
            with _joined(screen):
                while screen.user is not None and screen.is_waiting():  # noqa: ASYNC110 (modes give no event)
                    await asyncio.sleep(_LOOK_SECONDS)
        finally:
            _IN_USE.release()
        on_question(False)


@contextmanager
def _joined(screen: _Screen) -> Iterator[None]:
    """Keys go to Ansible's terminal, which echoes them or not. Ctrl-C is still Encamp's."""
    user, loop = os.open("/dev/tty", os.O_RDWR), asyncio.get_running_loop()
    modes = termios.tcgetattr(user)
    tty.setcbreak(user, termios.TCSANOW)
    os.write(user, screen.question())
    loop.add_reader(user, lambda: os.write(screen.descriptor, os.read(user, 1024)))
    screen.user = user
    try:
        yield
    finally:
        loop.remove_reader(user)
        with suppress(OSError, termios.error):  # it has been closed
            if screen.user is not None:
                os.write(user, b"\n")
            termios.tcsetattr(user, termios.TCSANOW, modes)
        screen.user = None
        os.close(user)
