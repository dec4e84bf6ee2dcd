"""The local machine kind."""

from __future__ import annotations

import asyncio
import io
import os
import pwd
import re
import shlex
import signal
import socket
import sys
import tarfile
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, TypedDict

from pydantic import Field

from encamp.provider import (
    Declared,
    Fault,
    Kind,
    Lookups,
    Machine,
    Observed,
    PermanentError,
    Phase,
    Provider,
    Query,
    Request,
    Resource,
    SettingError,
    Settings,
    TransientError,
    in_thread,
)
from encamp.providers.local.folder import ENDPOINT_WORD, FOLDER_VARIABLE, Folder, scan

_ADDRESS = "127.0.0.1"
_ENDPOINT = Path(__file__).with_name("endpoint.py")
# Forks before its slow imports, so that the endpoint is nobody's child from the start.
_DETACH = "import os, runpy, sys; os.fork() and os._exit(0); runpy.run_path(sys.argv[2], run_name='__main__')"
# Not the whole environment, which may hold secrets.
_PASSED_ON = ("PATH", "LANG", "LC_ALL", "TZ", "TMPDIR", "PYTHONPATH")


class LocalOptions(Settings):
    """What a local machine alone understands."""

    allow_sudo: bool = Field(False, description="Lets commands and playbooks escalate privilege on this computer.")


class LocalSpec(TypedDict):
    public_key: str | None
    port: int | None
    allow_sudo: bool
    environment: dict[str, str]


def _user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # common in containers
        return "encamp"


class LocalMachine(Kind[Provider]):
    understands = frozenset({"environment"})
    Options = LocalOptions
    outputs = frozenset({"folder"})
    updatable = frozenset({"environment", "public_key"})
    stoppable = relabels = idempotent = True
    faults = frozenset({Fault.HARD_STOP, Fault.PAUSE})
    timeout = 120.0

    def expand(self, declared: Declared[Machine]) -> Iterable[Resource]:
        spec: LocalSpec = {
            "public_key": declared.public_key,
            "port": declared.settings.ssh.port,
            "allow_sudo": declared.options.allow_sudo,
            "environment": {"ENCAMP_MACHINE": declared.name, **declared.settings.environment},
        }
        return [Resource(declared.key, "machine", spec)]

    async def check(self, request: Request[LocalSpec], lookups: Lookups) -> Mapping[str, Any]:
        port = request.spec["port"]
        if port and port < 1024 and os.getuid() != 0:
            raise SettingError("ssh.port", f"only root may listen on port {port}; remove it to get a free one")
        return {}

    async def observe(self, query: Query) -> Iterable[Observed]:
        expected = {self._path(request): request.labels for request in query.expected}
        return [_observed(folder, expected.get(path, {})) for path, folder in scan(self.provider.home).items()]

    async def observe_by_id(self, request: Request[LocalSpec]) -> Observed | None:
        folder = scan(self.provider.home).get(self.provider.home / str(request.id))
        return _observed(folder, request.labels) if folder else None

    async def create(self, request: Request[LocalSpec]) -> Observed:
        folder = Folder(self._path(request))
        try:
            self.provider.home.mkdir(0o700, exist_ok=True)
            folder.path.mkdir(0o700, exist_ok=True)
            folder.home.mkdir(exist_ok=True)
            if not folder.read():
                folder.write({"labels": dict(request.labels), "spec": dict(request.spec)})
        except OSError as error:
            folder.remove()
            raise PermanentError(f"cannot make {folder.path}: {error.strerror}") from None
        return _observed(folder, request.labels)

    async def update(self, request: Request[LocalSpec], observed: Observed) -> Observed:
        folder = self._afresh(observed)
        folder.home.mkdir(exist_ok=True)  # its making may have been cut short
        described = {**folder.read(), "labels": dict(request.labels), "spec": dict(request.spec)}
        folder.write(described)
        if request.changed:
            return _observed(folder, request.labels)
        if not request.running:
            end_processes(folder)
            folder.write({"port": None, **described})
        elif not folder.endpoints:
            await _start(folder, described)
        else:
            folder.signal(signal.SIGCONT)
        return _observed(folder, request.labels, running=request.running)

    async def inflict(self, request: Request, fault: Fault) -> Observed:
        folder = self._afresh(Observed(str(request.id), Phase.READY))
        if fault == Fault.PAUSE:
            folder.signal(signal.SIGSTOP)
        else:
            end_processes(folder)
        return _observed(folder, request.labels, running=False)

    async def read_files(self, request: Request, path: str) -> AsyncIterator[bytes]:
        source, packed = Folder(self._path(request)).home / path, io.BytesIO()
        if source.exists():
            try:
                with tarfile.open(fileobj=packed, mode="w", dereference=True) as archive:
                    await in_thread(lambda: archive.add(source, PurePosixPath(path).name or "."))
            except OSError as error:
                raise PermanentError(f"cannot read {error.filename}: {error.strerror}") from None
            yield packed.getvalue()

    async def delete(self, observed: Observed) -> None:
        folder = self._afresh(observed)
        end_processes(folder)
        try:
            folder.remove()
        except OSError as error:
            raise PermanentError(f"cannot remove {error.filename}: {error.strerror}; remove it by hand") from None

    def _path(self, request: Request[LocalSpec]) -> Path:
        return self.provider.home / request.name

    def _afresh(self, observed: Observed) -> Folder:
        """The machine as it is now. Processes come and go, so the listing's are out of date."""
        path: Path = observed.raw or self.provider.home / observed.id
        return scan(self.provider.home).get(path) or Folder(path)


