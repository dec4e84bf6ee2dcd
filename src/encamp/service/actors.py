"""The actor behind each kind of action. They are slow to import, so that waits until one is needed."""

from __future__ import annotations

import pkgutil

from encamp.engine.run import Actor, Run
from encamp.records import Record

_ACTORS = {
    "playbook": "encamp.service.playbooks:PlaybookActor",
    "package": "encamp.service.packages:PackageActor",
    "authority": "encamp.service.cluster_actors:AuthorityActor",
    "drain": "encamp.service.cluster_actors:DrainActor",
    "cluster": "encamp.service.cluster_actors:ClusterActor",
}


def actor_for(run: Run, record: Record) -> Actor:
    actor: type[Actor] = pkgutil.resolve_name(_ACTORS[record.kind])
    return actor(run, record)
