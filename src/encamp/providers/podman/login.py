"""Puts the key into a container before it starts, so the image needs no shell and there is no race with sshd."""

from __future__ import annotations

import io
import tarfile

from encamp.provider import PermanentError
from encamp.providers.podman.api import Api, MissingError, archive_of


async def authorize(api: Api, container: str, user: str, public_key: str) -> None:
    home, uid, gid = await account(api, container, user)
    folder, file = tarfile.TarInfo(".ssh"), tarfile.TarInfo(".ssh/authorized_keys")
    folder.type, folder.mode, folder.uid, folder.gid = tarfile.DIRTYPE, 0o700, uid, gid
    file.mode, file.uid, file.gid = 0o600, uid, gid
    archive = archive_of([(folder, b""), (file, f"{public_key}\n".encode())])
    await api.call("PUT", f"/libpod/containers/{container}/archive", archive, copyUIDGID="false", path=home)


async def account(api: Api, container: str, user: str) -> tuple[str, int, int]:
    """A user's home, id and group."""
    if user == "root":
        return "/root", 0, 0
    try:
        packed = await api.read(f"/libpod/containers/{container}/archive", path="/etc/passwd")
    except MissingError:
        raise PermanentError("the image has no /etc/passwd; log in as root, or use another image") from None
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        file = archive.extractfile(archive.getmembers()[0])
        lines = file.read().decode(errors="replace").splitlines() if file else []
    for fields in (line.split(":") for line in lines):
        if len(fields) >= 6 and fields[0] == user:
            return fields[5], int(fields[2]), int(fields[3])
    raise PermanentError(f"the image has no user {user!r}; set `user` to one it has, such as root")
