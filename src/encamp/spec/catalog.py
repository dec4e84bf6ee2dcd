"""Finds provider types by entry point, and makes one provider per set of options."""

from __future__ import annotations

import time
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from pathlib import Path

from encamp.errors import InputError
from encamp.provider import Provider
from encamp.records import Site
from encamp.spec.restrictions import Restrictions
from encamp.text import digest, suggest


class Catalog:
    def __init__(self, home: Path, extra: Mapping[str, type[Provider]] | None = None) -> None:
        self._home = home
        self._classes = dict(extra or {})
        self._providers: dict[str, Provider] = {}
        self._last_used: dict[str, float] = {}  # of the providers that one environment has made for itself
        self.restrictions = Restrictions()  # a server puts its own here (rule 13)

    @property
    def types(self) -> list[str]:
        return sorted(self._classes.keys() | _entry_points().keys())

    def provider_class(self, name: str) -> type[Provider]:
        """A type's class, imported on first use, so that only the SDKs in use are loaded."""
        if name not in self._classes:
            if name not in _entry_points():
                raise InputError(f"there is no provider type {name!r}; {suggest(name, self.types)}")
            try:
                self._classes[name] = _entry_points()[name].load()
            except ModuleNotFoundError as error:
                ours = _entry_points()[name].module.startswith("encamp.")
                package = f"encamp[{name}]" if ours else error.name
                raise InputError(
                    f"the {name} provider needs the Python module {error.name}; run `pip install '{package}'`"
                ) from error
        return self._classes[name]

    def provider(self, site: Site) -> Provider:
        """The provider for a site. Environments with the same options share one, and so its connections."""
        key = digest([site.type, site.options])
        if site.made_by:
            self._last_used[key] = time.monotonic()
        if key not in self._providers:
            provider_class = self.provider_class(site.type)
            options = provider_class.Options.model_validate(site.options, context={"stored": True})
            self._providers[key] = provider_class(options, self._home / site.type)
        return self._providers[key]

    def take_unused(self, seconds: float) -> list[Provider]:
        """Forgets and returns the providers of environments' own clusters that have been unused for so long."""
        unused = [key for key, used in list(self._last_used.items()) if used + seconds <= time.monotonic()]
        for key in unused:
            del self._last_used[key]
        return [self._providers.pop(key) for key in unused if key in self._providers]

    def site_id(self, site: Site) -> str:
        return f"{site.name}@{site.type}:{digest(self.provider(site).place)[:8]}"

    async def close(self) -> None:
        while self._providers:
            await self._providers.popitem()[1].close()


@cache
def _entry_points() -> dict[str, metadata.EntryPoint]:
    return {point.name: point for point in metadata.entry_points(group="encamp.providers")}
