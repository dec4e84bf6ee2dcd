"""Providers by name, for the commands that work without an environment: gc, doctor and `down --id`."""

from __future__ import annotations

from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from encamp.errors import InputError
from encamp.records import Origin, Site
from encamp.service.naming import File
from encamp.service.runtime import Runtime
from encamp.spec.manifest import Manifest, Source, locate, providers_only
from encamp.spec.sites import Sites
from encamp.spec.validation import Checker
from encamp.text import digest


class Directory:
    """The providers of the file (if there is one), of the user's configuration, and of stored environments."""

    def __init__(self, runtime: Runtime, file: File) -> None:
        self._runtime = runtime
        self._manifest, named = (runtime.offer.manifest(), set()) if runtime.offer else _providers_here(file)
        self.declared = list(self._manifest.document["providers"])
        self.used = sorted(named.intersection([*self.declared, *runtime.clouds.catalog.types]))  # by the file's entries
        self.secrets = self._manifest.secrets

    @cached_property
    def stored(self) -> list[Site]:
        sites = (Site(**site) for each in self._runtime.store.environments() for site in each.sites.values())
        return list({digest(asdict(site)): site for site in sites if not site.made_by}.values())

    def sites(self, name: str) -> list[Site]:
        """Returns the sites of this name, usually one. Stored environments may know several by one name."""
        catalog = self._runtime.clouds.catalog
        stored = [site for site in self.stored if site.name == name]
        if stored and name not in self.declared and name not in catalog.types:
            return stored
        checker = Checker(self._manifest.bundle.directory, self._manifest.problems)
        sites = Sites(self._manifest, catalog, checker)
        site_id = sites.id(name, Origin(""))
        if site_id is None:
            raise InputError(checker.problems)
        return [sites.by_id[site_id], *stored]


def _providers_here(file: File) -> tuple[Manifest, set[str]]:
    """The providers that are declared, and the names of those that the file uses."""
    if file is not None or locate(None).exists():
        try:
            source = Source(file)
            return source.providers(), source.provider_names()
        except InputError:
            if file is not None:  # a broken file that nobody named must not stop a clean-up
                raise
    return providers_only({}, {}, Path.cwd()), set()
