"""Puts the key into a container before it starts, so the image needs no shell and there is no race with sshd."""

from __future__ import annotations

import io
import tarfile

from encamp.provider import PermanentError
from encamp.providers.podman.api import Api, MissingError


async def authorize(api: Api, container: str, user: str, public_key: str) -> None:
    home, uid, gid = ("/root", 0, 0) if user == "root" else await _account(api, container, user)
    key = f"{public_key}\n".encode()
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, kind, mode, size in (
            (".ssh", tarfile.DIRTYPE, 0o700, 0),
            (".ssh/authorized_keys", tarfile.REGTYPE, 0o600, len(key)),
        ):
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode, entry.size, entry.uid, entry.gid = kind, mode, size, uid, gid
            archive.addfile(entry, io.BytesIO(key) if size else None)
    await api.call("PUT", f"/libpod/containers/{container}/archive", packed.getvalue(), copyUIDGID="false", path=home)


async def _account(api: Api, container: str, user: str) -> tuple[str, int, int]:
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
