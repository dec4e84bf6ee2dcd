"""From the flags of `podman run` and `podman network create` to Encamp's settings."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from encamp.compat.mrack import files
from encamp.text import label_value
from encamp.values import as_list, as_text

Warn = Callable[[str], None]

_SHORT = {"-v": "--volume", "-e": "--env", "-m": "--memory", "-p": "--publish"}
_LISTS = {
    "--cap-add": "capabilities",
    "--cap-drop": "drop_capabilities",
    "--device": "devices",
    "--tmpfs": "tmpfs",
    "--dns": "dns",
    "--add-host": "extra_hosts",
}
_WITHOUT_EFFECT = ("--log-level", "--rm", "--detach", "--tty", "--interactive", "-d", "-t", "-i")
_PACKAGED_PROFILE = "seccomp=/etc/mrack/seccomp.json"


def _flags(options: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for written, values in options.items():
        flag, _, attached = str(written).partition("=")
        for value in as_list(attached or values):
            yield _SHORT.get(flag, flag), as_text(value) if isinstance(value, bool | None) else str(value)


def machine(options: Mapping[str, Any], volumes: dict[str, Any], warn: Warn) -> dict[str, Any]:
    """A machine's settings for these flags. The named volumes that it mounts are added to `volumes`."""
    settings: dict[str, Any] = {"podman": {}}
    for flag, value in _flags(options):
        if flag == "--volume":
            _mount(value, settings, volumes)
        elif not (_for_podman(flag, value, settings["podman"], warn) or _portable(flag, value, settings)):
            warn(f"podman_options: {flag} has no counterpart in Encamp, so it is passed over")
    return settings


def _for_podman(flag: str, value: str, own: dict[str, Any], warn: Warn) -> bool:
    if flag in _LISTS:
        own.setdefault(_LISTS[flag], []).extend(value.split(",") if flag.startswith("--cap") else [value])
    elif flag == "--security-opt" and value == _PACKAGED_PROFILE and not files.located(value[8:]).exists():
        warn("mrack's own /etc/mrack/seccomp.json is not installed, so Podman's default profile applies")
    elif flag == "--security-opt":
        name, _, path = value.partition("=")
        is_file = name == "seccomp" and path != "unconfined"
        own.setdefault("security_options", []).append(f"seccomp={files.located(path)}" if is_file else value)
    elif flag == "--sysctl":
        name, _, setting = value.partition("=")
        own.setdefault("sysctls", {})[name] = setting
    elif flag == "--privileged":
        own["privileged"] = value != "false"
    elif flag == "--systemd":
        own["systemd"] = {"always": True, "false": False}.get(value, "auto")
    elif flag == "--shm-size":
        own["shm_size"] = _size(value)
    else:
        return flag in _WITHOUT_EFFECT
    return True


def _portable(flag: str, value: str, settings: dict[str, Any]) -> bool:
    if flag == "--env":
        name, equals, text = value.partition("=")
        if equals or name in os.environ:
            settings.setdefault("environment", {})[name] = text if equals else os.environ[name]
    elif flag == "--publish":
        # Podman's default is every address, and Encamp's is loopback.
        settings.setdefault("ports", []).append(["0.0.0.0::", "0.0.0.0:", ""][min(value.count(":"), 2)] + value)
    elif flag == "--memory":
        settings["memory"] = _size(value)
    elif flag == "--cpus":
        settings["cpus"] = value
    else:
        return False
    return True


def _mount(value: str, settings: dict[str, Any], volumes: dict[str, Any]) -> None:
    source, _, rest = value.partition(":")
    if not rest:
        settings.setdefault("volumes", []).append({"size": "1GiB", "mount": source})  # Podman enforces no size
    elif source.startswith(("/", ".", "~")):
        settings["podman"].setdefault("binds", []).append(f"{files.located(source)}:{rest}")
    else:
        volumes[label_value(source)] = {"provider": "podman", "external": "if-exists", "name": source, "retain": True}
        settings.setdefault("volumes", []).append({"volume": label_value(source), "mount": rest.partition(":")[0]})


def _size(text: str) -> str:
    return f"{text}B" if text.isdigit() else text


def network(arguments: Sequence[Any], warn: Warn) -> dict[str, Any]:
    settings: dict[str, Any] = {"provider": "podman"}
    words = [word for argument in arguments for word in str(argument).replace("=", " ", 1).split()]
    for flag, following in zip(words, [*words[1:], ""], strict=False):
        if flag in ("--ipv6", "--internal"):
            settings.setdefault("podman", {})[flag[2:]] = following != "false"
        elif flag == "--subnet" and "cidr" not in settings:
            settings["cidr"] = following
        elif flag.startswith("-"):
            warn(f"network_options: {flag} has no counterpart in Encamp, so it is passed over")
    return settings