def end_processes(folder: Folder) -> None:
    if not folder.end_processes():
        raise TransientError("its processes are still ending")


def _observed(folder: Folder, labels: Mapping[str, str], running: bool | None = None) -> Observed:
    described = folder.read()
    started = "port" in described
    running = bool(folder.endpoints) and not folder.is_paused if running is None else running
    phase = Phase.READY if running else Phase.STOPPED
    if not started:
        phase = Phase.INCOMPLETE
    outputs = {
        "address": _ADDRESS,
        "port": described.get("port"),
        "user": _user(),
        "folder": str(folder.home),
        "unprivileged": not described.get("spec", {}).get("allow_sudo"),
        # Ansible would work in the user's real home, and might find no Python on PATH.
        "vars": {"ansible_python_interpreter": shlex.quote(sys.executable), "ansible_remote_tmp": _remote_tmp(folder)},
    }
    message = f"its endpoint is not running; see {folder.path / 'endpoint.log'}" if phase == Phase.STOPPED else ""
    if folder.is_paused:
        message = "it is paused"
    if (started and not folder.home.is_dir()) or (not described and (folder.endpoints or folder.others)):
        phase, message = Phase.FAILED, "its folder has been removed"
    labels = described.get("labels", labels)
    return Observed(folder.path.name, phase, labels, outputs, message, raw=folder.path, lost=phase == Phase.FAILED)


def _remote_tmp(folder: Folder) -> str:
    """Ansible puts this path into shell lines unquoted, so one with brackets or quotes is left to the shell."""
    path = str(folder.home / ".ansible")
    return path if re.fullmatch(r"[\w /.,@%+=:-]+", path) else "$HOME/.ansible"


def _listen(wanted: int | None, last: int | None) -> socket.socket:
    if last and not wanted:
        with suppress(OSError):
            return socket.create_server((_ADDRESS, last))
    try:
        return socket.create_server((_ADDRESS, wanted or 0))
    except OSError as error:
        raise PermanentError(
            f"cannot listen on {_ADDRESS}:{wanted}: {error.strerror}; choose another `ssh.port`"
        ) from None


async def _start(folder: Folder, described: Mapping[str, Any]) -> None:
    """Starts the endpoint. We bind its port, so that is known, and takes connections, before it has loaded."""
    environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    with _listen(described["spec"]["port"], described.get("port")) as listener, _log(folder) as log:
        folder.write({**described, "port": listener.getsockname()[1]})
        launcher = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-X", "utf8", "-W", "ignore", "-c", _DETACH),
            *(ENDPOINT_WORD, _ENDPOINT, str(listener.fileno())),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=folder.home,
            env={**environment, "USER": _user(), "LOGNAME": _user(), FOLDER_VARIABLE: str(folder.path)},
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    await launcher.wait()


def _log(folder: Folder) -> Any:
    return (folder.path / "endpoint.log").open("ab")
