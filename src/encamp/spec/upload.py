"""A file as it reaches a server: its text, the variables that it names, and its other files as an archive."""

from __future__ import annotations

import gzip
import io
import re
import tarfile
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from encamp.errors import Problem
from encamp.records import Site
from encamp.spec import tree
from encamp.spec.bundle import Bundle
from encamp.spec.manifest import Manifest, Source
from encamp.spec.shelves import UPLOADED, Files
from encamp.spec.unpacking import TooLargeError, check_packed
from encamp.spec.variables import Variables
from encamp.text import suggest

_NO_ZONE = re.compile(r"\d{4}[-/.]\d+[-/.]\d+([T ]+\d+:[\d:.,]+\s*([ap]m)?)?", re.IGNORECASE)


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
        """Returns a manifest of nothing but these providers."""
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
    check_packed(packed.getvalue())
    return packed.getvalue()
