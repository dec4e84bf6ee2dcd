"""What a server answers, errors included. These shapes are the REST API, and so are public."""

from __future__ import annotations

import dataclasses
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from encamp import errors
from encamp.errors import EncampError, InputError, NoCapacityError, Problem
from encamp.model import Event, Host
from encamp.service.report import Status
from encamp.spec.unpacking import TooLargeError

T = TypeVar("T")

PREFIX = "/api/v1"
PYTHON = "python"  # as the first word of a route's `bridge`: the one that the client runs on
NAME = r"^[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$"
OWNER = r"^[A-Za-z0-9_][A-Za-z0-9._@+-]{0,127}$"


class Model(BaseModel):
    """A reply. One from a newer server may have more fields."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Need(Model):
    """Files that the server will look for in the bundle."""

    kind: Literal["file", "playbook", "folder", "sources"]
    path: str
    globs: list[str] = []


class UnauthorizedError(EncampError):
    """There is no token, or it is not valid."""


class ForbiddenError(InputError):
    """The token does not allow this."""


class ConflictError(InputError):
    """An idempotency key was used for another request, or a name is taken."""


CODES: dict[str, tuple[type[EncampError], int]] = {
    "unauthorized": (UnauthorizedError, 401),
    "forbidden": (ForbiddenError, 403),
    "not_found": (errors.NotFoundError, 404),
    "conflict": (ConflictError, 409),
    "too_large": (TooLargeError, 413),
    "invalid": (InputError, 422),
    "over_limit": (errors.OverLimitError, 429),
    "no_capacity": (NoCapacityError, 409),
    "busy": (errors.BusyError, 409),
    "failed": (errors.OperationError, 424),
}
"""Each error's code, with its class and HTTP status. The first that fits is taken."""


class Error(Model):
    """What went wrong. `exit_code` is what the command line would exit with."""

    code: str
    message: str
    exit_code: int = 1
    problems: list[Problem] = []
    never: bool = Field(False, description="With `no_capacity` and `over_limit`: waiting cannot help.")
    advice: str = Field("", description="The message's last line, if that says what is left and what to run next.")
    request_id: str | None = None

    @classmethod
    def of(cls, error: EncampError) -> Error:
        if isinstance(error, errors.SettingError):
            error = InputError(str(error))
        return cls(
            code=next((code for code, (kind, _) in CODES.items() if isinstance(error, kind)), "failed"),
            message=str(error),
            exit_code=error.exit_code,
            problems=list(getattr(error, "problems", ())),
            never=getattr(error, "never", False),
            advice=error.advice,
        )

    def exception(self) -> EncampError:
        kind = CODES.get(self.code, CODES["failed"])[0]
        if issubclass(kind, InputError):
            return kind(self.problems or self.message)
        error = kind(self.message, never=self.never) if issubclass(kind, NoCapacityError) else kind(self.message)
        error.advice = self.advice
        return error


class Failure(Model):
    """The body of every reply with a status of 400 or more."""

    error: Error


class Page(Model, Generic[T]):
    items: list[T]
    next: str | None = Field(None, description="Pass it as `cursor` for the next page. Null on the last.")


OperationStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class Operation(Model):
    """A change to an environment. Those of one environment run one at a time, in order."""

    id: str
    owner: str
    environment: str
    action: str
    actor: str
    status: OperationStatus
    created: str
    started: str | None = None
    finished: str | None = None
    result: Status | None = Field(None, description="The environment as the operation left it.")
    report: dict[str, Any] | None = Field(None, description="What `do` ran, and its outputs.")
    error: Error | None = None


class NumberedEvent(Model):
    """Something that happened. `resource` is empty for the environment itself."""

    number: int
    time: float = Field(description="Epoch seconds.")
    resource: str
    status: str
    message: str
    level: str

    @classmethod
    def of(cls, number: int, event: Event) -> NumberedEvent:
        return cls(number=number, **dataclasses.asdict(event))

    def event(self) -> Event:
        return Event(self.time, self.resource, self.status, self.message, self.level)


class Progress(Model):
    """An operation, and what it has said since `after`."""

    operation: Operation
    events: list[NumberedEvent]
    more: bool = Field(description="There are more events than these, even if it has ended.")


class Origin(Model):
    """Where an environment came from, which is how a client finds it from its file."""

    id: str
    name: str
    status: str
    source: str
    named: bool
    updated: float
    spare: str = Field("", description="Set while it waits to be claimed, and the same for all spares of a file.")


class Logins(Model):
    """All it takes to use an environment's machines, secrets included."""

    status: Status
    hosts: list[Host] = Field(description="Paths in them start with `folder`, and `python` is the client's own.")
    folder: str = Field(description="Stands for a private folder of the client's.")
    keys: dict[str, str] = Field(description="The files to put in that folder, by name.")
    outputs: dict[str, Any]
    secrets: list[str]


class Certificate(Model):
    certificate: str


class TokenReport(Model):
    id: str
    owner: str
    admin: bool
    status: Literal["valid", "expired", "revoked"]
    created: str
    expires: str | None
    note: str
    token: str | None = Field(None, description="Only when it has just been made.")


class Resource(Model):
    """One resource, with the keys of those that it comes `after`."""

    key: str
    kind: str
    status: str
    provider: str | None
    id: str | None
    external: bool
    message: str
    after: list[str]


class Tether(Model):
    timeout: float = Field(description="Seconds within which to renew it again.")


class RunName(Model):
    name: str = Field(pattern=NAME)


class Me(Model):
    owner: str
    admin: bool
    providers: dict[str, str] = Field(description="Each one's type, by name.")
    allow: list[str]
    limits: dict[str, int | float | None]


class AuditEntry(Model):
    """`actor` did `action` to `subject`, which is `owner`'s."""

    number: int
    time: str
    actor: str
    token: str | None
    action: str
    owner: str
    subject: str
    outcome: str
    request_id: str | None
