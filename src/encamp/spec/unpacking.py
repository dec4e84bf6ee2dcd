"""Reads an uploaded archive, within the limits. A server starts this as a program for a large one: keep it light.

As a program it reads the archive in base64, and writes lines of JSON. With `files`, each file is a line and then its
content. The last line is the outcome.
"""

from __future__ import annotations

import binascii
import gzip
import io
import json
import os
import signal
import sys
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO, cast

from encamp.errors import InputError

MAX_PACKED = 64 * 2**20
MAX_FILES = 50_000
_MAX_UNPACKED = 256 * 2**20
_PIECE = 2**16
_MAX_HEADERS = 1024 * MAX_FILES
_LARGEST_HEADER, _MOST_HEADER_FIELDS = 2**17, 100
_LONGEST_PATH, _DEEPEST_PATH = 1024, 64
_NICENESS = 5  # more would starve it on a busy machine

_Member = tuple[str, int, bool]
"""A file's name and size, and whether it is executable."""


class TooLargeError(InputError):
    """What was sent is over one of a server's limits."""


def decoded(text: bytes) -> bytes:
    try:
        return binascii.a2b_base64(text.translate(None, b" \t\n\r\v\f"), strict_mode=True)
    except ValueError:
        raise InputError("the bundle is not base64; encode the .tar.gz archive with `base64`") from None


def unpacked_size(packed: bytes, enough: float = float("inf")) -> int:
    """Counts what comes out of the compression, until that is over `enough`. Headers count, as they can be as large."""
    check_packed(packed)
    size = 0
    with _opened(packed) as stream:
        while size <= enough and (piece := stream.read(_PIECE)):
            size += len(piece)
            if size > _MAX_UNPACKED + _MAX_HEADERS:
                raise _too_much()
    return size


def unpack(packed: bytes) -> dict[str, tuple[bytes, bool]]:
    """Unpacks into memory. Raises InputError for anything but plain files inside the folder, within the limits."""
    files: list[tuple[_Member, list[bytes]]] = []
    for part in _parts(packed):
        if isinstance(part, bytes):
            files[-1][1].append(part)
        else:
            files.append((part, []))
    return {name: (b"".join(pieces), executable) for (name, _, executable), pieces in files}


def _parts(packed: bytes) -> Iterator[_Member | bytes]:
    """Yields each file, and then the pieces of its content."""
    check_packed(packed)
    if not packed:
        return
    size, names = 0, set()
    with _opened(packed) as stream, tarfile.open(fileobj=cast(IO[bytes], _Headers(stream)), mode="r:") as archive:
        for number, member in enumerate(archive):
            name, size = _checked_name(member), size + max(member.size, 0)
            if size > _MAX_UNPACKED or number >= MAX_FILES or len(member.pax_headers) > _MOST_HEADER_FIELDS:
                raise _too_much()
            if member.isfile():
                names.add(name)
                yield from _file(name, member, stream)
    for name in names:
        if clash := next((parent for parent in PurePosixPath(name).parents if str(parent) in names), None):
            raise InputError(f"the bundle has {str(clash)!r} both as a file and as a folder")


def _file(name: str, member: tarfile.TarInfo, stream: gzip.GzipFile) -> Iterator[_Member | bytes]:
    """Straight from the stream, since `extractfile` makes two more copies."""
    if (left := member.size) < 0:
        raise ValueError("an entry has a negative size")
    yield name, left, bool(member.mode & 0o100)
    while left:
        if not (piece := stream.read(min(_PIECE, left))):
            raise EOFError("it ends inside a file")
        left -= len(piece)
        yield piece


@contextmanager
def _opened(packed: bytes) -> Iterator[gzip.GzipFile]:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(packed)) as stream:
            yield stream
    except (tarfile.TarError, OSError, EOFError, zlib.error, ValueError, RecursionError) as error:
        raise InputError(f"the bundle is not a whole .tar.gz archive: {error}") from None


class _Headers:
    """The stream as `tarfile` gets it, which would read a header of any size, and go back when one says so."""

    def __init__(self, stream: gzip.GzipFile) -> None:
        self._stream, self.tell = stream, stream.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _LARGEST_HEADER or self.tell() > _MAX_UNPACKED + _MAX_HEADERS:
            raise _too_much()
        return self._stream.read(size)

    def seek(self, place: int) -> int:
        if place < self.tell():
            raise ValueError("an entry has a negative size")
        return self._stream.seek(place)


def _checked_name(member: tarfile.TarInfo) -> str:
    path, shown = PurePosixPath(member.name), repr(member.name[:100])
    if path.is_absolute() or ".." in path.parts or member.name.startswith("~") or (member.isfile() and not path.parts):
        raise InputError(f"the bundle's {shown} lies outside its folder; every path must be inside it")
    if not (member.isdir() or member.isfile()) or member.issparse():
        raise InputError(f"the bundle's {shown} is a link or a special file; pack what it leads to, as `tar -h` does")
    if len(member.name) > _LONGEST_PATH or len(path.parts) > _DEEPEST_PATH or not member.name.isprintable():
        raise InputError(f"the bundle's {shown} has a name that is too long, too deep or not printable; rename it")
    return str(path)


def check_packed(packed: bytes) -> None:
    if len(packed) > MAX_PACKED:
        raise TooLargeError("the bundle is over the limit of 64 MiB packed; name fewer files")


def _too_much() -> TooLargeError:
    return TooLargeError("the bundle is over the limit of 256 MiB unpacked, or of 50,000 files; name fewer")


def _main(wanted: str) -> None:
    out, owed = sys.stdout.buffer, 0
    outcome: dict[str, object] = {}
    try:
        packed = decoded(sys.stdin.buffer.read())
        if wanted == "size":
            outcome["size"] = unpacked_size(packed)
        else:
            for part in _parts(packed):
                out.write(part if isinstance(part, bytes) else json.dumps(part).encode() + b"\n")
                owed = owed - len(part) if isinstance(part, bytes) else part[1]
    except InputError as error:
        out.write(bytes(owed))  # or the reader would take the outcome for the rest of a file
        outcome = {"error": str(error), "is_too_large": isinstance(error, TooLargeError)}
    out.write(json.dumps(outcome).encode() + b"\n")


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so it ends with its server
    os.nice(_NICENESS)
    _main(sys.argv[1])
