"""What a container takes from the computer that it runs on: folders, memory-backed mounts and confinement."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, TypeAdapter, ValidationInfo

from encamp.provider import Line, LocalPath, as_list

_LISTS = {"label": "selinux_opts", "mask": "mask", "unmask": "unmask"}
_TEXTS = {"seccomp": "seccomp_profile_path", "apparmor": "apparmor_profile"}
_NO_NEW_PRIVILEGES = "no-new-privileges"


def _beside_the_file(path: str, info: ValidationInfo) -> str:
    return TypeAdapter(LocalPath).validate_python(path, context=info.context)


def _bind(text: str, info: ValidationInfo) -> str:
    source, _, rest = text.partition(":")
    if not (source and rest.startswith("/")):
        raise ValueError(f"{text!r} is not SOURCE:/TARGET or SOURCE:/TARGET:OPTIONS")
    return f"{_beside_the_file(source, info)}:{rest}"


def _tmpfs(text: str) -> str:
    if not text.startswith("/"):
        raise ValueError(f"{text!r} is not an absolute path, such as /run or /run:size=64m")
    return text


def _security_option(text: str, info: ValidationInfo) -> str:
    name, _, value = text.partition("=")
    if text != _NO_NEW_PRIVILEGES and not (value and name in {*_LISTS, *_TEXTS}):
        raise ValueError(f"{text!r} is neither {_NO_NEW_PRIVILEGES} nor one of {'=, '.join([*_TEXTS, *_LISTS])}=")
    return f"seccomp={_beside_the_file(value, info)}" if name == "seccomp" and value != "unconfined" else text


Binds = Annotated[tuple[Annotated[Line, AfterValidator(_bind)], ...], BeforeValidator(as_list)]
Tmpfs = Annotated[tuple[Annotated[Line, AfterValidator(_tmpfs)], ...], BeforeValidator(as_list)]
SecurityOptions = Annotated[tuple[Annotated[Line, AfterValidator(_security_option)], ...], BeforeValidator(as_list)]


def body(options: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a create request that these options make."""
    mounts = [_mount("tmpfs", f"tmpfs:{text}") for text in options.get("tmpfs", ())]
    mounts += [_mount("bind", text) for text in options.get("binds", ())]
    part: dict[str, Any] = {"mounts": mounts, "shm_size": options.get("shm_size")}
    for option in options.get("security_options", ()):
        name, _, value = option.partition("=")
        if name in _LISTS:
            part.setdefault(_LISTS[name], []).extend([value] if name == "label" else value.split(":"))
        elif name in _TEXTS:
            part[_TEXTS[name]] = value
        else:
            part["no_new_privileges"] = True
    return {**part, "dns_server": options.get("dns", ()), "hostadd": options.get("extra_hosts", ())}


def _mount(kind: str, text: str) -> dict[str, Any]:
    source, target, *rest = text.split(":", 2)
    return {"type": kind, "source": source, "destination": target, "options": rest[0].split(",") if rest else []}
