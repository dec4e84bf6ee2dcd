"""What a client sends to a server. These shapes are the REST API, and so are public."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, JsonValue, create_model, model_validator

from encamp.service.command import Command, ProjectCommand, Seconds, Several, Words
from encamp.service.commands import all_commands
from encamp.service.commands.up import Up
from encamp.service.options import Project
from encamp.service.wire import NAME, OWNER
from encamp.spec.tree import MAX_DEPTH


def _check_plain(value: Any, depth: int) -> None:
    """Refuses what JSON can spell and we cannot store: lone surrogates, infinite numbers and deep nesting."""
    if isinstance(value, dict | list):
        if not depth:
            raise ValueError("is nested deeper than the limit of 64 levels")
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            _check_plain(item, depth - 1)
    elif isinstance(value, str) and not value.isascii() and re.search("[\ud800-\udfff]", value):
        raise ValueError("holds something that is not UTF-8 text; convert it, or encode it with base64")
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError("holds a number that is not finite")


class Body(BaseModel):
    """A request. Unknown fields are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _is_plain(cls, data: Any) -> Any:
        _check_plain(data, MAX_DEPTH)
        return data


class Upload(Body):
    """An environment's file, and all that it names."""

    file: str = Field(description="The text of encamp.yaml.", examples=["machines: {box: {provider: lab}}"])
    bundle: str = Field("", description="The files that it names: a .tar.gz of paths from its folder, in base64.")
    env: dict[Words, str] = Field({}, description="Values for ${env.X} and ${secret.X}. The server lends none.")
    vars: dict[Words, JsonValue] = Field({}, description="As --var.")
    ttl: Seconds | None = None
    replace: Several = []
    reset: bool = False
    file_name: Words = Field("encamp.yaml", description="What messages call the file.")
    source: Words = Field("", description="The file's path on the client, which finds the environment by it.")
    named: bool = Field(True, description="False if the name came from the file or its folder.")
    time_zone: Words | None = Field(None, description="For a lease's start that has none. Default: the server's.")


COMMANDS = all_commands()


def _declaring(command: type) -> type:
    """Returns the dataclass that declares a command's fields. Commands that share one share a body."""
    return next(each for each in command.__mro__ if "__dataclass_fields__" in vars(each))


def fields_of(command: type, fields: Iterable[dataclasses.Field[Any]]) -> dict[str, Any]:
    """Returns the type and the default of each field, as pydantic takes them. `...` means that it is required."""
    types = get_type_hints(command, include_extras=True)
    found = {}
    for each in fields:
        default = each.default if each.default_factory is dataclasses.MISSING else each.default_factory()
        found[each.name] = (types[each.name], ... if default is dataclasses.MISSING else default)
    return found


@functools.cache
def _body_for(command: type) -> type[Body]:
    """Makes the body of a command's request from its fields. A project arrives as the fields of an `Upload`."""
    actions = tuple(action for action, each in COMMANDS.items() if _declaring(each) is command)
    fields: dict[str, Any] = {"action": (Literal[actions], Up.action if command is Up else ...)}
    fields |= fields_of(command, [each for each in dataclasses.fields(command) if each.name != "project"])
    base = Upload if issubclass(command, ProjectCommand) else Body
    return create_model(command.__name__, __base__=base, __doc__=command.__doc__, **fields)


BODIES = {action: _body_for(_declaring(command)) for action, command in COMMANDS.items()}

if TYPE_CHECKING:  # which cannot follow types that are made here
    AnyCommand = Body
    UpCommand = Upload
else:
    AnyCommand = Annotated[functools.reduce(operator.or_, BODIES.values()), Field(discriminator="action")]
    UpCommand = BODIES[Up.action]


def command_class(body: Body) -> type[Command[Any]]:
    return COMMANDS[dict(body)["action"]]


def forms_of(body: Body) -> Iterator[bytes]:
    """Yields a body as it is stored, and then as each earlier release may have, which lacked its last fields."""
    lacking: set[str] = set()
    for name, field in reversed(type(body).model_fields.items()):
        yield body.model_dump_json(exclude=lacking).encode()
        if getattr(body, name) != field.default:
            return
        lacking.add(name)


def is_tethered(body: Body) -> bool:
    return bool(dict(body).get("tethered"))


def command_of(body: Body, project: Project | None = None) -> Command[Any]:
    """Returns the command that a request's body stands for."""
    command, values = command_class(body), {**dict(body), "project": project}
    return command(**{each.name: values[each.name] for each in dataclasses.fields(command)})


class NewToken(Body):
    owner: Annotated[str, Field(pattern=OWNER)]
    admin: bool = False
    ttl: Seconds | None = None
    note: Words = ""


class NewRun(Body):
    name: str = Field(pattern=NAME, description="A fresh one: the file's name, a hyphen, and a random word.")
    source: Words = Field(description="The file's path on the client.")


class Signing(Body):
    request: str = Field(max_length=2**16, description="A certificate request, as PEM.")
    cluster: Words | None = None
    ttl: Seconds | None = None


class Collecting(Body):
    provider: Words | None = None
    grace: float = Field(3600, ge=0, description="Seconds past its end that another state's environment is left.")
    remove: bool = False


class Erasing(Body):
    id: str = Field(pattern=NAME)
    provider: Words
    purge: bool = False
