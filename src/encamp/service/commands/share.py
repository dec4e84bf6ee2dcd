"""`encamp share`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from encamp.errors import InputError
from encamp.service.command import Command, Words
from encamp.service.report import Status
from encamp.text import listed, suggest

if TYPE_CHECKING:
    from encamp.service.executor import Change


@dataclass(frozen=True)
class Share(Command[Status]):
    """Lets a colleague see the environment and log in with a key of their own, or with `revoke` ends that."""

    colleague: Words
    revoke: bool = False

    action = "share"

    async def perform(self, change: Change) -> Status:
        await (self._revoke(change) if self.revoke else self._grant(change))
        return change.status()

    async def _grant(self, change: Change) -> None:
        from encamp.engine.ending import failure
        from encamp.service import sharing
        from encamp.ssh import keys
        from encamp.store import shares

        context, environment, colleague = change.context, change.environment, self.colleague
        self._check_colleague(change)
        if colleague not in environment.shares:
            private_key, public_key = keys.generate()
            environment.shares[colleague] = {"private_key": private_key, "public_key": public_key}
        shares.store(context.journal.store, environment)
        context.take_over()
        change.say("shared", f"with {colleague}")
        if closed := [each.key for each in sharing.machines_of(context) if not sharing.can_share(each)]:
            why = "only a machine that Encamp has made, and reaches by SSH, takes a key"
            change.say("warning", f"{colleague} cannot log in to {listed(closed)}: {why}", "warning")
        if causes := await sharing.bring_in_line(context) or await sharing.try_logins(context, colleague):
            left = f"{colleague} can see {environment.name}, but may not be able to log in there"
            raise failure(context, causes, left, f"share {colleague}")

    def _check_colleague(self, change: Change) -> None:
        from encamp.store.tokens import Tokens

        if not change.runtime.on_server:
            raise InputError("sharing takes a server, where each person has a token; see `encamp serve`")
        if self.colleague == change.environment.owner:
            raise InputError(f"{self.colleague} is the owner of {change.environment.name}; name a colleague")
        if not (self.colleague and Tokens(change.runtime.store.database).page(self.colleague, limit=1)):
            raise InputError(f"nobody on this server is called {self.colleague!r}; give the owner of their token")

    async def _revoke(self, change: Change) -> None:
        from encamp.engine.ending import failure
        from encamp.service import sharing
        from encamp.store import shares

        context, environment, colleague = change.context, change.environment, self.colleague
        if colleague not in environment.revoked and colleague not in environment.shares:  # so a slip is no success
            hint = suggest(colleague, environment.shares)
            raise InputError(f"{environment.name} is not shared with {colleague!r}; {hint}")
        environment.shares.pop(colleague, None)
        environment.revoked = sorted({*environment.revoked, colleague})
        shares.store(context.journal.store, environment)
        context.take_over()
        change.say("unshared", f"with {colleague}")
        if causes := await sharing.bring_in_line(context):
            left = f"{colleague} no longer sees {environment.name}, but may still be able to log in there"
            raise failure(context, causes, left, f"share --revoke {colleague}")
        if idle := [each.key for each in sharing.machines_of(context) if colleague in each.colleagues]:
            when = "which is stopped; `encamp start` takes it off"
            change.say("warning", f"the key of {colleague} is still on {listed(idle)}, {when}", "warning")
