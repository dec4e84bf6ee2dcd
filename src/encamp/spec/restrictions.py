"""Where a server has its say in what a file may ask for (rule 13). On the user's own computer, anything goes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from encamp.declarations import Declaration
from encamp.records import Node, Site

if TYPE_CHECKING:
    from encamp.spec.manifest import Header


class Restrictions:
    """Asked while a manifest is compiled, so it also sees what defaults, fallbacks and templates have added."""

    def refusals(
        self, site: Site, declared: bool, written: Mapping[str, Any], declaration: Declaration
    ) -> Iterable[tuple[str, str]]:
        """The settings of one entry that are not allowed, each with why. `declared` is about its provider."""
        return ()

    def check_key(self, path: str) -> None:
        """Raises SettingError unless this private key file may be opened."""

    def check(self, header: Header, options: Mapping[str, Sequence[Sequence[Node]]]) -> None:
        """Raises InputError unless the whole may be made."""
