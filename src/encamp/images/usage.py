"""Who uses an image, and so how long it stays. `context` is that of the environment that holds it."""

from __future__ import annotations

from encamp.engine.context import Context
from encamp.engine.expiry import publish_expiry
from encamp.errors import InputError
from encamp.records import EnvironmentRecord, Record
from encamp.text import listed


def users_of(context: Context) -> list[str]:
    """The names of the environments that name it in their file, or have a machine that was made from it."""
    store, holder = context.journal.store, context.environment
    image = holder.image and holder.image["id"]
    others = [each for each in store.environments(owner=holder.owner) if each.id != holder.id] if image else []

    def uses_it(record: Record) -> bool:
        is_about_to = record.site is None and record.resolved.get("holder") == holder.name
        return is_about_to or image in (record.spec.get("image"), record.values["id"])

    return [each.name for each in others if each.status != "down" if any(map(uses_it, store.records(each.id).values()))]


def refuse_if_used(context: Context) -> None:
    users = users_of(context)
    if users:
        raise InputError(f"{listed(users)} uses this image; take that down first. Nothing was changed")


def has_aged(holder: EnvironmentRecord, now: float) -> bool:
    """Whether its end is worth moving. That takes calls to the cloud, so not every use does it."""
    return holder.image is not None and (holder.expires or 0) < now + 0.99 * holder.image["keep"]


async def keep_longer(context: Context) -> None:
    holder = context.environment
    assert holder.image, "it holds one"
    holder.expires = context.clock() + holder.image["keep"]
    context.journal.save_environment()
    await publish_expiry(context)
