"""Resolves an image's name to its id, pulling it if it is absent."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from encamp.provider import Lookups, PermanentError, SettingError, TransientError, suggest
from encamp.providers.podman import identity, registries
from encamp.providers.podman.api import Api, segment

PULL_SECONDS = 1800.0

_PASSING = ("timeout", "timed out", "connection reset", "unexpected eof", "502 bad", "503 service", "toomanyrequests")
_NO_LOGIN = ("unauthorized", "authentication required", "denied", "invalid username")


async def resolve(api: Api, name: str, lookups: Lookups) -> Mapping[str, Any]:
    """The image's `id`, and what bears on its containers. A dry run learns nothing of an image that is not here."""
    image = await api.find(f"/libpod/images/{segment(name)}/json")
    if image:
        return _described(image)
    if name.startswith("localhost/") or (len(name) == 64 and name.isalnum()):
        raise await _no_image(api, name, "it is not here, and no registry can have it")
    try:
        if lookups.dry_run:
            await _ask_registry(api, name)
            return {"id": None}
        return _described(await api.get(f"/libpod/images/{await _pull(api, name, lookups)}/json"))
    except PermanentError as error:
        said = str(error).lower()
        if any(words in said for words in _PASSING):
            raise TransientError(f"cannot pull {name}: {error}") from None
        if "short-name" in said or "cannot prompt" in said:
            raise SettingError("image", f"{error}; write its registry too, as in docker.io/library/debian") from None
        if any(words in said for words in _NO_LOGIN):
            raise SettingError(
                "image", f"cannot get the image {name!r}: {error}. Check its name, or run `podman login`"
            ) from None
        raise await _no_image(api, name, str(error)) from None


def _described(image: Mapping[str, Any]) -> dict[str, Any]:
    config = image.get("Config") or {}
    return {
        "id": image["Id"],
        "entrypoint": config.get("Entrypoint"),
        "command": config.get("Cmd"),
        "volumes": sorted(config.get("Volumes") or ()),
        "identity": (config.get("Labels") or {}).get(identity.LABEL, "").split(),
    }


async def _ask_registry(api: Api, name: str) -> None:
    try:
        await api.get(f"/libpod/manifests/{segment(name)}/json")
    except PermanentError as error:
        # Podman has fetched the manifest, and minds only that it is not a list.
        is_there = any(words in str(error) for words in ("manifest list", "not a list", "single image"))
        # Older ones take no login with this call, so only the pull can tell.
        if not (is_there or (registries.headers(name) and any(words in str(error).lower() for words in _NO_LOGIN))):
            raise


async def _pull(api: Api, name: str, lookups: Lookups) -> str:
    image = None
    async for line in api.stream(
        "POST", "/libpod/images/pull", registries.headers(name), reference=name, policy="missing"
    ):
        if line.get("error"):
            raise PermanentError(line["error"])
        said = line.get("stream", "").strip()
        if said:
            lookups.progress(f"pulling {name}: {said}")
        image = line.get("id") or image
    if not image:
        raise PermanentError("the pull ended without an image")
    return str(image)


async def _no_image(api: Api, name: str, why: str) -> SettingError:
    local = [tag for image in await api.get("/libpod/images/json") or () for tag in image.get("RepoTags") or ()]
    fix = f"Of the images here, {suggest(name, local)}" if local else "Build or pull it, or correct the name"
    return SettingError("image", f"cannot get the image {name!r}: {why}. {fix}")
