"""Brings an image from a path or a URL into the pool, where it is kept under its digest and never changed."""

from __future__ import annotations

import asyncio
import errno
import hashlib
import json
import lzma
import os
import re
import struct
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from encamp.provider import Lookups, PermanentError, SettingError, TransientError, digest, in_thread
from encamp.providers.libvirt.storage import Pool

FETCH_SECONDS = 3600.0

_CHUNK = 2**20
_QCOW2, _XZ = b"QFI\xfb", b"\xfd7zXZ\x00"
_HEADER = struct.Struct(">4sIQ8xQ40xQ")  # magic, version, backing file, size, and from version 3 the features
_TABLES = struct.Struct(">20xI12xIQ")  # a cluster's size in bits, and the top table's length and place
_EXTERNAL_DATA, _WIDE_ENTRIES = 4, 16  # features
_OFFSET, _COMPRESSED = 2**56 - 2**9, 2**62  # in a table's entry

Image = dict[str, Any]
"""`id` is `sha256:` and the digest of the qcow2 file, and `size` that of the disk in it."""


def file_of(image_id: str) -> str:
    return f"image-{image_id.partition(':')[2]}.qcow2"


def _mark_of(image_id: str) -> str:
    """A volume cannot be renamed, so this empty one says that the image's has been written to its end."""
    return f"{file_of(image_id)}.whole"


