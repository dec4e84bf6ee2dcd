"""What Blazar's requests hold, and how it writes times and refusals."""

from __future__ import annotations

from datetime import UTC, datetime
from ipaddress import IPv4Address
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, Field, StrictBool, ValidationError

from encamp.errors import EncampError, InputError
from encamp.pool.parsing import parse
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


def read(model: type[M], body: Any, *place: str) -> M:
    try:
        return model.model_validate(body)
    except ValidationError as error:
        faults = (
            ": ".join(
                filter(None, (".".join(map(str, (*place, *each["loc"]))), each["msg"].removeprefix("Value error, ")))
            )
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


class NewLease(BaseModel):
    name: Name
    start_date: str
    end_date: str
    before_end_date: str | None = None
    reservations: list[dict[str, Any]] = Field([], max_length=100)


class LeaseChange(BaseModel):
    name: Name | None = None
    start_date: str | None = None
    end_date: str | None = None
    before_end_date: str | None = None
    reservations: list[dict[str, Any]] = []

    @property
    def is_more_than_a_name(self) -> bool:
        return bool(self.start_date or self.end_date or self.before_end_date or self.reservations)


class NewAddress(BaseModel):
    floating_network_id: Name
    floating_ip_address: IPv4Address


class Visibility(BaseModel):
    private: StrictBool


def extras(body: dict[str, Any]) -> dict[str, str]:
    """A host's properties as text. Null takes one away."""
    for name, value in body.items():
        if isinstance(value, dict | list):
            raise InputError(f"{name!r:.80} must be one value, such as a string")
    return {name: as_text(value) for name, value in body.items()}
