"""Runs a `playbook` step on an environment's machines."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from encamp.engine.run import Actor, Run
from encamp.model import Host
from encamp.playbooks.playbook import play
from encamp.playbooks.runner import Files, Runner
from encamp.records import Record
from encamp.service.access import Access, natural
from encamp.service.workspace import Workspace


class PlaybookActor(Actor):
    async def perform(self) -> Mapping[str, Any]:
        run, spec = self.run, self.record.spec
        runner = runner_for(run, self.progress, spec.get("retry", {}))
        return {"outputs": await play(runner, spec, stored_files(run, spec), inventory_hosts(run))}


def runner_for(run: Run, progress: Callable[[str], None], retry: Mapping[str, float]) -> Runner:
    home = run.journal.store.home
    return Runner(Workspace(home, run.environment).ensure(), progress, run.sandboxed, [home], **retry)


def stored_files(run: Run, spec: Mapping[str, Any]) -> Files:
    origin = run.environment.manifest["directory"] if "playbook" in spec else ""
    return Files.stored(spec["files"], run.journal.store.files(run.environment.id), origin)


def inventory_hosts(run: Run, leaving: Iterable[str] = ()) -> list[Host]:
    """Every wanted machine, and those `leaving`. One that is not up yet is in its groups, though it has no address."""
    access = Access(run.records, Workspace(run.journal.store.home, run.environment))
    if not run.graph:
        hosts = access.hosts()
    else:
        hosts = [access.host(run.records[key]) for name in leaving if (key := f"machines.{name}") not in run.graph]
        for node in (node for node in run.graph.values() if node.profile):
            record = run.records.get(node.key)
            if record is None or record.profile is None:
                record = Record(node.key, node.kind, node.site, "", profile=dict(node.profile or {}))
            hosts.append(access.host(record))
    run.journal.hide.add(host.route.password for host in hosts if host.route and host.route.password)
    return sorted(hosts, key=lambda host: natural(host.name))
