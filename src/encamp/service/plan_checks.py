"""What `plan` checks beside the clouds: the playbooks that are due, and the bases of the images to build."""

from __future__ import annotations

from encamp.engine.context import Context, fill_known
from encamp.engine.plan import Plan, Verb
from encamp.errors import InputError
from encamp.spec.images import IMAGE
from encamp.spec.manifest import Manifest


async def check_playbooks(context: Context, plan: Plan, manifest: Manifest) -> list[str]:
    """Returns the warnings about them, or raises InputError."""
    due = [plan.graph[key] for key, decision in plan.decisions.items() if decision.verb == Verb.RUN]
    steps = [node for node in due if node.kind in ("playbook", "package")]
    if not steps:
        return []
    from encamp.playbooks import checking  # slow to import

    machines = [node for node in plan.graph.values() if node.profile]
    return await checking.check_playbooks(context, steps, machines, manifest.bundle)


async def check_images(context: Context, plan: Plan, manifest: Manifest) -> None:
    """Looks for the base of each image that is to be built."""
    for node in (each for each in plan.graph.values() if each.kind == IMAGE and each.site is None):
        from encamp.images.actor import ImageActor  # slow to import

        spec, pending = fill_known(node.spec, context.records, plan.unknown)
        actor = context.actor(context, context.new_record(node, spec))
        assert isinstance(actor, ImageActor)
        builder = None if pending else actor.builder(spec, manifest)
        try:
            if builder and plan.decisions[node.key].verb == Verb.RUN:
                await actor.bases(builder, dry_run=True)
        except InputError as error:
            raise InputError(node.origin.problem(str(error), "from")) from None
