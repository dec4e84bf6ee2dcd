"""Runs a `playbook` step on an environment's machines."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from encamp.engine.context import Actor, Context
from encamp.model import Host
from encamp.playbooks.playbook import play
from encamp.playbooks.runner import Files, Runner
from encamp.records import Record
from encamp.service.access import Access, natural
from encamp.service.workspace import Workspace


class PlaybookActor(Actor):
    async def perform(self) -> Mapping[str, Any]:
        context, spec = self.context, self.record.spec
        runner = runner_for(context, self.progress, spec.get("retry", {}))
        return {"outputs": await play(runner, spec, stored_files(context, spec), inventory_hosts(context))}


def runner_for(context: Context, progress: Callable[[str], None], retry: Mapping[str, float]) -> Runner:
    home = context.journal.store.home
    return Runner(Workspace(home, context.environment).ensure(), progress, context.sandboxed, [home], **retry)


def stored_files(context: Context, spec: Mapping[str, Any]) -> Files:
    origin = context.environment.manifest["directory"] if "playbook" in spec else ""
    return Files.stored(spec["files"], context.journal.store.files(context.environment.id), origin)


def inventory_hosts(context: Context, leaving: Iterable[str] = ()) -> list[Host]:
    """Every wanted machine, and those `leaving`. One that is not up yet is in its groups, though it has no address."""
    access = Access(context.records, Workspace(context.journal.store.home, context.environment))
    if not context.graph:
        hosts = access.hosts()
    else:
        hosts = [
            access.host(context.records[key]) for name in leaving if (key := f"machines.{name}") not in context.graph
        ]
        for node in (node for node in context.graph.values() if node.profile):
            record = context.records.get(node.key)
            if record is None or record.profile is None:
                record = Record(node.key, node.kind, node.site, "", profile=dict(node.profile or {}))
            hosts.append(access.host(record))
    context.journal.hide.add(host.route.password for host in hosts if host.route and host.route.password)
    return sorted(hosts, key=lambda host: natural(host.name))
