"""One real login by a machine's route. The reconciler does the retrying."""

from __future__ import annotations

import asyncio
import getpass
import os
import warnings
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any

from encamp.errors import PermanentError, TransientError
from encamp.model import Route
from encamp.ssh import remote


def _hush() -> None:
    """asyncssh names algorithms that cryptography has deprecated, which is nothing our users can act on."""
    warnings.filterwarnings("ignore", message=".*deprecated", module="asyncssh")


_hush()
import asyncssh  # noqa: E402

# A booting machine drops packets, and the kernel's own retries soon grow far apart, so we start again.
_CONNECT_SECONDS = 15
_CLOUD_INIT_DEGRADED = 2  # it finished, with warnings


class Prober:
    def __init__(self) -> None:
        _hush()  # again, since pytest resets the filters for every test
        self._options: dict[str | None, asyncssh.SSHClientConnectionOptions | None] = {}

    async def check(self, route: Route, ready: str | Mapping[str, Any]) -> None:
        """Returns if the machine is ready. Otherwise raises TransientError with what is in the way."""
        if route.connection == "winrm":
            await _knock(route)
        elif isinstance(ready, Mapping):
            result = await self._run(route, ready["command"])
            if not result.ok:
                raise TransientError(f"logged in, but `{ready['command']}` {_ending(result)}")
        elif ready == "cloud-init":
            _judge_cloud_init(await self._run(route, "cloud-init status"))
        elif not (result := await self._run(route, "exit 0")).ok:
            raise TransientError(f"logged in, but the shell {_ending(result)}")

    async def _run(self, route: Route, command: str) -> remote.Result:
        where = _where(route)
        if not self._is_plain(route):
            result = await remote.run(route, command, connect_seconds=_CONNECT_SECONDS)
            if result.status == remote.NO_CONNECTION:
                raise TransientError(f"{where}: {_complaint(result.stderr)}")
            return result
        try:
            async with AsyncExitStack() as stack:
                connection = await self._connect(route, stack)
                done = await connection.run(command, stdin=asyncssh.DEVNULL, errors="replace")
        except (OSError, asyncssh.Error) as error:
            raise TransientError(f"{where} {_in_words(error)}") from None
        if done.returncode is None:
            raise TransientError(f"{where} closed the connection")
        return remote.Result(done.returncode, str(done.stdout), str(done.stderr))

    def _is_plain(self, route: Route) -> bool:
        """Whether we can take this route in process. For any other, only OpenSSH knows the way."""
        if route.personal or route.options or route.key is None:
            return False
        if route.key not in self._options:
            try:
                keys = [asyncssh.read_private_key(route.key)]
                self._options[route.key] = asyncssh.SSHClientConnectionOptions(
                    client_keys=keys, config=None, known_hosts=None, agent_path=None, gss_host=None,
                    preferred_auth="publickey", x509_trusted_certs=None, username="nobody",
                )  # fmt: skip
            except (OSError, ValueError):
                self._options[route.key] = None
        return self._options[route.key] is not None and (route.jump is None or self._is_plain(route.jump))

    async def _connect(self, route: Route, stack: AsyncExitStack) -> asyncssh.SSHClientConnection:
        tunnel = None
        if route.jump:
            try:
                tunnel = await self._connect(route.jump, stack)
            except (OSError, asyncssh.Error) as error:
                raise TransientError(f"the jump host {_where(route.jump)} {_in_words(error)}") from None
        user, options = route.user or getpass.getuser(), self._options[route.key]
        connecting = asyncssh.connect(
            route.address, route.port, tunnel=tunnel, config=None, options=options, username=user
        )
        async with asyncio.timeout(_CONNECT_SECONDS):
            connection = await connecting
        stack.callback(connection.close)  # with no wait for a goodbye, which a dead peer would never say
        return connection


async def _knock(route: Route) -> None:
    """WinRM's logins depend on how the image is set up, so an open port is all that we ask."""
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            transport, _ = await asyncio.get_running_loop().create_connection(
                asyncio.Protocol, route.address, route.port
            )
    except OSError as error:
        raise TransientError(f"WinRM at {route.address}:{route.port} {_in_words(error)}") from None
    transport.close()


def _where(route: Route) -> str:
    return f"{route.user + '@' if route.user else ''}{route.address}:{route.port}"


def _judge_cloud_init(result: remote.Result) -> None:
    if "status: error" in result.stdout:
        raise PermanentError("cloud-init failed; see /var/log/cloud-init-output.log, with `on_failure: keep`")
    if result.status == 127:
        raise PermanentError("the machine has no cloud-init; use `ready: login`")
    finished = "status: done" in result.stdout or "status: disabled" in result.stdout
    if not finished or result.status not in (0, _CLOUD_INIT_DEGRADED):
        raise TransientError("logged in, but cloud-init has not finished")


def _in_words(error: Exception) -> str:
    if isinstance(error, asyncssh.PermissionDenied):
        return "does not accept the key for that user"
    if isinstance(error, TimeoutError):
        return "does not answer"
    if isinstance(error, ConnectionRefusedError):
        return "refuses connections"
    if isinstance(error, ConnectionError | asyncssh.ConnectionLost):
        return "closed the connection"
    if isinstance(error, asyncssh.ChannelOpenError):
        return f"cannot be reached: {error.reason}"
    number = getattr(error, "errno", None) or 0
    return f"cannot be reached: {os.strerror(number) if number > 0 else error}"


def _ending(result: remote.Result) -> str:
    said = _last_line(result.stderr) or _last_line(result.stdout)
    return f"exited with {result.status}" + (f": {said}" if said else "")


def _complaint(stderr: str) -> str:
    """When a jump host fails, ssh's last lines only say that its own connection was closed."""
    echoes = ("kex_exchange_identification", "Connection closed by UNKNOWN")
    causes = "\n".join(line for line in stderr.splitlines() if not line.startswith(echoes))
    return _last_line(causes) or _last_line(stderr) or "ssh could not connect"


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].strip()
