"""One real login by a machine's route. The reconciler does the retrying."""

from __future__ import annotations

import asyncio
import dataclasses
import getpass
import os
import re
import warnings
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any

from encamp.errors import KeyRefusedError, NoLoginError, NotReadyError, PermanentError, TransientError
from encamp.model import Route
from encamp.ssh import causes, remote, windows
from encamp.threads import aside


def _silence_deprecations() -> None:
    """asyncssh names algorithms that cryptography has deprecated, which is nothing our users can act on."""
    warnings.filterwarnings("ignore", message=".*deprecated", module="asyncssh")


_silence_deprecations()
import asyncssh  # noqa: E402

# A booting machine drops packets, and the kernel's own retries soon grow far apart, so we start again.
_CONNECT_SECONDS = 15
_CLOUD_INIT_DEGRADED = 2  # it finished, with warnings
_NO_SUCH_COMMAND = 127
_RUN_THE_INPUT = 'eval "$(cat)"'
_WHY_CLOUD_INIT_FAILED = (
    "sudo -n cloud-init status --long || cloud-init status --long; sudo -n tail -n 8 /var/log/cloud-init-output.log"
)
_MOST_LINES = 30
# What cloud-init makes root answer, whatever the command.
_OTHER_USER = re.compile(r'Please login as the user "(?!NONE")([\w.-]+)" rather than')


class Prober:
    """Logs in to machines. It does so in this process where it can, which is far cheaper than starting `ssh`."""

    def __init__(self) -> None:
        _silence_deprecations()  # again, since pytest resets the filters for every test
        self._options_by_key: dict[str | None, asyncssh.SSHClientConnectionOptions | None] = {}
        self._proxy_hints: dict[str, str] = {}  # by address

    async def check(self, route: Route, ready: str | Mapping[str, Any], *, secret: bool = False) -> None:
        """Returns if the machine is ready. Otherwise raises TransientError with what is in the way.

        With `secret`, a ready command goes by stdin, so that no process list shows it, here or there.
        """
        if route.connection == "winrm":
            await _log_in_to_windows(route, ready)
        elif isinstance(ready, Mapping):
            command = ready["command"]
            result = await (self._run(route, _RUN_THE_INPUT, command) if secret else self._run(route, command))
            if not result.ok:
                raise NotReadyError(f"logged in, but `{command}` {_ending(result)}")
        elif ready == "cloud-init":
            await self._judge_cloud_init(route)
        else:
            result = await self._run(route, "exit 0")
            if not result.ok:
                raise TransientError(f"logged in, but the shell {_ending(result)}")

    async def image_user(self, route: Route) -> str | None:
        """The user that cloud-init has given the key to, which it tells whoever logs in as root."""
        try:
            result = await self._log_in_and_run(dataclasses.replace(route, user="root"), "exit 0")
        except TransientError:
            return None
        named = _OTHER_USER.match(result.stdout)
        return named[1] if named else None

    async def _judge_cloud_init(self, route: Route) -> None:
        result = await self._run(route, "cloud-init status")
        if result.status == _NO_SUCH_COMMAND:
            raise PermanentError("the machine has no cloud-init; use `ready: login`")
        if "status:" not in result.stdout:  # some releases let only root read what it needs
            as_root = await self._run(route, "sudo -n cloud-init status")
            if "status:" not in as_root.stdout:
                fix = "give the user sudo with no password, or use `ready: login`"
                raise NoLoginError(f"logged in, but `cloud-init status` {_ending(result)}", fix)
            result = as_root
        if "status: error" in result.stdout:
            said = (await self._run(route, _WHY_CLOUD_INIT_FAILED)).stdout.splitlines()
            lines = [f"  {line}" for line in dict.fromkeys(said) if line.strip()][-_MOST_LINES:]
            raise PermanentError("\n".join(["cloud-init failed; `on_failure: keep` keeps its logs", *lines]))
        finished = "status: done" in result.stdout or "status: disabled" in result.stdout
        if not finished or result.status not in (0, _CLOUD_INIT_DEGRADED):
            fix = "if that lasts, its `user_data` may be waiting for a route out, or for DNS"
            raise NoLoginError("logged in, but cloud-init has not finished", fix)

    async def _run(self, route: Route, command: str, stdin: str = "") -> remote.Result:
        result = await self._log_in_and_run(route, command, stdin)
        named = None if result.ok else _OTHER_USER.match(result.stdout)
        if named:
            raise PermanentError(f"the image does not let {route.user} in; set `user: {named[1]}`")
        return result

    async def _log_in_and_run(self, route: Route, command: str, stdin: str = "") -> remote.Result:
        if self._can_take(route):
            return await self._run_in_process(route, command, stdin)
        result = await remote.run(route, command, stdin=stdin.encode(), connect_seconds=_CONNECT_SECONDS)
        if result.status != remote.NO_CONNECTION:
            return result
        error = await causes.explain(route, result.stderr)
        if isinstance(error, NoLoginError) and error.fix == causes.NEEDS_A_WAY:
            raise NoLoginError(f"{error}{await self._proxy_hint(route)}", error.fix)
        raise error

    async def _run_in_process(self, route: Route, command: str, stdin: str) -> remote.Result:
        where = causes.place(route)
        feeding: dict[str, Any] = {"input": stdin} if stdin else {"stdin": asyncssh.DEVNULL}
        try:
            async with AsyncExitStack() as stack:
                connection = await self._connect(route, stack)
                done = await connection.run(command, errors="replace", **feeding)
        except asyncssh.PermissionDenied as error:
            raise KeyRefusedError(f"{where} {_in_words(error)}") from None
        except (OSError, asyncssh.Error) as error:
            raise NoLoginError(f"{where} {await self._described(route, error)}", _fix_for(error)) from None
        if done.returncode is None:
            raise TransientError(f"{where} closed the connection")
        return remote.Result(done.returncode, str(done.stdout), str(done.stderr))

    async def _described(self, route: Route, error: Exception) -> str:
        # A forwarded port, such as a rootless container's, takes the connection even with nothing behind it.
        if isinstance(error, ConnectionError | asyncssh.ConnectionLost):
            return _in_words(error) + causes.NEEDS_SSHD
        if isinstance(error, asyncssh.Error):
            return _in_words(error)
        return _in_words(error) + await self._proxy_hint(route)

    async def _proxy_hint(self, route: Route) -> str:
        if route.address not in self._proxy_hints:
            self._proxy_hints[route.address] = await causes.unused_proxy(route)
        return self._proxy_hints[route.address]

    def _can_take(self, route: Route) -> bool:
        """Whether we can take this route in process. For any other, only OpenSSH knows the way."""
        if route.personal or route.options or route.key is None:
            return False
        if route.key not in self._options_by_key:
            self._options_by_key[route.key] = _options_for(route.key)
        return self._options_by_key[route.key] is not None and (route.jump is None or self._can_take(route.jump))

    async def _connect(self, route: Route, stack: AsyncExitStack) -> asyncssh.SSHClientConnection:
        tunnel = None
        if route.jump:
            try:
                tunnel = await self._connect(route.jump, stack)
            except (OSError, asyncssh.Error) as error:
                trouble = await self._described(route.jump, error)
                raise NoLoginError(f"the jump host {causes.place(route.jump)} {trouble}", _fix_for(error)) from None
        user, options = route.user or getpass.getuser(), self._options_by_key[route.key]
        async with asyncio.timeout(_CONNECT_SECONDS) as limit:
            connection, _ = await asyncssh.create_connection(
                lambda: _Patient(limit),
                route.address,
                route.port,
                tunnel=tunnel,
                config=None,
                options=options,
                username=user,
            )
        stack.callback(connection.close)  # with no wait for a goodbye, which a dead peer would never say
        return connection


