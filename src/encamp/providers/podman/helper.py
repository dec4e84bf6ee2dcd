"""Runs a script with the programs of Podman's own host, so that a machine's image needs none.

It takes only the API: the script runs in a short-lived container, whose image is a few links into the host's /usr.
"""

from __future__ import annotations

import tarfile
from collections.abc import Sequence
from typing import Any

from encamp.provider import NoCapacityError, Observed, PermanentError, Request
from encamp.providers.podman import logs, tagged
from encamp.providers.podman.api import Api, archive_of

_HOSTS_PROGRAMS = {"type": "bind", "source": "/usr", "destination": "/usr", "options": ["rbind", "ro", "nosuid"]}


class Helper(tagged.TaggedImage):
    """What a killed command has left of one. It has no record, and is found by its labels."""

    purpose = tagged.HELPER

    async def create(self, request: Request) -> Observed:
        raise NotImplementedError

    async def delete(self, observed: Observed) -> None:
        await tagged.remove(self.provider.api, observed.id, with_containers=True)


async def clear(api: Api, token: str) -> None:
    """Ends and removes the helper of the resource with this token, if it has one."""
    await tagged.remove(api, tagged.name_of(tagged.HELPER, token), with_containers=True)


async def create(api: Api, token: str, **settings: Any) -> str:
    """A container of the helper's image, which goes with that."""
    name, image = f"encamp-helper-{token}", tagged.name_of(tagged.HELPER, token)
    body = {"name": name, "image": image, "netns": {"nsmode": "none"}, "image_volume_mode": "ignore", **settings}
    return str((await api.call("POST", "/libpod/containers/create", body))["Id"])


async def run(
    api: Api, request: Request, work: str, script: str, arguments: Sequence[str] = (), **settings: Any
) -> None:
    """Does `work` for a resource, or raises with the script's last words. `settings` go into the create request."""
    await clear(api, request.token)
    try:
        changes = tagged.as_changes(tagged.labels_for(tagged.HELPER, request.labels))
        name = tagged.name_of(tagged.HELPER, request.token)
        await api.call("POST", "/libpod/images/import", _links(), reference=name, changes=changes)
        container = await create(
            api,
            request.token,
            command=["/usr/bin/sh", "-euc", script, "sh", *arguments],
            env={"PATH": "/usr/sbin:/usr/bin"},
            mounts=[_HOSTS_PROGRAMS],
            selinux_opts=["disable"],
            stop_timeout=0,
            log_configuration={"driver": "k8s-file"},
            **settings,
        )
        try:
            await api.call("POST", f"/libpod/containers/{container}/start")
        except PermanentError as error:
            raise PermanentError(f"cannot {work}, which takes /usr/bin/sh on Podman's host: {error}") from None
        status = int(await api.call("POST", f"/libpod/containers/{container}/wait"))
        if status:
            said = await logs.last_words(api, container) or f"its helper exited with {status}"
            raise (NoCapacityError if "No space left" in said else PermanentError)(f"cannot {work}: {said}")
    finally:
        await clear(api, request.token)


def _links() -> bytes:
    links = [tarfile.TarInfo(name) for name in ("bin", "sbin", "lib", "lib64")]
    for link in links:
        link.type, link.linkname = tarfile.SYMTYPE, f"usr/{link.name}"
    return archive_of((link, b"") for link in links) + bytes(2 * tarfile.BLOCKSIZE)
