"""What the operator decides: the providers, what callers may ask for, and how much."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from encamp.errors import InputError, Problem
from encamp.records import Origin
from encamp.server.policy import check_allowances
from encamp.spec import tree
from encamp.spec.bundle import Bundle
from encamp.spec.catalog import Catalog
from encamp.spec.manifest import Manifest, config_folder, user_providers
from encamp.spec.restrictions import SandboxLimits
from encamp.spec.sites import Sites
from encamp.spec.upload import Offer
from encamp.spec.validation import Checker, origin_of
from encamp.spec.variables import Variables
from encamp.values import Count, Data, Duration, Line, Lines, Settings, Size, Text


class Limits(Settings):
    """What one owner may have at a time."""

    environments: Count | None = None
    machines: Count | None = None
    ttl: Duration | None = Field(None, description="The longest that an environment may have left.")
    operations: Count = Field(1000, description="Queued or running.")


class Capacity(Settings):
    """What one process takes on for all owners together."""

    connections: Count = Field(2000, ge=2)
    patience: Duration = Field(10.0, description="For a connection to show a token, and for a request to find room.")
    rate: Count = Field(100, ge=1, description="Of one token's requests a second, while it has many under way.")
    values: Count = Field(50_000, description="In the JSON of one request.")
    receiving: Size = Field(128 * 2**20, gt=0, description="Of the bodies of requests, at a time.")
    unpacked: Size = Field(384 * 2**20, gt=0, description="Of bundles in memory, at a time.")
    expanded: Size = Field(32 * 2**20, description="Of one file's text, once `count` has multiplied it.")
    plans: Count = Field(16, ge=1, description="At a time.")
    sessions: Count = Field(64, ge=1, description="Commands on machines with `connection: exec`, at a time.")
    progress: Size = Field(16 * 2**20, description="Kept of one attempt at an operation.")
    attempts: Count = Field(10, ge=1, description="At one operation.")
    audit_entries: Count = Field(100_000, ge=1, description="Kept for each owner.")


class ServerFile(Settings):
    providers: Data = Field(default_factory=dict)
    allow: Lines = ()
    limits: Limits = Field(default_factory=Limits)
    owners: dict[Text, Limits] = Field(default_factory=dict)
    capacity: Capacity = Field(default_factory=Capacity)
    sandbox: SandboxLimits = Field(default_factory=SandboxLimits)
    metrics_token: Line | None = None
    drift_every: Duration = 60.0
    sweep_every: Duration = 600.0
    tether_timeout: Duration = 300.0

    def limits_of(self, owner: str) -> Limits:
        own = self.owners.get(owner)
        return self.limits.model_copy(update=own.model_dump(exclude_unset=True)) if own else self.limits


@dataclass(frozen=True)
class Configuration:
    file: ServerFile
    offer: Offer


def load(path: Path | None, catalog: Catalog) -> Configuration:
    """Raises InputError with every problem, so that a slip stops the start and not some later `up`."""
    problems: list[Problem] = []
    usual = config_folder() / "server.yaml"
    path = path or (usual if os.path.exists(usual) else None)  # noqa: PTH110 (Path's own can raise)
    if path and not path.is_file():
        raise InputError(Problem("no such file; correct the path given to --config", str(path)))
    as_typed = tree.read(path, str(path), problems) if path else tree.Map()
    variables = Variables({}, {}, os.environ, problems)
    written, folder = variables.fill(tree.without(as_typed)), str((path or usual).absolute().parent)
    own = written.get("providers")
    providers = tree.merged(variables.fill(user_providers(problems)), own if isinstance(own, dict) else {}, depth=0)
    checker, top = Checker(folder, problems, variables.secrets), origin_of("", written, (str(path), 1))
    file = checker.read(ServerFile, written, top)
    for position, message in check_allowances(file.allow if file else (), catalog):
        checker.add(top, f"allow.{position}", message)
    if file and "metrics_token" in as_typed and not re.fullmatch(r"[!-~]+", file.metrics_token or ""):
        # A blank one would leave /metrics open, and no scraper could send the others.
        checker.add(top, "metrics_token", "give a token of ASCII with no spaces, or leave this line out")
    manifest = Manifest({"providers": providers}, Bundle(folder))
    sites = Sites(manifest, catalog, checker)
    for name in providers:
        sites.id(name, Origin(""))
    if file is None or checker.problems:
        raise checker.refusal()
    plain: dict[str, Any] = json.loads(json.dumps(providers))  # without their lines, which are no caller's business
    return Configuration(file, Offer(plain, manifest.sites, tuple(variables.secrets)))
