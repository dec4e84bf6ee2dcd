"""One machine, in the Python API."""

from __future__ import annotations

import asyncio
import os
import shlex
from collections.abc import Callable, Mapping, Sequence

from encamp.errors import CommandError
from encamp.handles.twins import blocking
from encamp.model import Host, Route
from encamp.service.shell import route_of
from encamp.ssh import connections, remote
from encamp.ssh.remote import Result

PathLike = str | os.PathLike[str]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class BaseMachine:
    """A machine as it was when its environment last changed."""

    def __init__(self, host: Host, hide: Callable[[str], str], environment_id: str) -> None:
        self._host, self._hide, self._environment_id = host, hide, environment_id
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

    @property
    def _route(self) -> Route:
        return connections.shared(route_of(self._host), self._environment_id)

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
                result = await remote.run(self._route, line, stdin=data)
        except TimeoutError:
            raise TimeoutError(f"{self.name}: `{self._hide(line)}` did not end within {timeout}s") from None
        return self._checked(line, result) if check else result

    async def wait_for(self, command: str | Sequence[str], *, timeout: float = 60.0) -> Result:
        """Repeats a command until it succeeds. After `timeout` seconds, raises TimeoutError with its last words."""
        line = command if isinstance(command, str) else shlex.join(command)
        ending, pause = "never ended", _FIRST_PAUSE
        try:
            async with asyncio.timeout(timeout):
                while not (result := await remote.run(self._route, line)).ok:
                    said = (result.stderr or result.stdout).strip()
                    ending = f"last exited with {result.status}" + (f": {self._hide(said)[-500:]}" if said else "")
                    await asyncio.sleep(pause)
                    pause = min(pause * 1.5, _LONGEST_PAUSE)
                return result
        except TimeoutError:
            raise TimeoutError(
                f"{self.name}: `{self._hide(line)}` did not succeed in {timeout}s, and {ending}"
            ) from None

    async def put(self, source: PathLike, target: str) -> None:
        """Copies a file or folder to the machine."""
        self._checked("scp", await remote.copy(self._route, [os.fspath(source)], target, upload=True))

    async def get(self, source: str, target: PathLike) -> None:
        """Copies a file or folder from the machine."""
        self._checked("scp", await remote.copy(self._route, [source], os.fspath(target), upload=False))


class Machine(BaseMachine):
    """One machine of an environment."""

    run = blocking(AsyncMachine.run)
    wait_for = blocking(AsyncMachine.wait_for)
    put = blocking(AsyncMachine.put)
    get = blocking(AsyncMachine.get)
