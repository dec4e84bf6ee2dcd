"""What a client sends to a server. These shapes are the REST API, and so are public."""

from __future__ import annotations

import math
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, model_validator

from encamp.service.wire import NAME, OWNER
from encamp.spec.tree import MAX_DEPTH


def _is_storable(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character; remove it")
    return text


Words = Annotated[str, Field(max_length=8192), AfterValidator(_is_storable)]
Seconds = Annotated[float, Field(gt=0, le=100 * 365 * 86400, description="In seconds.")]
Several = Annotated[list[Words], Field(max_length=10_000)]


def _check_plain(value: Any, depth: int) -> None:
    """JSON can spell what is neither text nor a number."""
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


class Up(Upload):
    """Makes the world match a file."""

    action: Literal["up"] = "up"
    keep_on_failure: bool = False
    undo_if_cancelled: bool = Field(False, description="Cancelling takes down an environment that was new.")
    tethered: bool = Field(False, description="It is new, and goes down unless its tether is renewed.")


class Down(Body):
    """Removes everything that the environment owns."""

    action: Literal["down"]
    purge: bool = False


class Scale(Body):
    """Resizes groups and clusters."""

    action: Literal["scale"]
    counts: dict[Words, Annotated[int, Field(ge=0, le=10_000)]] = Field(min_length=1)
    remove: Several = []


class Power(Body):
    """Powers machines off or on, all by default."""

    action: Literal["stop", "start"]
    patterns: Several = []


class Extend(Body):
    """Moves the end later."""

    action: Literal["extend"]
    by: Seconds


class Move(Body):
    """Moves a scheduled lease."""

    action: Literal["move"]
    start: Words


class Do(Body):
    """Runs one step of the environment's packages."""

    action: Literal["do"]
    step: Words
    package: Words | None = None
    hosts: Several = []
    vars: dict[Words, JsonValue] = {}


Change = Annotated[Up | Down | Scale | Power | Extend | Move | Do, Field(discriminator="action")]


class NewToken(Body):
    owner: Annotated[str, Field(pattern=OWNER)]
    admin: bool = False
    ttl: Seconds | None = None
    note: Words = ""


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
