"""OpenStack."""

from collections.abc import Mapping
from typing import Any, ClassVar

from encamp.provider import Kind, Provider


class OpenStackProvider(Provider):
    kinds: ClassVar[Mapping[str, type[Kind[Any]]]] = {}

    async def diagnose(self) -> str:
        raise NotImplementedError
