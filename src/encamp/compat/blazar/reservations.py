"""The four types of reservation: what each holds, and what it asks of the pool."""

from __future__ import annotations

import json
from collections.abc import Mapping
from ipaddress import IPv4Address
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from encamp.compat.blazar import protocol
from encamp.compat.blazar.protocol import HOSTS, Count, Name, RefusalError, Requirement
from encamp.errors import InputError
from encamp.pool.model import APART, TOGETHER, WHOLE_HOSTS, Ask, Shape
from encamp.pool.parsing import parse
from encamp.pool.requirements import ANY_HOST

_Amount = Annotated[int, Field(ge=1, le=10_000)]
_Affinity = Annotated[bool | None, BeforeValidator(lambda value: None if value in ("None", "none") else value)]
_AFFINITIES = {True: TOGETHER, False: APART, None: None}
_REQUIRED = "_required"  # ends the key of a reservation's second ask, which is for the addresses that it names


class Reservation(BaseModel):
    """One reservation of a lease. As in Blazar, unknown fields are passed over."""

    model_config = ConfigDict(frozen=True)

    resource_type: str = HOSTS

    def asks(self, key: str, provider: str | None) -> list[Ask]:
        """Returns what it asks of the pool. `provider` is the cloud on which its owner has a project, if any."""
        raise NotImplementedError

    def shown(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def changed(self, change: Mapping[str, Any], *, is_running: bool) -> Reservation:
        return protocol.read(type(self), {**self.model_dump(mode="json"), **change})


class Hosts(Reservation):
    min: Count
    max: Count
    hypervisor_properties: Requirement = ""
    resource_properties: Requirement = ""
    before_end: Literal["default", ""] = "default"

    @field_validator("before_end", mode="before")
    @classmethod
    def _takes_no_snapshot(cls, value: Any) -> Any:
        if value == "snapshot":
            raise ValueError("'snapshot' is not supported; leave it out")
        return value

    @model_validator(mode="after")
    def _is_sound(self) -> Hosts:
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

    def asks(self, key: str, provider: str | None) -> list[Ask]:
        return [Ask(key, self.min, self.max, self.where, provider)]


class Counted(Reservation):
    amount: _Amount
    affinity: _Affinity = None

    def changed(self, change: Mapping[str, Any], *, is_running: bool) -> Reservation:
        changed = super().changed(change, is_running=is_running)
        if is_running and changed.model_copy(update={"amount": self.amount}) != self:
            raise RefusalError(409, "An active reservation only accepts to update amount.")
        return changed


class Instances(Counted):
    vcpus: Annotated[int, Field(ge=1, lt=2**31)]
    memory_mb: Annotated[int, Field(ge=1, lt=2**31)]
    disk_gb: Annotated[int, Field(ge=0, lt=2**31)]
    resource_properties: Requirement = ""

    def asks(self, key: str, provider: str | None) -> list[Ask]:
        shape, among = (
            Shape(self.vcpus, self.memory_mb, self.disk_gb),
            (self.resource_properties, provider or WHOLE_HOSTS),
        )
        return [Ask(key, self.amount, self.amount, *among, str(shape), shape, _AFFINITIES[self.affinity])]


class OfFlavor(Counted):
    flavor_id: Annotated[Name, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
    source: dict[str, Any] = {}  # the flavor as Nova describes it

    def asks(self, key: str, provider: str | None) -> list[Ask]:
        return [Ask(key, self.amount, self.amount, "", provider, self.source["id"], None, _AFFINITIES[self.affinity])]

    def shown(self) -> dict[str, Any]:
        sizes = {"vcpus": self.source["vcpus"], "memory_mb": self.source["ram"], "disk_gb": self.source["disk"]}
        return {**self.model_dump(exclude={"source"}), **sizes, "resource_properties": json.dumps(self.source)}

    def changed(self, change: Mapping[str, Any], *, is_running: bool) -> Reservation:
        for name in sorted(change.keys() & {"vcpus", "memory_mb", "disk_gb", "resource_properties", "flavor_id"}):
            raise RefusalError(409, f"Can't update {name} in a reservation by flavor; only amount and affinity")
        return super().changed({**change, "source": self.source}, is_running=is_running)


class Addresses(Reservation):
    network_id: Name
    amount: _Amount
    required_floatingips: list[IPv4Address] = Field([], max_length=200)
    named: list[IPv4Address] = []  # those that were required. A running lease keeps them, even once they are not

    @model_validator(mode="after")
    def _is_sound(self) -> Addresses:
        if len(set(self.required_floatingips)) > self.amount:
            raise ValueError("there are more required_floatingips than amount; raise it")
        return self

    def asks(self, key: str, provider: str | None) -> list[Ask]:
        named = sorted(map(str, {*self.required_floatingips, *self.named}))[: self.amount]
        wanted = [
            (key, self.amount - len(named), ""),
            (key + _REQUIRED, len(named), json.dumps(["in", "$name", *named])),
        ]
        return [
            Ask(name, count, count, where, provider or WHOLE_HOSTS, network=self.network_id)
            for name, count, where in wanted
            if count
        ]

    def shown(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"named"})

    def changed(self, change: Mapping[str, Any], *, is_running: bool) -> Reservation:
        named = [*self.required_floatingips, *self.named] if is_running else []
        changed = super().changed({**change, "named": list(set(named))}, is_running=is_running)
        assert isinstance(changed, Addresses)
        if changed.network_id != self.network_id:
            raise InputError("Updating network_id is not supported")
        if changed.required_floatingips not in ([], self.required_floatingips):
            raise InputError("Updating required_floatingips is not supported except with an empty list")
        return changed


_TYPES: dict[str, type[Reservation]] = {
    HOSTS: Hosts,
    "virtual:instance": Instances,
    "flavor:instance": OfFlavor,
    "virtual:floatingip": Addresses,
}


def read(body: Mapping[str, Any], place: str) -> Reservation:
    """One from a request, in which it is at `place`."""
    wanted = body.get("resource_type")
    if not isinstance(wanted, str) or wanted not in _TYPES:
        raise InputError(f"{place}: the resource type {wanted!r:.80} is not supported; use one of {', '.join(_TYPES)}")
    return protocol.read(_TYPES[wanted], {**body, "source": {}, "named": []}, place)


def restored(stored: Mapping[str, Any]) -> Reservation:
    return _TYPES[stored.get("resource_type", HOSTS)].model_validate(stored)


def id_in(key: str) -> str:
    """The id of the reservation that has made an ask."""
    return key.removeprefix("bookings.").removesuffix(_REQUIRED)
