"""The asynchronous Python API.

async with encamp.aio.up("encamp.yaml") as env:
    await env.machines["server"].run("id")
"""

from __future__ import annotations

import atexit
from collections.abc import Coroutine, Generator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from encamp.handles.environment import AsyncEnvironment as Environment
from encamp.handles.environment import OnEvent, Span, names, opener, seconds
from encamp.handles.machine import AsyncMachine as Machine
from encamp.handles.machine import PathLike
from encamp.service.options import UpOptions
from encamp.threads import let_end

__all__ = ["Environment", "Machine", "attach", "up"]

atexit.register(let_end)


class _PendingUp(Coroutine[Any, Any, Environment]):
    """What `up` returns: await it, or enter it with `async with`."""

    def __init__(self, work: Coroutine[Any, Any, Environment]) -> None:
        self._work = work

    def __await__(self) -> Generator[Any, None, Environment]:
        return self._work.__await__()

    def send(self, value: Any) -> Any:
        return self._work.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._work.throw(*exception)

    def close(self) -> None:
        self._work.close()

    async def __aenter__(self) -> Environment:
        self._environment = await self._work
        return self._environment

    async def __aexit__(self, *exception: object) -> None:
        await self._environment.down()


def up(
    file: PathLike = ".",
    *,
    name: str | None = None,
    vars: Mapping[str, Any] | None = None,  # noqa: A002 (the file's word)
    ttl: Span | None = None,
    replace: Sequence[str] = (),
    keep_on_failure: bool = False,
    configure: bool = True,
    verbose: int = 0,
    home: PathLike | None = None,
    on_event: OnEvent | None = None,
    owner: str | None = None,
) -> _PendingUp:
    """Brings a file up, as `encamp up` does.

    If it is cancelled, an environment that it was making from nothing is taken down.
    """
    lifetime = None if ttl is None else seconds(ttl)
    options = UpOptions(
        name=name,
        variables=vars or {},
        ttl=lifetime,
        replace=names(replace),
        keep_on_failure=keep_on_failure,
        configure=configure,
        verbosity=int(verbose),
    )

    open_backend = opener(home, on_event, owner)

    async def bring_up() -> Environment:
        async with aclosing(open_backend()) as backend:
            status = await backend.up(file, options, undo_if_cancelled=True)
        return Environment(open_backend, status.name)

    return _PendingUp(bring_up())


def attach(
    name: str, *, home: PathLike | None = None, on_event: OnEvent | None = None, owner: str | None = None
) -> Environment:
    """An environment that is up already. Raises NotFoundError if there is none."""
    return Environment(opener(home, on_event, owner), name)
