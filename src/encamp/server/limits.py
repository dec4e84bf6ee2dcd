"""Holds an owner to the operator's limits."""

from __future__ import annotations

from encamp.errors import OverLimitError
from encamp.server.settings import Limits
from encamp.spec.manifest import Header
from encamp.store.tracking import Usage
from encamp.text import counted


class Quota:
    """One environment's share of its owner's limits. A limit that is lowered never stops a `start` or a `down`."""

    def __init__(self, usage: Usage, limits: Limits, owner: str, name: str, *, reserves: bool) -> None:
        self._usage, self._limits, self._owner, self._name = usage, limits, owner, name
        self._reserves = reserves

    def admit(self, header: Header, machines: int) -> None:
        """Refuses growth past a limit. It counts and reserves in one transaction, so two cannot both take the last."""
        limits, owner = self._limits, self._owner
        if limits.environments is None and limits.machines is None:
            return

        def check(held: int | None, others: int, theirs: int) -> None:
            if limits.environments is not None and held is None and others >= limits.environments:
                message = f"{owner} may have {counted(limits.environments, 'environment')}, and has {others}"
                raise OverLimitError(f"{message}; take one down first", never=not limits.environments)
            if limits.machines is not None and machines > (held or 0) and machines + theirs > limits.machines:
                message = f"{owner} may have {counted(limits.machines, 'machine')}, and this would make it"
                raise OverLimitError(f"{message} {machines + theirs}; ask for fewer", never=machines > limits.machines)

        if self._reserves:
            self._usage.reserve(owner, self._name, machines, check)
        else:
            self._usage.check(owner, self._name, check)
