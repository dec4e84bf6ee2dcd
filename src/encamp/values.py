"""The types of the file's values, and how people write them."""

from __future__ import annotations

import ipaddress
import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, WithJsonSchema

_NUMBER = r"(\d+(?:\.\d+)?)"
_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 604800),
}
_LONGEST_AMOUNT = 64  # characters
_REFERENCE = re.compile(r"(?<!\$)\$\{(?!\$\})[^}]*\}?")
_LONGEST_DURATION = 100 * 365 * 86400


class Settings(BaseModel):
    """The base of every model that is read from the file: unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)


def is_pending(value: object) -> bool:
    """Whether `value` is a reference to something that does not exist yet, and so cannot be checked."""
    return isinstance(value, str) and bool(_REFERENCE.search(value))


def parse_duration(written: object) -> float:
    """Seconds in `90m`, `4 h` or `1h30m`. A bare number is refused, because its unit would be a guess."""
    text = str(written).strip().lower()
    if text == "0":
        return 0.0
    parts = re.findall(rf"{_NUMBER}\s*([a-z]+)", text) if len(text) <= _LONGEST_AMOUNT else []
    if not (parts and re.fullmatch(rf"({_NUMBER}\s*[a-z]+\s*)+", text) and all(unit in _SECONDS for _, unit in parts)):
        raise ValueError(f"{written!r} is not a duration; write it with a unit, such as 45s, 90m, 4h or 2d")
    seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in parts)
    if seconds > _LONGEST_DURATION:
        raise ValueError(f"{written!r} is more than the limit of 100 years")
    return seconds


def parse_size(written: object) -> int:
    """Bytes in `10G`, `10GB` or `10 GiB`. All are powers of 1024, as clouds count them."""
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgtp])(?:i?b|i)?|b)", str(written).strip().lower())
    size = float(match[1]) * 1024 ** " kmgtp".index(match[2] or " ") if match else 0
    if not 1 <= size < 2**63:
        raise ValueError(f"{written!r} is not a size; write it with a unit, such as 512MiB or 10GiB")
    return int(size)


def as_text(value: object) -> str:
    """Text as it is, nothing for None, and any other data as JSON."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


def _read_text(value: object) -> object:
    if isinstance(value, str) and "\0" in value:
        raise ValueError("holds a NUL character; remove it")
    # The reader keeps a number or a boolean only when this gives back what was written.
    return json.dumps(value) if isinstance(value, bool | int | float) else value


def _one_line(text: str) -> str:
    if not text or re.search(r"[\x00-\x1f\x7f]", text):
        raise ValueError("must be one line of text, and not empty")
    return text


def check_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?", text):
        raise ValueError(
            f"{text!r} is not a usable name; use up to 63 letters, digits, '-', '_' and '.', "
            "with a letter or digit at each end"
        )
    return text


def _word(text: str) -> str:
    if not re.fullmatch(r"[\w:][\w.:@\\-]*", _REFERENCE.sub("x", text)):
        raise ValueError(f"{text!r} must be one word of letters, digits, '.', '-' and '_'")
    return text


def _cidr(text: str) -> str:
    try:
        return text if is_pending(text) else str(ipaddress.ip_network(text))
    except ValueError:
        raise ValueError(f"{text!r} is not a network; write its first address, such as 10.10.0.0/24") from None


def _ip_address(text: str) -> str:
    try:
        return text if is_pending(text) else str(ipaddress.ip_address(text))
    except ValueError:
        raise ValueError(f"{text!r} is not an IP address; write one such as 10.10.0.5") from None


def _positive(seconds: float) -> float:
    if seconds <= 0:
        raise ValueError("must be longer than 0s")
    return seconds


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {json.dumps(value)}")
    return value


def _with_unit(parse: Callable[[object], float]) -> BeforeValidator:
    def read(value: object, info: ValidationInfo) -> object:
        # Stored options hold plain seconds and bytes.
        return value if (info.context or {}).get("stored") else parse(value)

    return BeforeValidator(read)


def absolute(path: str, directory: str | Path) -> str:
    return os.path.normpath(Path(directory, os.path.expanduser(path)))  # noqa: PTH111 (Path's own can raise)


def _beside_the_file(path: str, info: ValidationInfo) -> str:
    return absolute(path, (info.context or {}).get("directory", Path.cwd()))


def as_list(value: object) -> Sequence[Any]:
    """Lets one item stand for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


_SCALAR = WithJsonSchema({"type": ["string", "number", "boolean"]})

Text = Annotated[str, BeforeValidator(_read_text), _SCALAR]
Line = Annotated[Text, AfterValidator(_one_line)]
Name = Annotated[Text, AfterValidator(check_name)]
Word = Annotated[Text, AfterValidator(_word)]
LocalPath = Annotated[Line, AfterValidator(_beside_the_file)]
Cidr = Annotated[Text, AfterValidator(_cidr)]
IpAddress = Annotated[Text, AfterValidator(_ip_address)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_not_boolean)]
Amount = Annotated[float, Field(gt=0), BeforeValidator(_not_boolean)]
PortNumber = Annotated[int, Field(ge=1, le=65535), BeforeValidator(_not_boolean)]
Wait = Annotated[float, _with_unit(parse_duration), _SCALAR]
Duration = Annotated[Wait, AfterValidator(_positive)]
Size = Annotated[int, _with_unit(parse_size), _SCALAR]
Lines = Annotated[tuple[Line, ...], BeforeValidator(as_list, json_schema_input_type=Line | list[Line])]
Names = Annotated[tuple[Name, ...], BeforeValidator(as_list, json_schema_input_type=Name | list[Name])]
Data = dict[str, Any]
