"""Chooses among an environment's hosts, and writes them out."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Sequence

from encamp.errors import NotFoundError, SettingError
from encamp.model import Host, Route
from encamp.outputs import FORMATS
from encamp.service.report import Status
from encamp.service.workspace import JSON_FILE, Workspace
from encamp.spec.steps import select
from encamp.text import Redactor

KUBECONFIG = "kubeconfig"


def render_hosts(hosts: Sequence[Host], output_format: str, hide: Redactor | None) -> str:
    return FORMATS[output_format].render([_hidden(host, hide) if hide else host for host in hosts if host.route])


def write_files(workspace: Workspace, status: Status, hosts: Sequence[Host]) -> None:
    """Writes every output format into an environment's folder."""
    reachable = [host for host in hosts if host.route]
    for output in FORMATS.values():
        workspace.write(output.file, output.render(reachable))
    workspace.write(JSON_FILE, json.dumps(status, default=vars) + "\n")


def _hidden(host: Host, hide: Redactor) -> Host:
    """Hides a host's secrets field by field, and not in the finished text, which must stay valid YAML."""

    def route(shown: Route | None) -> Route | None:
        if shown is None:
            return None
        address, user, options = hide([shown.address, shown.user, dict(shown.options)])
        return dataclasses.replace(
            shown,
            password=shown.password and "***",
            address=address,
            user=user,
            options=options,
            jump=route(shown.jump),
        )

    texts = {name: hide(getattr(host, name)) for name in ("hostname", "id", "role", "domain", "os")}
    return dataclasses.replace(host, route=route(host.route), variables=hide(dict(host.variables)), **texts)


def select_hosts(hosts: Sequence[Host], patterns: Iterable[str]) -> list[Host]:
    groups: dict[str, list[str]] = {"all": [host.name for host in hosts]}
    for host in hosts:
        for group in dict.fromkeys((host.name, *host.groups)):
            groups.setdefault(group, []).append(host.name)
    try:
        chosen = set(select(patterns, {**groups, "all": [host.name for host in hosts]}))
    except SettingError as error:
        raise NotFoundError(str(error)) from None
    return [host for host in hosts if host.name in chosen]
