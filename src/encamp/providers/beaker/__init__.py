"""Machines that a Beaker lab installs and lends, with one job for each."""

from __future__ import annotations

from pathlib import Path
from typing import Any, ClassVar

from encamp.provider import Kind, Provider
from encamp.providers.beaker.hub import Hub
from encamp.providers.beaker.machine import Reservation
from encamp.providers.beaker.options import BeakerOptions


class BeakerProvider(Provider):
    Options = BeakerOptions
    kinds: ClassVar[dict[str, type[Kind[Any]]]] = {"machine": Reservation}
    harmless_options = frozenset(
        {"arch", "variant", "distro_requires", "host_requires", "whiteboard", "authorized_keys", "ignore_panic"}
        | {"kernel_options", "kernel_options_post", "ks_append"}
    )
    id_lag = 0.0  # a job is stored before its id is returned
    # A look takes a call for each job, and an installation takes many minutes.
    pace = (1.0, 30.0)
    call_timeout = 120.0
    concurrency = delete_concurrency = 4

    options: BeakerOptions

    def __init__(self, options: BeakerOptions, home: Path) -> None:
        super().__init__(options, home)
        self.hub = Hub(options.config)
        self.grace = options.listing_lag

    @property
    def place(self) -> str:
        return f"{self.options.config} {self.options.owner}"

    async def cloud_identity(self) -> str:
        # The owner bounds a listing. The scheme does not.
        return f"the jobs of {self.options.owner or await self.hub.user()} at {self.hub.url.partition('://')[2]}"

    async def diagnose(self) -> str:
        return f"Beaker at {self.hub.url}, as {await self.hub.user()}"

    async def close(self) -> None:
        await self.hub.close()
