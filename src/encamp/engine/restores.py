"""What other commands must know of a snapshot's restore that has not ended."""

from __future__ import annotations

from encamp.engine.context import Context
from encamp.records import Record

GIVEN_UP = "a restore was given up half done; `encamp up --replace NAME` makes a machine or volume anew"


def half_restored(context: Context) -> list[Record]:
    """All that a restore rolls back, until the last of it is back."""
    restore = context.environment.restore
    parts = context.environment.snapshots[restore["name"]]["parts"] if restore else []
    if restore and set(restore["restored"]).issuperset(parts):
        return []
    return [context.records[key] for part in parts for key in context.records[part].uses]


def give_up_restore(context: Context) -> None:
    """Gives up a restore that is under way.

    Its last call may have made something anew under a record's token, so that counts as an unanswered create.
    """
    for record in half_restored(context):
        record.creates = max(record.creates, 1) + 1
        record.settles = context.clock() + context.cloud(record.site).provider.grace
        context.journal.save(record)
    context.environment.restore = None
