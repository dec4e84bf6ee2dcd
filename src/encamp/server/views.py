"""From what is stored to what a caller is shown."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from encamp.clusters.kubeconfig import kubeconfig
from encamp.clusters.records import ClusterRecords
from encamp.engine.context import Context
from encamp.errors import EncampError
from encamp.model import Host, Route
from encamp.service import sharing, wire
from encamp.service.report import Status
from encamp.service.status import hosts_of, recorded_status
from encamp.service.workspace import Workspace
from encamp.store.queue import QueuedOperation
from encamp.store.tokens import Token
from encamp.text import timestamp

FOLDER = "/<private>"


def public(status: Status) -> Status:
    """Returns a status without the server's own paths. A client puts its own in their place."""
    return dataclasses.replace(
        status, files={}, machines=[dataclasses.replace(m, ssh_key=None) for m in status.machines]
    )


def operation(queued: QueuedOperation) -> wire.Operation:
    times = {name: getattr(queued, name) for name in ("created", "started", "finished")}
    return wire.Operation.model_validate(
        {
            **{name: getattr(queued, name) for name in ("id", "owner", "action", "actor", "status")},
            **{name: timestamp(when) for name, when in times.items() if when is not None},
            **(queued.outcome or {}),
            "environment": queued.name,
        }
    )


def failure(error: EncampError) -> dict[str, Any]:
    """Returns the outcome of an operation that has failed."""
    return {"error": wire.Error.of(error).model_dump(mode="json")}


def token(stored: Token, now: float, text: str | None = None) -> wire.TokenReport:
    times = {"created": timestamp(stored.created), "expires": stored.expires and timestamp(stored.expires)}
    return wire.TokenReport.model_validate({**vars(stored), **times, "status": stored.status(now), "token": text})


def audit_entry(row: Mapping[str, Any]) -> wire.AuditEntry:
    return wire.AuditEntry.model_validate({**row, "time": timestamp(row["time"])})


def logins(context: Context) -> wire.Logins:
    environment, portable = context.environment, _PortableRoutes(context)
    hosts = hosts_of(context)
    # Never all of its secrets: the operator's are among them. Those that the reply holds anyway, it may name.
    held = json.dumps([environment.outputs, *(dict(host.variables) for host in hosts)])
    named = [secret for secret in environment.secrets if json.dumps(secret)[1:-1] in held]
    return wire.Logins(
        status=public(recorded_status(context)),
        hosts=[portable.host(host) for host in hosts],
        folder=FOLDER,
        keys=portable.files,
        outputs=environment.outputs,
        secrets=sorted({*environment.manifest.get("uploaded_secrets", ()), *named}),
    )


def colleagues_logins(context: Context, colleague: str) -> wire.Logins:
    if colleague not in context.environment.shares:
        raise wire.ForbiddenError(f"{context.environment.name} is no longer shared with you")
    portable, status = _PortableRoutes(context), public(recorded_status(context))
    hosts = [portable.host(host) for host in sharing.hosts_for(context, colleague, hosts_of(context))]
    return wire.Logins(
        status=status, hosts=hosts, folder=FOLDER, keys=portable.files, outputs=status.outputs, secrets=[]
    )


class _PortableRoutes:
    """Moves routes out of the server's folder for an environment, and gathers the keys that they name."""

    def __init__(self, context: Context) -> None:
        self._context, self._folder = context, Workspace(context.journal.store.home, context.environment).folder
        self.files: dict[str, str] = {}

    def host(self, host: Host) -> Host:
        if host.route and host.route.bridge:
            route = dataclasses.replace(host.route, bridge=self._bridge(host.name, host.route), bridge_script=None)
            return dataclasses.replace(host, route=route)
        return dataclasses.replace(host, route=self._route(host.route))

    def _bridge(self, machine: str, route: Route) -> tuple[str, ...]:
        """Returns the way into a pod on the environment's own cluster. Any other is reached through the server."""
        maker = self._context.maker_of(self._context.records[f"machines.{machine}"].site)
        login = ClusterRecords(self._context, maker.partition(".")[2]).login() if maker else None
        if login is None:
            return ()
        name = f"kubeconfig-{login.cluster}"
        self.files[name] = kubeconfig([login])
        return (wire.PYTHON, *route.bridge[1:-1], f"{FOLDER}/{name}")

    def _route(self, route: Route | None) -> Route | None:
        if route is None:
            return None
        options = {name: value for name, value in route.options.items() if self._folder.name not in value}
        key, jump = self._file(route.key), self._route(route.jump)
        return dataclasses.replace(route, key=key, options=options, jump=jump, bridge=(), bridge_script=None)

    def _file(self, path: str | None) -> str | None:
        if path is None or Path(path).parent != self._folder:
            return path
        name = Path(path).name
        if name not in self.files:
            self.files[name] = Path(path).read_text("utf-8")
        return f"{FOLDER}/{name}"
