"""From what is stored to what a caller is shown."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from encamp.engine.run import Run
from encamp.environments import wire
from encamp.environments.access import Access
from encamp.environments.report import Status
from encamp.environments.status import recorded_status
from encamp.environments.workspace import Workspace
from encamp.model import Route
from encamp.records import EnvironmentRecord
from encamp.store.requests import Request
from encamp.store.tokens import Token
from encamp.text import timestamp

FOLDER = "/<private>"


def public(status: Status) -> Status:
    """Without the server's own paths. A client puts its own in their place."""
    return dataclasses.replace(
        status, files={}, machines=[dataclasses.replace(m, ssh_key=None) for m in status.machines]
    )


def operation(request: Request) -> wire.Operation:
    times = {name: getattr(request, name) for name in ("created", "started", "finished")}
    return wire.Operation.model_validate(
        {
            **{name: getattr(request, name) for name in ("id", "owner", "action", "actor", "status")},
            **{name: timestamp(when) for name, when in times.items() if when is not None},
            **(request.outcome or {}),
            "environment": request.name,
        }
    )


def token(stored: Token, now: float, text: str | None = None) -> wire.TokenReport:
    times = {"created": timestamp(stored.created), "expires": stored.expires and timestamp(stored.expires)}
    return wire.TokenReport.model_validate({**vars(stored), **times, "status": stored.status(now), "token": text})


def audit_entry(row: Mapping[str, Any]) -> wire.AuditEntry:
    return wire.AuditEntry.model_validate({**row, "time": timestamp(row["time"])})


def logins(run: Run) -> wire.Logins:
    """The secrets are those that the caller sent, and never the operator's."""
    environment, workspace = run.environment, _Lent(run.journal.store.home, run.environment)
    hosts = Access(run.records, Workspace(run.journal.store.home, environment)).hosts()
    shown = [dataclasses.replace(host, route=workspace.route(host.route)) for host in hosts]
    return wire.Logins(
        status=public(recorded_status(run)),
        hosts=shown,
        folder=FOLDER,
        keys=workspace.files,
        outputs=environment.outputs,
        secrets=environment.manifest.get("uploaded_secrets", []),
    )


class _Lent:
    """Moves routes out of the server's folder for an environment, and gathers the keys that they name."""

    def __init__(self, home: Path, environment: EnvironmentRecord) -> None:
        self._folder = Workspace(home, environment).folder
        self.files: dict[str, str] = {}

    def route(self, route: Route | None) -> Route | None:
        if route is None:
            return None
        options = {name: value for name, value in route.options.items() if self._folder.name not in value}
        key, script = self._file(route.key), self._file(route.bridge_script)
        return dataclasses.replace(route, key=key, bridge_script=script, options=options, jump=self.route(route.jump))

    def _file(self, path: str | None) -> str | None:
        if path is None or Path(path).parent != self._folder:
            return path
        name = Path(path).name
        if name not in self.files:
            self.files[name] = Path(path).read_text()
        return f"{FOLDER}/{name}"
