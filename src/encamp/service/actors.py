"""The actor behind each kind of action. They are slow to import, so that waits until one is needed."""

from __future__ import annotations

import pkgutil

from encamp.engine.context import Actor, Context
from encamp.records import Record

_ACTORS = {
    "playbook": "encamp.playbooks.step_actor:PlaybookActor",
    "package": "encamp.playbooks.package_actor:PackageActor",
    "mount": "encamp.guests.mounts:MountActor",
    "names": "encamp.guests.names:NamesActor",
    "authority": "encamp.clusters.actions:AuthorityActor",
    "drain": "encamp.clusters.actions:DrainActor",
    "cluster": "encamp.clusters.actions:ClusterActor",
}


def actor_for(context: Context, record: Record) -> Actor:
    actor: type[Actor] = pkgutil.resolve_name(_ACTORS[record.kind])
    return actor(context, record)
