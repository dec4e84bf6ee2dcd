"""The user's logins to registries. Podman's service knows only those in its own default files."""

from __future__ import annotations

import base64
import json
import os
from contextlib import suppress
from pathlib import Path

from encamp.provider import PermanentError


def headers(image: str) -> dict[str, str]:
    """The login for an image's registry, as Podman's own client sends it. None if the user's files have none."""
    first, slash, _ = image.partition("/")
    has_registry = slash and (first == "localhost" or set(first) & set(".:"))
    name = (image if has_registry else f"docker.io/{image}").partition("@")[0]
    repository = name.rpartition("/")[0] + "/" + name.rpartition("/")[2].partition(":")[0]
    for file in _files():
        logins = {scope: login for scope, login in _read(file).items() if f"{repository}/".startswith(f"{scope}/")}
        if logins:
            by_registry = {repository.partition("/")[0]: logins[max(logins, key=len)]}
            return {"X-Registry-Auth": base64.urlsafe_b64encode(json.dumps(by_registry).encode()).decode()}
    return {}


def _files() -> list[Path]:
    if os.environ.get("REGISTRY_AUTH_FILE"):
        return [Path(os.environ["REGISTRY_AUTH_FILE"])]
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    return [
        Path(runtime, "containers/auth.json") if runtime else Path(f"/run/containers/{os.getuid()}/auth.json"),
        Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "containers/auth.json"),
        Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json"),
    ]


def _read(file: Path) -> dict[str, dict[str, str]]:
    """Reads the logins, by registry or repository. What a credential helper keeps is left to the service."""
    logins = {}
    try:
        with suppress(OSError):
            for scope, entry in (json.loads(file.read_bytes()).get("auths") or {}).items():
                if entry.get("auth"):
                    user, _, password = base64.b64decode(entry["auth"]).decode().partition(":")
                    login = {"username": user, "password": password, "identitytoken": entry.get("identitytoken", "")}
                    logins[_plain(scope)] = login
    except (ValueError, AttributeError, TypeError):
        raise PermanentError(f"{file} is not a file of registry logins; remove it, and run `podman login`") from None
    return logins


def _plain(scope: str) -> str:
    if "://" in scope:  # Docker writes a URL
        scope = scope.partition("://")[2].partition("/")[0]
    return "docker.io" if scope in ("index.docker.io", "registry-1.docker.io") else scope
