"""How long to wait before trying or looking again."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Awaitable, Iterable
from typing import TypeVar

from encamp.errors import EncampError, PermanentError, TransientError
from encamp.text import span

T = TypeVar("T")

_LEAST_SECONDS_TO_ASK_AGAIN = 5.0
_SECONDS_TO_LOOK_AGAIN = 0.1


class UnhealthyError(EncampError):
    """A resource failed or ran out of time. A new one might do better."""


class Backoff:
    """Waits between tries of one call, longer each time, until patience runs out."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._since: float | None = None
        self._delay = 0.05

    async def wait(self, error: TransientError) -> None:
        now = asyncio.get_running_loop().time()
        self._since = now if self._since is None else self._since
        left = self._since + self._patience - now
        if left <= (error.retry_after or 0):
            raise PermanentError(f"{error} (tried for {span(now - self._since)})") from error
        # Jitter keeps a hundred callers that failed together from coming back together.
        delay = max(self._delay * random.uniform(0.5, 1.0), error.retry_after or 0)
        self._delay = min(self._delay * 2, 10.0)
        await asyncio.sleep(min(delay, left))


class Deadline:
    """Paces a wait: quick at first, then a fixed share of the time waited so far."""

    def __init__(self, seconds: float, pace: tuple[float, float], share: float = 0.25) -> None:
        self._time = asyncio.get_running_loop().time
        self._start, self._seconds, self._pace, self._share = self._time(), seconds, pace, share

    @property
    def waited(self) -> float:
        return self._time() - self._start

    @property
    def left(self) -> float:
        return self._seconds - self.waited

    def pause(self, problem: str) -> float:
        """Seconds until the next look. Raises once the time is up, saying that it is still `problem`."""
        if self.left <= 0:
            raise UnhealthyError(f"timed out after {span(self._seconds)}: {problem}")
        least, most = self._pace
        return min(max(self.waited * self._share, least), most, self.left)


def ask_again_after(grace: float) -> float:
    """Seconds after which a call that shows no effect is sent again. Until then, the listing may just be late."""
    return max(grace, _LEAST_SECONDS_TO_ASK_AGAIN)


async def give_way() -> None:
    """Lets requests in between the parts of long work.

    One takes many turns of the event loop, and `sleep(0)` would leave it one.
    """
    await asyncio.sleep(0.002)


async def together(work: Iterable[Awaitable[T]]) -> list[T]:
    """Awaits all of `work`. The first error ends the rest before it is raised, so nothing runs on unseen."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        await cancel(tasks)
        raise


async def cancel(tasks: Iterable[asyncio.Future[T]]) -> None:
    tasks = list(tasks)
    for task in tasks:
        cancel_once(task)
    await asyncio.gather(*tasks, return_exceptions=True)


def cancel_once(task: asyncio.Future[T]) -> None:
    """Cancels it, but not while it is being cancelled, as that would cut its clean-up short."""
    if isinstance(task, asyncio.Task) and task.cancelling() and not task.done():
        # A timeout of its own looks the same, and the task lives on after that.
        task.get_loop().call_later(_SECONDS_TO_LOOK_AGAIN, cancel_once, task)
    else:
        task.cancel()
