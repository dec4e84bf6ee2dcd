"""How one command wants its steps run."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Steering:
    """Which actions a command skips or asks for.

    By default, each action is performed if it is due, as the file has it.
    """

    skipped: frozenset[str] = frozenset()  # the keys of actions that are left as they are, due or not
    asked_for: frozenset[str] = frozenset()  # and of those that are performed even if they are done
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)  # those take turns, so that their output can be read
    flags: tuple[str, ...] = ()  # for ansible-playbook
    hosts: frozenset[str] | None = None  # those asked for run on none but these machines
    is_limited: bool = False  # by tags, hosts or check mode, so that the run does not count as done
    idempotent: bool = False  # a playbook runs twice, and must change nothing the second time
