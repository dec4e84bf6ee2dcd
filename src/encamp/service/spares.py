"""Which of an owner's environments are a file's spares, and whether they are still what that file would make."""

from __future__ import annotations

import dataclasses

from encamp.engine.context import Context
from encamp.engine.plan import Verb, plan_by_records
from encamp.model import new_id
from encamp.records import EnvironmentRecord
from encamp.service.desired import Desired
from encamp.service.naming import family_of
from encamp.service.options import Project
from encamp.service.report import Spare, SparesReport
from encamp.service.runtime import Runtime


def as_it_would_be(context: Context, project: Project) -> Desired | None:
    """What the file asks of a spare, if `up` would change nothing there but for syncing. It asks no cloud."""
    environment = context.environment
    before = environment.manifest.get("document", {})
    desired = Desired.from_file(context, project.source, project.options.variables, reset=False)
    desired.store_manifest()
    if {**before, "spares": None} != {**environment.manifest["document"], "spares": None}:
        return None
    plan = plan_by_records(context, desired.blueprint.graph(desired.overrides.choices(desired.blueprint)))
    is_same = all(each.verb == Verb.KEEP or key.startswith("sync.") for key, each in plan.decisions.items())
    return desired if is_same else None


def look(runtime: Runtime, project: Project) -> SparesReport:
    """Changes nothing, and may run in a thread."""
    fresh = runtime.reading(runtime.stored_or_new(f"spare-{new_id()}"))
    wanted = Desired.from_file(fresh, project.source, project.options.variables, reset=False).blueprint.header.spares
    family = family_of(project)
    known = sorted((each for each in runtime.all_known() if each.spare == family), key=lambda each: each.created)
    last_begun = max((each.created for each in known if each.status != "down"), default=0.0)
    # A failure is shown until a later refill has begun.
    known = [each for each in known if each.status != "down" or (each.message and each.updated > last_begun)]
    spares = [
        Spare(name=each.name, status=_status(runtime, each, project), message=each.message, updated=each.updated)
        for each in known
    ]
    return SparesReport(wanted=wanted, spares=spares)


def _status(runtime: Runtime, spare: EnvironmentRecord, project: Project) -> str:
    if spare.status == "failed" and spare.last_ready:  # it has died since, which says nothing against a refill
        return "stale"
    if spare.status in ("down", "failed"):
        return "failed"
    if spare.status != "ready":
        return "filling" if runtime.has_writer(spare) and spare.status != "deleting" else "stale"
    is_over = (spare.expires or 0) <= runtime.clouds.clock()
    return "stale" if is_over or not as_it_would_be(runtime.reading(dataclasses.replace(spare)), project) else "ready"
