"""What a command is: one change to one environment, as a value.

A client imports the commands only to send them, so a command's file imports the engine and the store inside its
methods, if at all.
"""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Flag, auto
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Self, TypeVar

from pydantic import AfterValidator, Field

from encamp.engine.guard import Consent
from encamp.service.options import Project
from encamp.service.report import Status

if TYPE_CHECKING:
    from encamp.service.executor import Before, Change

R = TypeVar("R", Status, dict[str, Any])
"""A command's result: the environment's status, or a report in plain JSON."""


def _is_storable(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character; remove it")
    return text


# Types for fields. A server holds requests to their limits.
Words = Annotated[str, Field(max_length=8192), AfterValidator(_is_storable)]
Several = Annotated[list[Words], Field(max_length=10_000)]
Verbosity = Annotated[int, Field(ge=0, le=6, description="How many times -v is given.")]
Seconds = Annotated[float, Field(gt=0, le=100 * 365 * 86400, description="In seconds.")]


class Stage(Flag):
    """Where an environment is in its life."""

    ABSENT = auto()  # nothing is stored under its name
    SCHEDULED = auto()  # its lease has not started
    STARTED = auto()  # it has machines, or is getting them, in whatever condition
    OVERDUE = auto()  # its lease has ended, and it has not been taken down yet
    DOWN = auto()  # only its events and its retained volumes are left

    LIVE = SCHEDULED | STARTED
    ANY = ABSENT | LIVE | OVERDUE | DOWN


@dataclass(frozen=True)
class Command(ABC, Generic[R]):
    """A subclass's fields are its arguments, its JSON, its route's body and its form in a server's queue.

    Its docstring is the description in the REST specification.
    """

    action: ClassVar[str]
    """Its name in JSON, in the audit trail, and to whoever waits for its lock."""

    touches: ClassVar[Stage] = Stage.LIVE
    """The environments that it may change. The executor refuses any other."""

    stops_at_expiry: ClassVar[bool] = True
    """A server interrupts it when the environment's end comes first."""

    waits_for_snapshots: ClassVar[bool] = True
    """A snapshot's save or restore that was cut short is finished first."""

    @property
    def destroys(self) -> Consent:
        """What its user agrees to lose by giving it. The engine's guard refuses anything more (rule 14)."""
        return Consent()

    @abstractmethod
    async def perform(self, change: Change) -> R:
        """Does the work, as the environment's one writer. It must be safe to kill, and to run again."""

    def undo(self, before: Before) -> Command[Status] | None:
        """Returns what to run if its caller cancels it."""
        return None

    def in_zone(self, zone: str) -> Self:
        """Returns it for a server, with the caller's time zone on any time that names none."""
        return self

    def to_json(self) -> dict[str, Any]:
        """Returns the body of its request. A project is left out, because the client uploads that."""
        body = {"action": self.action}
        for each in dataclasses.fields(self):
            if each.name != "project" and getattr(self, each.name) != each.default:  # an older server may lack it
                body[each.name] = getattr(self, each.name)
        return body


@dataclass(frozen=True)
class ProjectCommand(Command[R]):
    """A command that reads the user's file, and not the stored copy."""

    project: Project
