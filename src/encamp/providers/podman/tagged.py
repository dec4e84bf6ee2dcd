"""The images that Encamp makes, for any purpose.

A container inherits its image's labels, so ours stand under another prefix there. An image that somebody commits from
such a container inherits them in turn, so only the name shows that one is ours.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from encamp.provider import Kind, Label, Observed, PermanentError, Phase, Query, Request
from encamp.providers.podman.api import Api, segment

if TYPE_CHECKING:
    from encamp.providers.podman import PodmanProvider  # noqa: F401 (named as text below)

IMAGE, SNAPSHOT, HELPER = "image", "snapshot", "helper"
SLOW_SECONDS = 3600.0  # for a call that copies a whole disk
_REMOVED, _MISSING, _IN_USE = 0, 1, 2  # as `podman rmi` exits


class InUseError(PermanentError):
    """A container was made from the image."""


def name_of(purpose: str, token: str) -> str:
    return f"localhost/encamp-{purpose}:{token}"


def labels_for(purpose: str, labels: Mapping[str, str]) -> dict[str, str]:
    return {name.replace("encamp.", f"encamp.{purpose}.", 1): value for name, value in labels.items()}


def as_changes(labels: Mapping[str, str]) -> list[str]:
    return [f"LABEL {name}={value}" for name, value in labels.items()]


def _observed(purpose: str, image: Mapping[str, Any]) -> Observed:
    prefix, written = f"encamp.{purpose}.", image.get("Labels") or {}
    labels = {name.replace(prefix, "encamp.", 1): value for name, value in written.items() if name.startswith(prefix)}
    return Observed(image["Id"], Phase.READY, labels, {})


async def listed(api: Api, purpose: str, labels: Mapping[str, str]) -> list[tuple[Observed, Mapping[str, Any]]]:
    """Lists the images that have their name, and those that have lost it and now serve no container."""
    wanted = [f"{name}={value}" for name, value in labels_for(purpose, labels).items()] or [f"encamp.{purpose}.id"]
    ours = []
    for image in await api.get("/libpod/images/json", all="true", filters=json.dumps({"label": wanted})) or ():
        found = _observed(purpose, image)
        names = image.get("Names") or ([] if image["Containers"] else image.get("History") or [])
        if name_of(purpose, found.labels.get(Label.TOKEN, "")) in names:
            ours.append((found, image))
    return ours


async def commit(api: Api, container: str, purpose: str, token: str, labels: Mapping[str, str]) -> str:
    repository, _, tag = name_of(purpose, token).partition(":")
    options = {"container": container, "repo": repository, "tag": tag, "pause": "false"}
    return str((await api.call("POST", "/libpod/commit", changes=as_changes(labels), **options))["Id"])


async def remove(api: Api, image: str, *, with_containers: bool = False) -> None:
    """Removes an image. Its parent stays, even with no name: that may be the user's."""
    force = str(with_containers).lower()
    report = await api.call("DELETE", "/libpod/images/remove", images=image, noprune="true", force=force)
    if report["ExitCode"] == _IN_USE:
        raise InUseError(f"a container uses the image; `podman ps --all --filter ancestor={image[:12]}` shows which")
    if report["ExitCode"] not in (_REMOVED, _MISSING):
        raise PermanentError("; ".join(report["Errors"]))


async def names_now(api: Api, image: str) -> list[str] | None:
    found = await api.find(f"/libpod/images/{segment(image)}/json")
    return found and (found.get("RepoTags") or [])


class TaggedImage(Kind["PodmanProvider"]):
    purpose: ClassVar[str]
    holds_data = False
    deletes_at_once = True
    create_timeout = SLOW_SECONDS

    async def observe(self, query: Query) -> Iterable[Observed]:
        return [found for found, _ in await listed(self.provider.api, self.purpose, query.labels)]

    async def observe_by_id(self, request: Request) -> Observed | None:
        image = await self.provider.api.find(f"/libpod/images/{request.id}/json")
        is_named = image and name_of(self.purpose, request.token) in (image.get("RepoTags") or ())
        return _observed(self.purpose, image) if is_named else None

    async def delete(self, observed: Observed) -> None:
        """Removes the image. If somebody has given it a name of their own, it stays under that."""
        name = name_of(self.purpose, observed.labels[Label.TOKEN])
        names = await names_now(self.provider.api, observed.id)
        if names == [] or name in (names or ()):
            await remove(self.provider.api, observed.id if names in ([], [name]) else name)
