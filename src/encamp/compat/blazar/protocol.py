"""What Blazar's requests hold, and how it writes times and refusals."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, ValidationError, model_validator

from encamp.errors import EncampError, InputError
from encamp.pool.parsing import parse
from encamp.pool.requirements import ANY_HOST
from encamp.values import as_text

HOSTS = "physical:host"

M = TypeVar("M", bound=BaseModel)


class RefusalError(EncampError):
    """A refusal for which Blazar has an HTTP status of its own."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def read_date(text: str, now: int) -> int:
    if text == "now":
        return now - now % 60
    try:
        moment = datetime.strptime(text, "%Y-%m-%d %H:%M").replace(tzinfo=UTC)
    except ValueError:
        raise InputError(f"{text[:40]!r} is an invalid date. Required format: 2030-01-02 11:00, in UTC") from None
    if not 1971 <= moment.year <= 2200:
        raise InputError(f"{text!r} is an invalid date: the year is not from 1971 to 2200")
    return int(moment.timestamp())


def date(epoch: int) -> str:
    """A time as Blazar writes it. Its client cannot read one without the fraction."""
    return datetime.fromtimestamp(epoch, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f")


def stamps(created: int | None, updated: int | None) -> dict[str, str | None]:
    return {
        name: datetime.fromtimestamp(epoch, UTC).strftime("%Y-%m-%d %H:%M:%S") if epoch else None
        for name, epoch in (("created_at", created), ("updated_at", updated))
    }


def read(model: type[M], body: Any) -> M:
    try:
        return model.model_validate(body)
    except ValidationError as error:
        faults = (
            ": ".join(filter(None, (".".join(map(str, each["loc"])), each["msg"].removeprefix("Value error, "))))
            for each in error.errors()[:10]
        )
        raise InputError("; ".join(faults)) from None


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must be one line of text")
    return text


def _requirement(text: str) -> str:
    if not " ".join(text.split()).isprintable():
        raise ValueError("holds a control character; remove it")
    parse(text)
    return text


Name = Annotated[str, Field(min_length=1, max_length=80), AfterValidator(_printable)]
Requirement = Annotated[str, AfterValidator(_requirement)]
Count = Annotated[int, Field(ge=1, le=2**31)]


class Reservation(BaseModel):
    """A lease's request for hosts. Like Blazar, it passes over fields that it does not know."""

    model_config = ConfigDict(frozen=True)

    min: Count
    max: Count
    hypervisor_properties: Requirement = ""
    resource_properties: Requirement = ""
    before_end: Literal["default", ""] = "default"

    @model_validator(mode="before")
    @classmethod
    def _is_for_hosts(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("resource_type") != HOSTS:
            raise ValueError(f"the resource type {value.get('resource_type')!r:.80} is not supported; only {HOSTS} is")
        if isinstance(value, dict) and value.get("before_end") == "snapshot":
            raise ValueError("before_end 'snapshot' is not supported; leave it out")
        return value

    @model_validator(mode="after")
    def _is_sound(self) -> Reservation:
        if self.max < self.min:
            raise ValueError("max is less than min; swap them")
        parse(self.where)
        return self

    @property
    def where(self) -> str:
        """One requirement for both fields."""
        parts = [text for text in (self.hypervisor_properties, self.resource_properties) if parse(text) != ANY_HOST]
        are_json = {text.lstrip().startswith("[") for text in parts}
        if len(are_json) > 1:
            raise ValueError("write both kinds of properties as JSON, or both as text")
        if len(parts) < 2:
            return "".join(parts)
        return f'["and", {parts[0]}, {parts[1]}]' if True in are_json else f"({parts[0]}) and ({parts[1]})"


class NewLease(BaseModel):
    name: Name
    start_date: str
    end_date: str
    before_end_date: str | None = None
    reservations: list[Reservation] = Field([], max_length=100)


class LeaseChange(BaseModel):
    name: Name | None = None
    start_date: str | None = None
    end_date: str | None = None
    before_end_date: str | None = None
    reservations: list[dict[str, Any]] = []


class Visibility(BaseModel):
    private: StrictBool


def extras(body: dict[str, Any]) -> dict[str, str]:
    """A host's properties as text. Null takes one away."""
    for name, value in body.items():
        if isinstance(value, dict | list):
            raise InputError(f"{name!r:.80} must be one value, such as a string")
    return {name: as_text(value) for name, value in body.items()}
