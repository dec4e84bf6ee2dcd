"""Progress as plain lines, for logs."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from encamp.model import LAST_OUTPUT, OUTPUT, Event
from encamp.text import listed, span

_WAITS = ("waiting", "pending", "preparing")
_ACTS = ("creating", "deleting", "running")
_SHORT_WAIT = 2.0
_SECONDS_BETWEEN_NEWS = 5.0
_SECONDS_BETWEEN_REMINDERS = 30.0


@dataclass
class _Wait:
    since: float
    words: str
    said: str = ""
    said_at: float = 0.0

    def is_due(self, now: float) -> bool:
        if not self.said:
            return now - self.since >= _SHORT_WAIT
        return now - self.said_at >= (_SECONDS_BETWEEN_REMINDERS if self.said == self.words else _SECONDS_BETWEEN_NEWS)


class PlainLines:
    """Prints progress for logs.

    Acts and outcomes get a line at once. A wait gets one once it has lasted, shared with those like it.
    """

    def __init__(
        self,
        say: Callable[[str], None],
        show_output: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._say, self._show_output = say, show_output
        self._clock, self._start = clock, clock()
        self._waits: dict[str, _Wait] = {}
        self._preparing: set[str] = set()
        self._timer: asyncio.TimerHandle | None = None

    def __call__(self, event: Event) -> None:
        if event.status == OUTPUT:
            self._show_output(event.message)
            self._waits.pop(event.resource, None)  # it speaks for itself
        elif event.status == LAST_OUTPUT:
            self._line(f"{event.resource} ends its output with:")
            self._say("\n".join(f"    {line}".rstrip() for line in event.message.splitlines()))
        else:
            self._take(event)

    def _take(self, event: Event) -> None:
        key, now = event.resource, self._clock()
        words = event.status + (f": {event.message}" if event.message else "")
        if not key:
            self._line(_about_the_environment(event, words))
            if event.status != "waiting" and event.level != "progress":
                self._waits.clear()  # a new phase: an abort ends every wait without a word
            return
        if event.status != "preparing":  # nothing says that a provider has finished, but that the work begins
            while self._preparing:
                self._waits.pop(self._preparing.pop(), None)
        else:
            self._preparing.add(key)
        if (event.status, event.level) == ("running", "progress"):  # a task, which is worth a line only if it is slow
            self._waits[key] = _Wait(now, words)
        elif event.status in _WAITS and event.level in ("progress", "info"):
            if event.message:  # without one it waits for another resource, which speaks for itself
                wait = self._waits.setdefault(key, _Wait(now, words))
                if wait.said.startswith(_ACTS):
                    wait.said = ""
                wait.words = words
        elif event.status in _ACTS and event.level != "error":
            self._line(f"{key} {words}")
            self._waits[key] = _Wait(now, words, words, now)
        else:
            self._line(f"{key} {words}")
            self._waits.pop(key, None)
        self._remind_soon()

    def remind(self) -> None:
        """Says what has been waited for long enough."""
        now, alike = self._clock(), dict[str, list[str]]()
        for key, wait in self._waits.items():
            if wait.is_due(now):
                alike.setdefault(wait.words, []).append(key)
                wait.said, wait.said_at = wait.words, now
        for words, keys in alike.items():
            longest = now - min(self._waits[key].since for key in keys)
            self._line(f"{listed(keys, 3)} {words} ({span(longest)} so far)")

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._waits = None, {}

    def _remind_soon(self) -> None:
        if self._waits and self._timer is None:
            with suppress(RuntimeError):  # no event loop, so nothing is being waited for
                self._timer = asyncio.get_running_loop().call_later(0.5, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self.remind()
        self._remind_soon()

    def _line(self, text: str) -> None:
        self._say(f"[{self._clock() - self._start:6.1f}s] {text}")


def _about_the_environment(event: Event, words: str) -> str:
    if event.status in ("notice", "warning"):
        return f"warning: {event.message}"
    if event.status == "waiting":
        return words
    # The cause of a failure has had its own line, and is in the error too.
    has_a_time = event.status in ("extended", "scheduled", "ending")
    return f"environment {words if event.level == 'progress' or has_a_time else event.status}"
