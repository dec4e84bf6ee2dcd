"""Turns the file's provider names into sites. A site is a provider type with its options, such as one cloud."""

from __future__ import annotations

import os
from typing import Any

from encamp.errors import InputError
from encamp.records import Origin, Site
from encamp.spec import references, tree
from encamp.spec.catalog import Catalog
from encamp.spec.manifest import Manifest
from encamp.spec.validation import Checker, origin_of
from encamp.text import nearest, suggest
from encamp.values import Name, Settings


class _Named(Settings):
    name: Name


class Sites:
    """Reads each provider's options on first use, and pins them in the manifest."""

    def __init__(self, manifest: Manifest, catalog: Catalog, checker: Checker) -> None:
        self._manifest, self._catalog, self._checker = manifest, catalog, checker
        declared = manifest.document.get("providers")
        self.declared: dict[str, Any] = declared if isinstance(declared, dict) else {}
        self._unreadable = not isinstance(declared, dict | None)
        clusters = manifest.document.get("clusters")
        self._clusters = list(clusters) if isinstance(clusters, dict) else []
        self.by_id: dict[str, Site] = {}
        self._ids: dict[str, str | None] = {}

    def defaults(self, name: str) -> dict[str, Any]:
        entry = self.declared.get(name)
        defaults = entry.get("defaults") if isinstance(entry, dict) else None
        return defaults if isinstance(defaults, dict) else {}

    def id(self, name: str, user: Origin) -> str | None:
        """The id of the site called `name`, or None after noting why there is none."""
        known = [*self.declared, *self._catalog.types, *self._clusters]
        if name not in known:
            if not self._unreadable:
                self._checker.add(user, "provider", f"there is no provider {name!r}; {suggest(name, known)}")
            return None
        if name not in self._ids:
            self._ids[name] = None
            site = self._manifest.sites.get(name) or self._read(name, user)
            if site:
                self._manifest.sites[name] = site
                site_id = self._ids[name] = self._catalog.site_id(site)
                self.by_id[site_id] = site
        return self._ids[name]

    def check_unused(self) -> None:
        """Checks the providers that nothing uses, so that a slip in one is found now."""
        for name in self.declared:
            if name not in self._ids:
                self._read(name, None)

    def _of_cluster(self, name: str, user: Origin) -> Site | None:
        """The site of a cluster in this file. Its options lead nowhere: they hold its place until it is up."""
        try:
            self._catalog.provider_class("kubernetes")
        except InputError as error:
            self._checker.add(user, "provider", str(error))
            return None
        options = {"kubeconfig": [os.devnull], "server": f"https://{name}.invalid", "namespace": "default"}
        return Site(name, "kubernetes", options, made_by=f"clusters.{name}")

    def _read(self, name: str, user: Origin | None) -> Site | None:
        if user and name in self._clusters and name not in self.declared:
            return self._of_cluster(name, user)
        entry = {} if self.declared.get(name) is None else self.declared[name]
        origin = user or Origin("")
        if name in self.declared:
            origin = origin_of(f"providers.{name}", entry, tree.mark_of(self.declared, name))
        if not isinstance(entry, dict) or not isinstance(entry.get("defaults"), dict | None):
            self._checker.add(origin, "", "must be a mapping, such as {type: podman, defaults: {image: X}}")
            return None
        if not self._checker.read(_Named, {"name": name}, origin):
            return None
        type_name = str(entry.get("type") or name)
        if "type" not in entry and name not in self._catalog.types:
            slip = next((key for key in entry if nearest(key, ["type"])), "")
            needed = f"needs a `type`; {suggest(name, self._catalog.types)}"
            self._checker.add(origin, slip, f"unknown key {slip!r}; did you mean 'type'?" if slip else needed)
            return None
        try:
            provider_class = self._catalog.provider_class(type_name)
        except InputError as error:
            if user or type_name not in self._catalog.types:  # a missing extra matters only once it is used
                self._checker.add(origin, "type" if name in self.declared else "provider", str(error))
            return None
        written = tree.without(entry, "type", "defaults")
        for reference, setting in references.found_in(written):
            self._checker.add(origin, setting, f"${{{reference}}} cannot be used here; only variables can")
            return None
        written = references.literal(written)
        options = self._checker.read(provider_class.Options, written, origin, also=("type", "defaults"))
        return None if options is None else Site(name, type_name, options.model_dump(mode="json", by_alias=True))