class Shelf:
    """The images of one pool. What each source last held is remembered in `home`, which saves reading it again."""

    def __init__(self, pool: Pool, home: Path, lookups: Lookups) -> None:
        self._pool, self._home, self._lookups = pool, home, lookups
        self._said = ""

    async def resolve(self, image: str, folder: str, checksum: str | None) -> Image:
        """Takes a path, a URL or an id. A dry run reads only the start, and so may learn neither `id` nor `size`."""
        if image.startswith("sha256:"):
            held = await self._held(image)
            if held is None:
                raise SettingError("image", f"the pool {self._pool.name} has no such image; give its path or URL")
            return held
        try:
            url = urlsplit(image) if "://" in image else None
        except ValueError:
            raise _no_url(image) from None
        shown = _without_secrets(image) if url else image
        if url and url.scheme not in ("http", "https", "file"):
            raise SettingError("image", f"cannot fetch {shown}; give an http(s) URL, or download it and give its path")
        try:
            if url and url.scheme != "file":
                return await self._from_url(image, checksum)
            path = unquote(url.path) if url else os.path.expanduser(image)  # noqa: PTH111
            return await self._from_path(Path(folder, path), checksum)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise PermanentError(f"{self._home} has no room to download or unpack {shown}; free some") from None
            fix = "give the path of a qcow2 cloud image, from this file's folder, or its http(s) URL"
            raise SettingError("image", f"cannot read {error.filename or shown}: {error.strerror}; {fix}") from None

    async def _from_path(self, path: Path, checksum: str | None) -> Image:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            source = [str(path), checksum, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
            if self._lookups.dry_run:
                return {"id": None, "size": None if _is_packed(file) else _size_of(file, path.name)}
            return await self._recall(source) or await self._shelve(file, path.name, checksum, source)

    async def _from_url(self, url: str, checksum: str | None) -> Image:
        import aiohttp  # slow to import

        source, shown = [url, checksum], _without_secrets(url)
        name = shown.rpartition("/")[2] or shown
        known = await self._recall(source)
        if known and checksum:
            return known
        asked = {"Accept-Encoding": "identity", **(self._memo(source).get("unless", {}) if known else {})}
        timeout = aiohttp.ClientTimeout(sock_connect=20, sock_read=120)
        try:
            async with (
                aiohttp.ClientSession(timeout=timeout, trust_env=True) as session,
                session.get(url, headers=asked) as response,
            ):
                if known and response.status == 304:
                    return known
                if 400 <= response.status < 500 and response.status != 429:
                    raise SettingError("image", f"{shown} answers {response.status} {response.reason}; check the URL")
                response.raise_for_status()
                try:
                    start = await response.content.readexactly(_HEADER.size)
                except asyncio.IncompleteReadError as short:
                    start = short.partial
                size = None if start.startswith(_XZ) else _size_in(start, name)
                if self._lookups.dry_run:
                    return {"id": None, "size": size}
                known = None  # it is out of date
                with self._scratch() as file:
                    file.write(start)
                    async for chunk in response.content.iter_chunked(_CHUNK):
                        file.write(chunk)
                        self._report(f"downloading {name}", file.tell(), response.content_length)
                    return await self._shelve(file, name, checksum, source, _unless_changed(response.headers))
        except (aiohttp.InvalidURL, UnicodeEncodeError):
            raise _no_url(url) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            if known:  # working offline
                return known
            said = " ".join(map(_without_secrets, str(error).split()))
            message = f"cannot download {shown}: {said or 'it does not answer'}"
            if isinstance(error, aiohttp.ClientConnectorError):
                raise SettingError("image", f"{message}; check the URL, and $https_proxy") from None
            raise TransientError(message, refused=True) from None

    async def _shelve(
        self, file: IO[bytes], name: str, checksum: str | None, source: object, unless: Mapping[str, str] | None = None
    ) -> Image:
        self._lookups.progress(f"reading {name}")
        if checksum:
            found = await in_thread(lambda: _digest_of(file, checksum.partition(":")[0]))
            if found != checksum:
                raise SettingError("libvirt.checksum", f"{name} has {found}; it has changed, or is damaged")
        if _is_packed(file):
            with self._scratch() as unpacked:
                await in_thread(lambda: _unpack(file, unpacked, name))
                return await self._shelve(unpacked, name.removesuffix(".xz"), None, source, unless)
        size, image_id = _size_of(file, name), await in_thread(lambda: _digest_of(file, "sha256"))
        files = await self._pool.open(refresh=True)
        if not {file_of(image_id), _mark_of(image_id)} <= files:
            if _mark_of(image_id) in files:  # its image was deleted, and it must not vouch for half of the next
                await self._pool.delete(_mark_of(image_id))
            # Two commands may do this at once, and then both write the same bytes.
            await self._pool.create_empty(file_of(image_id))
            await self._pool.write(file_of(image_id), self._chunks(file, name))
            await self._pool.create_empty(_mark_of(image_id))
        image = {"id": image_id, "size": size}
        for key in (source, image_id):
            self._memo_file(key).write_text(json.dumps({"image": image, "unless": unless or {}}), "utf-8")
        return image

    async def _chunks(self, file: IO[bytes], name: str) -> AsyncIterator[bytes]:
        total = file.seek(0, os.SEEK_END)
        file.seek(0)
        while chunk := file.read(_CHUNK):
            self._report(f"copying {name} to libvirt", file.tell(), total)
            yield chunk

    def _report(self, doing: str, done: int, total: int | None) -> None:
        if total:
            tenths = min(done * 10 // total, 10)
            said = f"{doing} [{'#' * tenths:.<10}] {tenths * 10}% of {total // 2**20} MiB"
        else:
            said = f"{doing}: {done // 2**25 * 32} MiB"
        if said != self._said:
            self._said = said
            self._lookups.progress(said)

    async def _held(self, image_id: str) -> Image | None:
        # libvirt misses a file's removal by `rm`, and may not have read this one since it was made empty.
        if not {file_of(image_id), _mark_of(image_id)} <= (await self._pool.files(refresh=True) or set()):
            return None
        if remembered := self._memo(image_id).get("image"):
            return dict(remembered)
        volume = await self._pool.describe(file_of(image_id))
        return None if volume is None else {"id": image_id, "size": int(volume.findtext("capacity", "0"))}

    async def _recall(self, source: object) -> Image | None:
        image = self._memo(source).get("image")
        return await self._held(image["id"]) if image else None

    def _memo(self, source: object) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            return dict(json.loads((self._home / f"{digest(source)}.json").read_bytes()))
        return {}

    def _memo_file(self, source: object) -> Path:
        self._home.mkdir(parents=True, exist_ok=True)
        return self._home / f"{digest(source)}.json"

    def _scratch(self) -> IO[bytes]:
        """A file with no name, which no kill can leave behind. It is not in /tmp, which may be in memory."""
        self._home.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=self._home)


def _without_secrets(url: str) -> str:
    """A URL with no login, and no query, which may be a signature. The password may hold an unescaped `/` or `?`."""
    return re.sub(r"(?<=://)([^/]*|[^?]*)@", "***@", url).partition("?")[0]


def _no_url(url: str) -> SettingError:
    fix = "check its host and port, and percent-encode a password"
    return SettingError("image", f"{_without_secrets(url)} is no URL; {fix}")


def _unless_changed(headers: Mapping[str, str]) -> dict[str, str]:
    pairs = {"If-None-Match": "ETag", "If-Modified-Since": "Last-Modified"}
    return {asked: headers[given] for asked, given in pairs.items() if given in headers}


def _digest_of(file: Any, algorithm: str) -> str:
    file.seek(0)
    return f"{algorithm}:{hashlib.file_digest(file, algorithm).hexdigest()}"


def _is_packed(file: IO[bytes]) -> bool:
    file.seek(0)
    return file.read(len(_XZ)) == _XZ


def _unpack(packed: IO[bytes], target: IO[bytes], name: str) -> None:
    packed.seek(0)
    try:
        with lzma.open(packed) as stream:
            while chunk := stream.read(_CHUNK):
                target.write(chunk)
    except (lzma.LZMAError, EOFError) as error:
        raise SettingError("image", f"cannot unpack {name}: {error}; fetch it again") from None


def _is_cut_short(file: IO[bytes], features: int) -> bool:
    """Whether a qcow2 file's tables point past its end. Files are written in order, so the last table tells."""
    end = file.seek(0, os.SEEK_END)
    file.seek(0)
    bits, count, start = _TABLES.unpack(file.read(_TABLES.size).ljust(_TABLES.size, b"\0"))
    if not 9 <= bits <= 21 or max(start + count * 8, _HEADER.size) > end:
        return True
    last = max((entry & _OFFSET for entry in _entries(file, start, count)), default=0)
    if not last:  # an empty disk
        return False
    if last + 2**bits > end:
        return True
    packed_offset = 2 ** (70 - bits) - 1
    entries = _entries(file, last, 2**bits // 8)[:: 2 if features & _WIDE_ENTRIES else 1]
    return any(entry & (packed_offset if entry & _COMPRESSED else _OFFSET) >= end for entry in entries)


def _entries(file: IO[bytes], start: int, count: int) -> tuple[int, ...]:
    file.seek(start)
    return struct.unpack(f">{count}Q", file.read(count * 8))


def _size_of(file: IO[bytes], name: str) -> int:
    """The size of the disk in a whole qcow2 file."""
    file.seek(0)
    start = file.read(_HEADER.size)
    size = _size_in(start, name)
    if _is_cut_short(file, _features(start)):
        raise SettingError("image", f"{name} is cut short, as by a download that broke off; fetch it again")
    return size


def _features(start: bytes) -> int:
    _, version, _, _, features = _HEADER.unpack(start.ljust(_HEADER.size, b"\0"))
    return int(features) if version > 2 else 0


def _size_in(start: bytes, name: str) -> int:
    """The same, by the file's start. One that names other files is refused: QEMU would open the host's."""
    magic, _, backing, size, _ = _HEADER.unpack(start.ljust(_HEADER.size, b"\0"))
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise SettingError("image", f"{name} is a web page; give the URL of the qcow2 file itself")
    fix = f"`qemu-img convert -O qcow2 {name} new.qcow2`"
    if magic != _QCOW2:
        raise SettingError(
            "image", f"{name} is no qcow2 file; take the qcow2 cloud image, or convert a disk with {fix}"
        )
    if backing or _features(start) & _EXTERNAL_DATA:
        raise SettingError("image", f"{name} needs another file beside it; make it whole with {fix}")
    return int(size)