class _Patient(asyncssh.SSHClient):
    """Allows more time once the port has answered. An emulated guest is slow, and each abandoned login adds load."""

    def __init__(self, limit: asyncio.Timeout) -> None:
        self._limit = limit

    def connection_made(self, conn: asyncssh.SSHClientConnection) -> None:
        with suppress(RuntimeError):  # the time ran out at this very moment
            self._limit.reschedule(asyncio.get_running_loop().time() + 3 * _CONNECT_SECONDS)


def _options_for(key: str) -> asyncssh.SSHClientConnectionOptions | None:
    """None for a key that takes an agent, such as one with a passphrase."""
    try:
        return asyncssh.SSHClientConnectionOptions(
            client_keys=[asyncssh.read_private_key(key)],
            config=None,
            known_hosts=None,
            agent_path=None,
            gss_host=None,
            preferred_auth="publickey",
            x509_trusted_certs=None,
            username="nobody",
        )
    except (OSError, ValueError):
        return None


async def _log_in_to_windows(route: Route, ready: str | Mapping[str, Any]) -> None:
    where = f"WinRM at {route.address}:{route.port}"
    # The port first: that takes no thread, and Windows spends minutes booting.
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            transport, _ = await asyncio.get_running_loop().create_connection(
                asyncio.Protocol, route.address, route.port
            )
    except OSError as error:
        fix = "if that lasts, turn on its WinRM listener in `user_data`, and open the port in its `security_groups`"
        raise NoLoginError(f"{where} {_in_words(error)}", fix) from None
    transport.close()
    command = ready["command"] if isinstance(ready, Mapping) else None
    result = await aside(lambda: windows.log_in(route, command))
    if not result.ok:
        raise NotReadyError(f"logged in, but `{command}` {_ending(result)}")


def _fix_for(error: Exception) -> str:
    is_silent = isinstance(error, OSError | asyncssh.ChannelOpenError) and not isinstance(error, ConnectionError)
    return causes.NEEDS_A_WAY if is_silent else ""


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
    said = causes.last_line(result.stderr) or causes.last_line(result.stdout)
    return f"exited with {result.status}" + (f": {said}" if said else "")
