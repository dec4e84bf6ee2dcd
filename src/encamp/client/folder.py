"""The client's private folder: each environment's keys and output files, as the server last gave them."""

from __future__ import annotations

import dataclasses
import importlib.util
import re
import shutil
import sys
from collections.abc import Collection
from pathlib import Path
from urllib.parse import urlencode

from encamp.errors import OperationError
from encamp.model import Host, Route
from encamp.records import EnvironmentRecord
from encamp.service import wire
from encamp.service.backend import View
from encamp.service.hosts import write_files
from encamp.service.report import Status
from encamp.service.workspace import Workspace
from encamp.ssh import bridge
from encamp.ssh.openssh import quoted_path
from encamp.text import Redactor

_PLAIN_NAME = re.compile(r"[\w-][\w.-]*", re.ASCII)
_FIX = "Set ENCAMP_HOME to a folder you can write to"


class FolderError(OperationError):
    """The client's folder cannot be written."""


class Folder:
    def __init__(self, path: Path, url: str) -> None:
        self._path, self._url = path, url

    def take(self, logins: wire.Logins) -> View:
        """Writes an environment's keys and output files here."""
        workspace = self._workspace(logins.status)
        try:
            for folder in reversed((self._path, *self._path.parents[:2])):  # up to the state folder
                folder.mkdir(0o700, parents=True, exist_ok=True)
            for name, text in logins.keys.items():
                workspace.write(_checked(name), text)
            hosts = [_host_here(each, logins, workspace, self._url) for each in logins.hosts]
        except OSError as error:
            raise FolderError(f"cannot keep keys in {self._path}: {error.strerror}. {_FIX}") from error
        keys = {host.name: host.route.key for host in hosts if host.route}
        machines = [dataclasses.replace(each, ssh_key=keys.get(each.name)) for each in logins.status.machines]
        status = dataclasses.replace(logins.status, machines=machines, files=dict(workspace.paths()))
        problem = None
        try:
            write_files(workspace, status, hosts)
        except OSError as error:
            problem = f"the output files in {workspace.folder} are out of date: {error.strerror}. {_FIX}"
        return View(status, hosts, logins.outputs, Redactor(logins.secrets), problem)

    def drop(self, status: Status) -> None:
        self._workspace(status).remove()

    def keep_only(self, ids: Collection[str | None]) -> None:
        """Removes the folders of other environments, which the server has ended without this computer hearing of it."""
        for folder in self._path.glob("environments/*"):
            if folder.name not in ids:
                shutil.rmtree(folder, ignore_errors=True)

    def _workspace(self, status: Status) -> Workspace:
        return Workspace(self._path, EnvironmentRecord(_checked(status.id or "none"), status.name, status.owner))


def _host_here(host: Host, logins: wire.Logins, workspace: Workspace, url: str) -> Host:
    if host.route is None or host.route.connection != "exec":
        return dataclasses.replace(host, route=_here(host.route, logins, workspace))
    if host.route.bridge[:1] != (wire.PYTHON,):
        query = urlencode({"owner": logins.status.owner, "environment_id": logins.status.id})
        path = f"{wire.PREFIX}/environments/{logins.status.name}/machines/{host.name}/exec?{query}"
        words: tuple[str, ...] = (sys.executable, "-P", "-m", "encamp.client.bridge", url, path)
    elif importlib.util.find_spec("lightkube") is None:
        words = _refusing(f"{host.name} is a pod; run `pip install 'encamp[kubernetes]'` to reach it")
    else:
        words = (sys.executable, *(_path(word, logins, workspace) or word for word in host.route.bridge[1:]))
    script = workspace.script(_checked(f"exec-machines.{host.name}"), bridge.ssh_lookalike(words))
    return dataclasses.replace(host, route=dataclasses.replace(host.route, bridge=words, bridge_script=script))


def _refusing(why: str) -> tuple[str, ...]:
    """A bridge that says why there is none, to Ansible as to `encamp ssh`, and fails as ssh does."""
    return ("sh", "-c", 'echo "$0" >&2; exit 255', why)


def _path(given: str | None, logins: wire.Logins, workspace: Workspace) -> str | None:
    folder, _, name = (given or "").rpartition("/")
    return str(workspace.folder / name) if folder == logins.folder and name in logins.keys else None


def _here(route: Route | None, logins: wire.Logins, workspace: Workspace) -> Route | None:
    if route is None:
        return None
    options = dict(route.options)
    if route.personal and "userknownhostsfile" not in map(str.lower, options):
        options["UserKnownHostsFile"] = f"{quoted_path(str(workspace.ensure() / 'known_hosts'))} ~/.ssh/known_hosts"
    jump = _here(route.jump, logins, workspace)
    return dataclasses.replace(route, key=_path(route.key, logins, workspace), options=options, jump=jump)


def _checked(name: str) -> str:
    if not _PLAIN_NAME.fullmatch(name):
        raise OperationError(f"the server named a file {name[:80]!r}, which is no plain name; check ENCAMP_URL")
    return name
