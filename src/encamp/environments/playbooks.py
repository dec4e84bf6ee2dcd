"""Runs a `playbook` step on an environment's machines."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from encamp.engine.run import Actor, Run
from encamp.environments.access import Access, natural
from encamp.environments.workspace import Workspace
from encamp.lifecycle.playbook import run_playbook
from encamp.model import Host
from encamp.records import Record
from encamp.spec.bundle import Bundle


class PlaybookActor(Actor):
    async def perform(self) -> Mapping[str, Any]:
        run = self.run
        workspace = Workspace(run.journal.store.home, run.environment)
        hosts = inventory_hosts(run, workspace)
        return {
            "outputs": await run_playbook(self.record.spec, hosts, stored_files(run), workspace.ensure(), self.progress)
        }


def stored_files(run: Run) -> Bundle:
    return Bundle(run.environment.manifest["directory"], contents=run.journal.store.files(run.environment.id))


def inventory_hosts(run: Run, workspace: Workspace) -> list[Host]:
    """Every wanted machine. One that is not up yet is still in its groups, though it has no address."""
    access = Access(run.records, workspace)
    if not run.graph:
        hosts = access.hosts()
    else:
        hosts = []
        for node in (node for node in run.graph.values() if node.profile):
            record = run.records.get(node.key)
            if record is None or record.profile is None:
                record = Record(node.key, node.kind, node.site, "", profile=dict(node.profile or {}))
            hosts.append(access.host(record))
    run.journal.hide.add(host.route.password for host in hosts if host.route and host.route.password)
    return sorted(hosts, key=lambda host: natural(host.name))
