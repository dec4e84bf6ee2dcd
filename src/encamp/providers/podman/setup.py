"""A container's `setup` commands. They run through Podman, so they can be what starts sshd."""

from __future__ import annotations

import io
import tarfile
from collections.abc import Sequence

from encamp.provider import PermanentError
from encamp.providers.podman.api import Api, MissingError, archive_of

_DONE = ".encamp-setup-done"
_MOST_CHARACTERS = 300


async def is_done(api: Api, container: str, token: str) -> bool:
    try:
        packed = await api.read(f"/libpod/containers/{container}/archive", path=f"/{_DONE}")
    except MissingError:
        return False
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        mark = archive.extractfile(archive.getmembers()[0])
        # Another token is that of its image's builder. An earlier release wrote none.
        return mark is not None and mark.read() in (token.encode(), b"")


async def run(api: Api, container: str, token: str, commands: Sequence[str]) -> None:
    """Runs the commands, and only then marks the container as set up, so after a kill they all run again."""
    for number, command in enumerate(commands, 1):
        # With a terminal, the output comes as plain text and not in frames.
        body = {"Cmd": ["sh", "-c", command], "AttachStdout": True, "AttachStderr": True, "Tty": True}
        session = (await api.call("POST", f"/libpod/containers/{container}/exec", body))["Id"]
        said = await api.call("POST", f"/libpod/exec/{session}/start", {"Tty": True})
        status = (await api.get(f"/libpod/exec/{session}/json"))["ExitCode"]
        if status:
            words = " ".join(said.decode(errors="replace").split())[-_MOST_CHARACTERS:]
            raise PermanentError(f"setup command {number} exited with {status}" + (f": {words}" if words else ""))
    mark = archive_of([(tarfile.TarInfo(_DONE), token.encode())])
    await api.call("PUT", f"/libpod/containers/{container}/archive", mark, path="/")
