"""The asynchronous Python API.

async with encamp.aio.up("encamp.yaml") as env:
    await env.machines["server"].run("id")
"""

from __future__ import annotations

import asyncio
import atexit
import os
import shlex
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from encamp.client import open_service
from encamp.errors import CommandError
from encamp.service.handles import EnvironmentFacts, MachineFacts, OnEvent, Opener, PathLike, Span, names, seconds
from encamp.service.options import UpOptions, default_home
from encamp.service.report import Status
from encamp.service.shell import route_of
from encamp.ssh import remote
from encamp.ssh.remote import Result
from encamp.threads import let_end

if TYPE_CHECKING:
    from encamp.service.service import Service

__all__ = ["Environment", "Machine", "attach", "up"]

atexit.register(let_end)


class Machine(MachineFacts):
    """One machine of an environment."""

    async def run(
        self,
        command: str | Sequence[str],
        *,
        check: bool = True,
        stdin: str | bytes | None = None,
        timeout: float | None = None,
    ) -> Result:
        """Runs a shell line, or a list of arguments. Raises CommandError on failure unless `check` is false."""
        line = command if isinstance(command, str) else shlex.join(command)
        data = stdin.encode() if isinstance(stdin, str) else stdin
        try:
            async with asyncio.timeout(timeout):
                result = await remote.run(route_of(self._host), line, stdin=data)
        except TimeoutError:
            raise TimeoutError(f"{self.name}: `{self._hide(line)}` did not end within {timeout}s") from None
        return self._checked(line, result) if check else result

    async def put(self, source: PathLike, target: str) -> None:
        """Copies a file or folder to the machine."""
        self._checked("scp", await remote.copy(route_of(self._host), [os.fspath(source)], target, upload=True))

    async def get(self, source: str, target: PathLike) -> None:
        """Copies a file or folder from the machine."""
        self._checked("scp", await remote.copy(route_of(self._host), [source], os.fspath(target), upload=False))

    def _checked(self, command: str, result: Result) -> Result:
        if not result.ok:
            hide = self._hide
            raise CommandError(self.name, hide(command), result.status, hide(result.stdout), hide(result.stderr))
        return result


class Environment(EnvironmentFacts[Machine]):
    """An environment that is up. As a context manager, it is taken down at the end of the block."""

    def __init__(self, opener: Opener, name: str) -> None:
        super().__init__(opener, name, Machine)

    async def status(self) -> Status:
        """Asks the cloud how things stand."""
        async with aclosing(self._open()) as service:
            return await service.status(self.name)

    async def scale(self, group: str, count: int, *, remove: Sequence[str] = ()) -> None:
        await self._change(lambda service: service.scale(self.name, {group: count}, names(remove)))

    async def stop(self, *patterns: str) -> None:
        await self._change(lambda service: service.stop(self.name, patterns))

    async def start(self, *patterns: str) -> None:
        await self._change(lambda service: service.start(self.name, patterns))

    async def extend(self, by: Span) -> None:
        await self._change(lambda service: service.extend(self.name, seconds(by)))

    async def do(
        self,
        step: str,
        *,
        package: str | None = None,
        hosts: Sequence[str] = (),
        vars: Mapping[str, Any] | None = None,  # noqa: A002 (the file's word)
    ) -> dict[str, Any]:
        """Runs a step of its packages, and returns what `encamp do --json` prints."""
        async with aclosing(self._open()) as service:
            return await service.do(self.name, step, package, names(hosts), vars)

    async def down(self, *, purge: bool = False) -> None:
        """Removes everything it owns; with `purge`, its retained volumes too."""
        async with aclosing(self._open()) as service:
            await service.down(self.name, purge=purge)

    async def _change(self, operation: Callable[[Service], Awaitable[Status]]) -> None:
        async with aclosing(self._open()) as service:
            await operation(service)
        self._refresh()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.down()


class _Rising(Coroutine[Any, Any, Environment]):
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
    home: PathLike | None = None,
    on_event: OnEvent | None = None,
) -> _Rising:
    """As `encamp up`. If it is cancelled, an environment that it was making from nothing is taken down."""
    lifetime = None if ttl is None else seconds(ttl)
    options = UpOptions(name=name, variables=vars or {}, ttl=lifetime, replace=names(replace))

    async def rise(opener: Opener) -> Environment:
        async with aclosing(opener()) as service:
            return Environment(opener, (await service.up(file, options, undo_if_cancelled=True)).name)

    return _Rising(rise(_opener(home, on_event)))


def attach(name: str, *, home: PathLike | None = None, on_event: OnEvent | None = None) -> Environment:
    """An environment that is up already. Raises NotFoundError if there is none."""
    return Environment(_opener(home, on_event), name)


def _opener(home: PathLike | None, on_event: OnEvent | None) -> Opener:
    return Opener(open_service, Path(home).absolute() if home else default_home(), on_event)
