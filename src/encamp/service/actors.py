"""The actor behind each kind of action. They are slow to import, so that waits until one is needed."""

from __future__ import annotations

import pkgutil
from typing import TYPE_CHECKING

from encamp.engine.context import Actor, Context
from encamp.records import Record

if TYPE_CHECKING:
    from encamp.service.runtime import Runtime

_ACTORS = {
    "playbook": "encamp.playbooks.step_actor:PlaybookActor",
    "package": "encamp.playbooks.package_actor:PackageActor",
    "shell": "encamp.playbooks.shell_actor:ShellActor",
    "sync": "encamp.sync.actor:SyncActor",
    "mount": "encamp.guests.mounts:MountActor",
    "names": "encamp.guests.names:NamesActor",
    "authority": "encamp.clusters.actions:AuthorityActor",
    "drain": "encamp.clusters.actions:DrainActor",
    "cluster": "encamp.clusters.actions:ClusterActor",
}


def actor_for(runtime: Runtime, context: Context, record: Record) -> Actor:
    if record.kind == "image":  # it alone runs commands, on environments of its own
        from encamp.images.actor import ImageActor

        return ImageActor(context, record, runtime)
    actor: type[Actor] = pkgutil.resolve_name(_ACTORS[record.kind])
    return actor(context, record)
