"""A file as it reaches a server: its text, the variables that it names, and its other files as an archive."""

from __future__ import annotations

import gzip
import io
import re
import tarfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

from encamp.errors import InputError, Problem
from encamp.records import Site
from encamp.spec import tree
from encamp.spec.bundle import MAX_BYTES, Bundle
from encamp.spec.manifest import Manifest, Source
from encamp.spec.shelves import UPLOADED, Files
from encamp.spec.variables import Variables
from encamp.text import suggest

MAX_PACKED = 64 * 2**20
MAX_FILES = 50_000
_PIECE = 2**16  # every other thread of a server waits while one is copied
_MAX_HEADERS = 1024 * MAX_FILES
_LARGEST_HEADER, _MOST_HEADER_FIELDS = 2**17, 100
_NO_ZONE = re.compile(r"\d{4}[-/.]\d+[-/.]\d+([T ]+\d+:[\d:.,]+\s*([ap]m)?)?", re.IGNORECASE)
_LONGEST_PATH, _DEEPEST_PATH = 1024, 64


class TooLargeError(InputError):
    """Over one of the limits on what is sent to a server."""


@dataclass(frozen=True)
class Offer:
    """The operator's providers."""

    written: Mapping[str, Any] = field(default_factory=dict)
    sites: Mapping[str, Site] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()

    def with_types(self, but: Collection[str]) -> Offer:
        """Returns it with each provider that is the only one of its type under that type's name too."""
        counts = Counter(site.type for site in self.sites.values())
        sole = {site.type: name for name, site in self.sites.items() if counts[site.type] == 1 and site.type not in but}
        names = {**sole, **{name: name for name in self.sites}}
        written = {alias: self.written[name] for alias, name in names.items()}
        return Offer(written, {alias: self.sites[name] for alias, name in names.items()}, self.secrets)

    def manifest(self) -> Manifest:
        """Of nothing but them."""
        return Manifest({"providers": dict(self.written)}, Bundle(UPLOADED), list(self.secrets), dict(self.sites))


class Uploaded(Source):
    """Reads nothing of this computer: neither a file, nor a variable, nor the user's configuration."""

    def __init__(
        self,
        text: str,
        shown: str,
        path: str,
        environ: Mapping[str, str],
        files: Files,
        offer: Offer,
        zone: str | None = None,
    ) -> None:
        if len(text.encode(errors="replace")) > tree.MAX_BYTES:
            raise TooLargeError(Problem("is over the limit of 4 MiB; use `count`, or move text to files", shown))
        self.shown, self.path, self.text = shown, Path(path), text
        self.bundle = Bundle(UPLOADED, uploaded=files)
        self._environ, self._offer, self._zone = environ, offer, zone
        self._parse()

    def manifest(self, given: Mapping[str, Any], remembered: Mapping[str, Any]) -> Manifest:
        manifest = super().manifest(given, remembered)
        declared = manifest.document.get("providers")
        used = declared if isinstance(declared, dict) else ()
        manifest.sites = {name: site for name, site in self._offer.sites.items() if name in used}
        lease = manifest.document.get("lease")
        if isinstance(lease, dict) and isinstance(lease.get("start"), str):
            lease["start"] = in_zone(lease["start"], self._zone)
        manifest.uploaded_secrets = manifest.secrets
        manifest.secrets = sorted({*manifest.secrets, *self._offer.secrets})
        return manifest

    def _new_bundle(self) -> Bundle:
        return self.bundle

    def _shared_providers(
        self, own: dict[str, Any], wanted: set[str], variables: Variables, problems: list[Problem]
    ) -> dict[str, Any]:
        offered = self._offer.written
        for name, entry in list(own.items()):
            site, settings = self._offer.sites.get(name), entry if isinstance(entry, dict) else {}
            if site is None:
                fix = f"of this server's, {suggest(name, offered)}"
            elif settings.keys() - {"type", "defaults"} or settings.get("type") not in (None, site.type):
                fix = "keep only its `defaults`"
            else:
                continue
            message = f"providers.{name}: on a server, only the operator defines providers; {fix}"
            problems.append(Problem(message, *(tree.mark_of(own, name) or (self.shown,))))
            del own[name]
        return {name: entry for name, entry in offered.items() if name in wanted}


def in_zone(written: str, zone: str | None) -> str:
    """A time with no zone is the caller's local time, and not the server's."""
    return f"{written.strip()} {zone}" if zone and _NO_ZONE.fullmatch(written.strip()) else written


def pack(files: Files) -> bytes:
    """The same files give the same bytes."""
    packed = io.BytesIO()
    with gzip.GzipFile("", "wb", 6, packed, 0) as zipped, tarfile.open(fileobj=zipped, mode="w") as archive:
        for name, (content, executable) in sorted(files.items()):
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755 if executable else 0o644
            archive.addfile(member, io.BytesIO(content))
    _check_packed(packed.getvalue())
    return packed.getvalue()


def unpacked_size(packed: bytes) -> int:
    """Counts what comes out of the compression, and keeps none of it. Headers count, as they can be as large."""
    _check_packed(packed)
    size = 0
    with _opened(packed) as stream:
        while piece := stream.read(_PIECE):
            size += len(piece)
            if size > MAX_BYTES + _MAX_HEADERS:
                raise _too_much()
    return size


def unpack(packed: bytes) -> Files:
    """Into memory. Raises InputError for anything but plain files inside the folder, within the limits."""
    _check_packed(packed)
    files: dict[str, tuple[bytes, bool]] = {}
    if not packed:
        return files
    size = 0
    with _opened(packed) as stream, tarfile.open(fileobj=cast(IO[bytes], _Headers(stream)), mode="r:") as archive:
        for number, member in enumerate(archive):
            name, size = _checked_name(member), size + member.size
            if size > MAX_BYTES or number >= MAX_FILES or len(member.pax_headers) > _MOST_HEADER_FIELDS:
                raise _too_much()
            if member.isfile():
                files[name] = (_content(stream, member.size), bool(member.mode & 0o100))
    for name in files:
        if clash := next((parent for parent in PurePosixPath(name).parents if str(parent) in files), None):
            raise InputError(f"the bundle has {str(clash)!r} both as a file and as a folder")
    return files


def _content(stream: gzip.GzipFile, size: int) -> bytes:
    """Straight from the stream, since `extractfile` makes two more copies."""
    content = io.BytesIO()
    for start in range(0, size, _PIECE):
        content.write(stream.read(min(_PIECE, size - start)))
    if content.tell() != size:
        raise EOFError("it ends inside a file")
    return content.getvalue()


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
        if not 0 <= size <= _LARGEST_HEADER or self.tell() > MAX_BYTES + _MAX_HEADERS:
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


def _check_packed(packed: bytes) -> None:
    if len(packed) > MAX_PACKED:
        raise TooLargeError("the bundle is over the limit of 64 MiB packed; name fewer files")


def _too_much() -> TooLargeError:
    return TooLargeError("the bundle is over the limit of 256 MiB unpacked, or of 50,000 files; name fewer")
