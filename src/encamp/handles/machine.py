"""One machine, in the Python API."""

from __future__ import annotations

import asyncio
import os
import shlex
from collections.abc import Callable, Mapping, Sequence

from encamp.errors import CommandError
from encamp.handles.twins import blocking
from encamp.model import Host
from encamp.service.shell import route_of
from encamp.ssh import remote
from encamp.ssh.remote import Result

PathLike = str | os.PathLike[str]


class BaseMachine:
    """A machine as it was when its environment last changed."""

    def __init__(self, host: Host, hide: Callable[[str], str]) -> None:
        self._host, self._hide = host, hide
        route = host.route
        self.name: str = host.name
        self.id: str | None = host.id
        self.provider: str = host.provider
        self.hostname: str = host.hostname
        self.groups: tuple[str, ...] = host.groups
        self.role: str | None = host.role
        self.addresses: Mapping[str, str] = host.addresses
        self.address: str | None = route.address if route else None
        self.port: int | None = route.port if route else None
        self.user: str | None = route.user if route else None

    def __repr__(self) -> str:
        return self._hide(f"<Machine {self.name} at {self.address}:{self.port}>")

    def _checked(self, command: str, result: Result) -> Result:
        if not result.ok:
            hide = self._hide
            raise CommandError(self.name, hide(command), result.status, hide(result.stdout), hide(result.stderr))
        return result


class AsyncMachine(BaseMachine):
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


class Machine(BaseMachine):
    """One machine of an environment."""

    run = blocking(AsyncMachine.run)
    put = blocking(AsyncMachine.put)
    get = blocking(AsyncMachine.get)
