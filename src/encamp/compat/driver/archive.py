"""`driverFiles`: a zip in base64, read into memory within the limits of a bundle."""

from __future__ import annotations

import base64
import io
import stat
import zipfile
import zlib
from pathlib import PurePosixPath

from encamp.errors import InputError
from encamp.playbooks.runner import Files
from encamp.spec.bundle import MAX_BYTES

MAX_PACKED = 64 * 2**20
_MOST_FILES = 50_000


def unpacked(encoded: str) -> Files:
    try:
        packed = base64.b64decode(encoded)
        if len(packed) > MAX_PACKED:
            raise InputError("driverFiles is over the limit of 64 MiB")
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            entries = {_name(entry): entry for entry in archive.infolist() if not entry.is_dir()}
            if len(entries) > _MOST_FILES or sum(entry.file_size for entry in entries.values()) > MAX_BYTES:
                raise InputError("driverFiles is over the limit of 50,000 files and 256 MiB unpacked")
            contents = {name: _read(archive, entry) for name, entry in entries.items()}
    except (ValueError, zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError) as error:
        raise InputError(f"driverFiles is not a readable zip in base64: {error}") from None
    for name in contents:
        if any(str(above) in contents for above in PurePosixPath(name).parents):
            raise InputError(f"driverFiles holds {name!r} inside what is also a file")
    return Files(contents, frozenset(name for name, entry in entries.items() if entry.external_attr >> 16 & 0o100))


def _name(entry: zipfile.ZipInfo) -> str:
    path = PurePosixPath(entry.filename)
    if path.is_absolute() or ".." in path.parts or not path.parts or stat.S_ISLNK(entry.external_attr >> 16):
        raise InputError(f"driverFiles holds {entry.filename[:200]!r}, which is a link or lies outside its folder")
    return str(path)


def _read(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    # The other methods unpack a whole block at a time, whatever size the entry claims.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError("driverFiles must be packed with deflate, which is zip's default")
    with archive.open(entry) as file:
        return file.read(entry.file_size + 1)
