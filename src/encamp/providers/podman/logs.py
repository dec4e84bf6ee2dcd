"""What a container's first process has written."""

from __future__ import annotations

import io

from encamp.provider import PermanentError
from encamp.providers.podman.api import Api

_MOST_CHARACTERS = 500


async def last_words(api: Api, container: str) -> str:
    return " ".join((await read(api, container, 5)).split())[-_MOST_CHARACTERS:]


async def read(api: Api, container: str, lines: int) -> str:
    try:
        log = await api.read(f"/libpod/containers/{container}/logs", stdout="true", stderr="true", tail=str(lines))
    except PermanentError:  # it has gone, or its log driver keeps nothing
        return ""
    pieces, frames = [], io.BytesIO(log)
    while head := frames.read(8):  # eight bytes, the last four a length, stand before each piece
        pieces.append(frames.read(int.from_bytes(head[4:])))
    return b"".join(pieces).decode(errors="replace")
