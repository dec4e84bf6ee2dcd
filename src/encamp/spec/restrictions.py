"""What a file may ask for. This allows everything; a server has a subclass that does not (rule 13)."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import Field

from encamp.declarations import Declaration
from encamp.records import Node, Site
from encamp.values import Count, Duration, Settings, Size

if TYPE_CHECKING:
    from encamp.spec.manifest import Header


class SandboxLimits(Settings):
    """What one run of somebody else's playbook or template may take."""

    memory: Size = Field(2 * 2**30, gt=0, description="Of all its processes, with its /tmp.")
    processes: Count = Field(512, ge=1)
    disk: Size = Field(8 * 2**30, gt=0, description="Of its folder, its requirements and its cached facts.")
    cpu: Duration = Field(4 * 3600.0, description="Processor time, of all its processes.")
    output: Size = Field(16 * 2**20, gt=0, description="Of what it reports: tasks, failures, warnings and outputs.")


class Restrictions:
    """Checks made while a manifest is compiled, so they also see what defaults, fallbacks and templates add."""

    most_characters = 128 * 2**20
    """Of text in all the entries, once `count` and `fallback` have multiplied it."""

    sandbox: SandboxLimits | None = None
    """None means the usual ones."""

    def refusals(
        self, site: Site, declared: bool, written: Mapping[str, Any], declaration: Declaration
    ) -> Iterable[tuple[str, str]]:
        """The settings of one entry that are not allowed, each with why. `declared` is about its provider."""
        return ()

    def refusal_of_containerfile(self, site: Site) -> str | None:
        return None

    def check_key(self, path: str) -> None:
        """Raises SettingError unless this private key file may be opened."""

    def check(self, header: Header, options: Mapping[str, Sequence[Sequence[Node]]]) -> None:
        """Raises InputError unless the whole may be made."""

    def admit(self, header: Header, options: Mapping[str, Sequence[Sequence[Node]]]) -> None:
        """Raises unless its owner has room for it. An image's builder is not counted."""
