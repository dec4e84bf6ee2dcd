"""A dead container's last words."""

from __future__ import annotations

from encamp.provider import PermanentError
from encamp.providers.podman.api import Api

_MOST_CHARACTERS = 500


async def last_words(api: Api, container: str) -> str:
    try:
        log = await api.read(f"/libpod/containers/{container}/logs", stdout="true", stderr="true", tail="5")
    except PermanentError:  # it has gone, or its log driver keeps nothing
        return ""
    text = b""
    while len(log) > 8:  # eight bytes, the last four a length, stand before each piece
        end = 8 + int.from_bytes(log[4:8])
        text, log = text + log[8:end], log[end:]
    return " ".join(text.decode(errors="replace").split())[-_MOST_CHARACTERS:]
