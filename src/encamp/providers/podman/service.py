"""Finds Podman's API socket, or starts a private service on the user's own Podman."""

from __future__ import annotations

import asyncio
import os
import secrets
import shutil
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from pydantic import Field, field_validator

from encamp.provider import LocalPath, PermanentError, Settings, Text

_CONFIGURATION = ("CONTAINERS_CONF", "CONTAINERS_STORAGE_CONF", "CONTAINERS_REGISTRIES_CONF")
_FINDS_THE_STORAGE = ("CONTAINERS_", "STORAGE_", "XDG_", "HOME", "PATH", "TMPDIR")
_IDLE_SECONDS = 5  # after a `kill -9` of Encamp, the service finishes its calls and then ends by itself


class PodmanOptions(Settings):
    """Where Podman is."""

    socket: LocalPath | None = Field(
        default_factory=lambda: os.environ.get("CONTAINER_HOST") or None,
        validate_default=True,
        description="The API socket. Default: $CONTAINER_HOST, else your own Podman.",
    )
    environment: dict[str, Text] = Field(
        default_factory=lambda: {name: os.environ[name] for name in _CONFIGURATION if name in os.environ},
        description="Variables for the private API service. Default: your CONTAINERS_*CONF variables.",
    )

    @field_validator("socket", mode="before")
    @classmethod
    def _read_url(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        path = value.removeprefix("unix://")
        if "://" in path:
            raise ValueError(f"{path} is not a unix socket; forward it to one, as with `ssh -L`, and name that")
        return path


def _usual_socket() -> Path:
    runtime = "/run" if os.getuid() == 0 else os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
    return Path(runtime, "podman", "podman.sock")


class Service:
    """Podman's API service: one that is shared, or else a private one for the length of a command."""

    def __init__(self, options: PodmanOptions) -> None:
        self._options = options
        self._private: Path | None = None
        self._of_machine: Path | None = None  # on macOS, where Podman runs in a virtual machine
        self._process: asyncio.subprocess.Process | None = None
        self._log: IO[bytes] | None = None
        self._starting = asyncio.Lock()

    @property
    def place(self) -> str:
        """Tells one Podman from another. The usual socket and a private service reach the same containers."""
        socket = self._options.socket
        if socket and Path(socket) != _usual_socket():
            return socket
        return self._options.environment.get("CONTAINERS_STORAGE_CONF", "")

    @property
    def description(self) -> str:
        return "a private API service" if self._private else str(self._shared_socket())

    def _shared_socket(self) -> Path | None:
        if self._options.socket:
            return Path(self._options.socket)
        if self._of_machine:
            return self._of_machine
        usable = not self._options.environment and os.access(_usual_socket(), os.W_OK)
        return _usual_socket() if usable else None

    def lasting_way(self) -> list[str]:
        """How another program reaches this Podman later on: by its socket, or by its program with these variables."""
        shared = None if self._private else self._shared_socket()
        if shared and (self._options.socket or self._of_machine or not shutil.which("podman")):
            return [f"unix://{shared}"]
        # Any other may be a secret, and these words become a command line.
        variables = self._options.environment.items()
        return ["podman", *(f"{name}={value}" for name, value in variables if name.startswith(_FINDS_THE_STORAGE))]

    def is_rootless(self) -> bool:
        """Judged by the socket's owner, which is also right for Podman in a virtual machine."""
        shared = None if self._private else self._shared_socket()
        return (shared.stat().st_uid if shared else os.getuid()) != 0

    async def socket(self) -> Path:
        """Where to connect. A service that has only just started refuses, and the reconciler tries again."""
        shared = None if self._private else self._shared_socket()
        if shared:
            return shared
        if sys.platform == "darwin":  # its client has no `system service`
            self._of_machine = await _machine_socket()
            return self._of_machine
        async with self._starting:
            self._private = self._private or _private_socket()
            if self._process is None or self._process.returncode == 0:
                await self._start(self._private)
            elif self._process.returncode is not None and self._log:
                self._log.seek(0)
                said = self._log.read().decode(errors="replace").strip()[-500:]
                raise PermanentError(f"`podman system service` failed: {said}; see what `podman info` says")
        return self._private

    def refused(self) -> str:
        """Notes that nothing listens, and says what to do about it."""
        if self._private:
            return "the private Podman service does not answer; see what `podman info` says"
        shared = self._shared_socket()
        if self._of_machine:
            return f"nothing answers at {shared}; run `podman machine start`"
        if not self._options.socket:  # left by a service that has gone
            self._private = _private_socket()
        return f"nothing answers at {shared}; start it with `podman system service --time 0 unix://{shared}`"

    async def _start(self, socket: Path) -> None:
        program = _program()
        self._log = self._log or tempfile.TemporaryFile()  # noqa: SIM115 (closed with the service)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("CONTAINER_")}
        for name in _CONFIGURATION:
            inherited.pop(name, None)
        self._process = await asyncio.create_subprocess_exec(
            *(program, "system", "service", "--time", str(_IDLE_SECONDS), f"unix://{socket}"),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            cwd="/",
            env={**inherited, **self._options.environment},
            start_new_session=True,  # Ctrl-C must not cut its calls short
        )

    async def close(self) -> None:
        if self._process and self._process.returncode is None:
            with suppress(ProcessLookupError, TimeoutError):
                self._process.terminate()
                async with asyncio.timeout(_IDLE_SECONDS):
                    await self._process.wait()
        if self._log:
            self._log.close()
        if self._private:
            self._private.unlink(missing_ok=True)


def _program() -> str:
    program = shutil.which("podman")
    if not program:
        raise PermanentError("there is no Podman here; install it, or give the provider a `socket`")
    return program


async def _machine_socket() -> Path:
    process = await asyncio.create_subprocess_exec(
        *(_program(), "machine", "inspect", "--format", "{{.ConnectionInfo.PodmanSocket.Path}}"),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
    )
    path = os.fsdecode((await process.communicate())[0]).strip()
    if process.returncode or not path.startswith("/"):
        fix = "run `podman machine init --now`, or give the provider a `socket`"
        raise PermanentError(f"Podman has no default machine; {fix}")
    return Path(path)


def _private_socket() -> Path:
    """A new path for a private service. Not in the state folder, whose path may be too long for a socket."""
    folder = Path(os.environ.get("XDG_RUNTIME_DIR") or "/tmp", f"encamp-{os.getuid()}")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        raise PermanentError(f"{folder} is not yours alone; remove it, or set XDG_RUNTIME_DIR")
    return folder / f"podman-{secrets.token_hex(5)}.sock"
