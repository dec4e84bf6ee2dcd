"""Podman's REST API, with its failures sorted into the three kinds of error."""

from __future__ import annotations

import io
import json
import tarfile
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import aiohttp

from encamp.provider import Label, NoCapacityError, PermanentError, TransientError
from encamp.providers.podman.service import Service

# Podman answers 500 to nearly everything, so its `cause` and message are all there is to go by.
_MAY_BE_OURS = ("already in use", "already exists")  # names hold our token, so we made that one
_PASSING = ("is being used", "database is locked", "no such container", "container has already been removed")
_FULL = ("no space left", "exceeded num_locks", "find free ip", "find free subnet", "cannot allocate memory")


class MissingError(PermanentError):
    """404."""


def label_filter(labels: Mapping[str, str], **more: list[str]) -> str:
    return json.dumps({"label": [f"{name}={value}" for name, value in labels.items()] or [Label.ID], **more})


def is_ours(name: str, labels: Mapping[str, str] | None) -> bool:
    """Labels alone will not do: a container made from a commit of one of ours inherits them."""
    return bool(labels and Label.TOKEN in labels and name.endswith(labels[Label.TOKEN]))


def segment(name: str) -> str:
    return quote(name, safe="")


def archive_of(files: Iterable[tuple[tarfile.TarInfo, bytes]]) -> bytes:
    """Packs a tar archive with no end marker or padding.

    Podman's unpacker quits at the marker, and the rest can then break its pipe.
    """
    packed = b""
    for member, content in files:
        member.size = len(content)
        packed += member.tobuf() + content + bytes(-len(content) % tarfile.BLOCKSIZE)
    return packed


class Api:
    def __init__(self, service: Service) -> None:
        self.service = service
        self._sessions: dict[Path, aiohttp.ClientSession] = {}

    async def get(self, path: str, **query: str) -> Any:
        return await self.call("GET", path, **query)

    async def find(self, path: str) -> Any:
        try:
            return await self.get(path)
        except MissingError:
            return None

    async def delete(self, path: str, **query: str) -> Any:
        try:
            return await self.call("DELETE", path, **query)
        except MissingError:
            return None

    async def call(self, method: str, path: str, body: Any = None, /, **query: str | list[str]) -> Any:
        """The answer as JSON data, or as bytes if it is anything else."""
        async with self._request(method, path, body, query) as response:
            data = await response.read()
        return json.loads(data) if data and response.content_type == "application/json" else data

    async def read(self, path: str, /, **query: str) -> bytes:
        return b"".join([piece async for piece in self.pieces(path, **query)])

    async def pieces(self, path: str, /, **query: str) -> AsyncIterator[bytes]:
        async with self._request("GET", path, None, query) as response:
            async for piece in response.content.iter_any():
                yield piece

    async def stream(
        self, method: str, path: str, headers: Mapping[str, str] | None = None, body: Any = None, /, **query: str
    ) -> AsyncIterator[Any]:
        async with self._request(method, path, body, query, headers) as response:
            async for line in response.content:
                if line.strip():
                    yield json.loads(line)

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()
        await self.service.close()

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, body: Any, query: Mapping[str, Any], headers: Mapping[str, str] | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        socket = await self.service.socket()
        if socket not in self._sessions:
            connector = aiohttp.UnixConnector(str(socket), limit=0, force_close=True)
            self._sessions[socket] = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        content: dict[str, Any] = {"data": io.BytesIO(body)} if isinstance(body, bytes) else {"json": body}
        url = f"http://podman/v4.0.0{path}"
        try:
            async with self._sessions[socket].request(
                method, url, params=query, headers=headers, **content
            ) as response:
                if response.status >= 400:
                    raise _error(response.status, await response.text(errors="replace"))
                yield response
        except aiohttp.ClientConnectorError as error:
            if isinstance(error.os_error, PermissionError):
                raise PermanentError(f"you may not use {socket}; name a socket of your own") from None
            raise TransientError(self.service.refused(), refused=True) from None
        except aiohttp.ClientError as error:
            raise TransientError(f"Podman dropped the connection: {error}") from None


def _error(status: int, body: str) -> Exception:
    try:
        answer = json.loads(body)
        cause, message = answer["cause"].lower(), answer["message"]
    except (ValueError, TypeError, KeyError):
        cause, message = "", f"Podman answered {status}: {body.strip()[:300]}"
    if status == 404:
        return MissingError(message)
    if any(words in message.lower() for words in _FULL):
        return NoCapacityError(message)
    if "address already in use" not in message and any(words in cause for words in _MAY_BE_OURS):
        return TransientError(message)
    if status in (429, 502, 503, 504) or any(words in cause for words in _PASSING):
        return TransientError(message)
    return PermanentError(message)
