"""What an entry of `releases` needs from the rest of the file, and from its folder."""

from __future__ import annotations

import base64
import os
from collections.abc import Mapping
from typing import Any

from encamp.declarations import LoadedRelease, Release
from encamp.errors import SettingError
from encamp.spec import references
from encamp.spec.bundle import Bundle
from encamp.text import suggest
from encamp.values import is_pending

_LARGEST_CHART = 32 * 2**20


def only_cluster(document: Mapping[str, Any], providers: Mapping[str, Any]) -> str | None:
    """Where a release goes that names no provider: the file's one cluster or Kubernetes provider, if it has one."""
    clusters = document.get("clusters")
    names = list(clusters) if isinstance(clusters, dict) else []
    for name, entry in providers.items():
        if (entry.get("type", name) if isinstance(entry, dict) else name) == "kubernetes":
            names.append(name)
    return names[0] if len(names) == 1 else None


def loaded(release: Release, document: Mapping[str, Any], bundle: Bundle) -> LoadedRelease:
    """Returns a release with the files of its chart, if that is a path. Raises SettingError."""
    for name in release.needs:
        if name not in document["releases"]:
            raise SettingError("needs", f"there is no release {name!r}; {suggest(name, document['releases'])}")
    if is_pending(release.chart):
        raise SettingError("chart", "can hold variables, but no reference to a resource")
    is_path = release.chart and release.external is not True and not release.is_fetched
    files = _files(references.literal(release.chart), bundle) if is_path else {}
    if files and release.version:
        raise SettingError("version", "a chart that is a path has its own; remove this, or add its `repository`")
    if sum(map(len, files.values())) > _LARGEST_CHART:
        raise SettingError("chart", "its files are over the limit of 32 MiB; name the archive of `helm package`")
    encoded = {name: base64.b64encode(content).decode() for name, content in files.items()}
    return LoadedRelease.model_construct(**dict(release), files=encoded)


def _files(path: str, bundle: Bundle) -> dict[str, bytes]:
    listing, top = bundle.folder(path, "chart"), bundle.relative(path)
    files = {os.path.relpath(name, top): bundle.contents[digest] for name, (digest, _) in listing.items()}
    if "Chart.yaml" in files:
        return files
    if files or path.endswith("Chart.yaml"):
        raise SettingError("chart", f"{path} is no chart; name the folder that holds Chart.yaml")
    try:
        return {"chart.tgz": bundle.read(path, "chart")}
    except SettingError as error:
        raise SettingError("chart", f"{error}. For a chart from a repository, add `repository`") from None
